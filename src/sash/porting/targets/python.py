"""Targets whose translation is Python source."""

import ast
import re
import textwrap
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from math import isclose, isfinite
from typing import Any, ClassVar

from sash.geometry.axes import Axis, Windows
from sash.geometry.pads import Sides
from sash.geometry.sizes import condition
from sash.ops.operation import Operation
from sash.porting import steps
from sash.porting.targets.base import TargetFramework, TargetSteps

WIDTH = 116
WrittenSides = tuple[tuple[Any, Any], ...]  # A side is a number, or an expression.

_X = re.compile(r"(?<![\w.])x\b")
# For each mode, this is the cell that position i repeats.
_SOURCES = {
    "reflect": "min(i % max(2 * size - 2, 1), -i % max(2 * size - 2, 1))",
    "symmetric": "min(i % (2 * size), (-1 - i) % (2 * size))",
    "edge": "min(max(i, 0), size - 1)",
    "wrap": "i % size",
}


class _Code(str):
    """An expression, which stays one inside a printed tuple."""

    __repr__ = str.__str__


class PythonTarget(TargetFramework):
    imports: str
    # The expression for each simple step. `array` makes a tensor like x from `values`, and `cells` one of indices.
    forms: ClassVar[Mapping[str, str]]
    batch_optional = False
    reads_sizes = True

    @abstractmethod
    def call(self, step: steps.NativeCall, program: TargetSteps) -> list[str]:
        """Statements, which leave the result in x."""

    @abstractmethod
    def pad(self, sides: WrittenSides, value: str) -> str: ...

    @abstractmethod
    def gather(self, step: steps.Gather) -> str:
        """The table is in the variable `cells`."""

    @abstractmethod
    def mix(self, axis: int) -> str:
        """The table is in the variable `shares`."""

    def crop(self, sides: Sides) -> str:
        return self._index(f"{left or ''}:{-right or ''}" for left, right in sides)

    def pad_with_cells(self, sides: WrittenSides, mode: str) -> str:
        return f"{self.pad(sides, '0').removesuffix(')')}, mode={mode!r})"

    def _index(self, spatial: Iterable[str]) -> str:
        return f"x[..., {', '.join([*spatial, *[':'] * self.channels_last])}]"

    def write(self, program: TargetSteps) -> tuple[str, dict[str, Any]]:
        source = self.file(program, f"def translated({', '.join(['x', *program.parameters])}):", self.body(program))
        return source, {"source": source}

    def file(self, program: TargetSteps, heading: str, lines: Iterable[str]) -> str:
        """The imports, the weight's conversion, and one definition."""
        statements = program.conversion.statements() if program.conversion else []
        imports = "import numpy as np\n" * any("np." in line for line in statements) + self.imports
        converter = ["def convert_weight(weight):", "# It takes the source's weight as a NumPy array.", *statements]
        definitions = [*[converter] * bool(statements), [heading, *lines]]
        blocks = ["\n    ".join(own).replace("\n    \n", "\n\n") for own in definitions]
        return "\n\n\n".join([imports, *blocks]) + "\n"

    def body(self, program: TargetSteps) -> list[str]:
        """Of a function of x."""
        body = self._statements(program.steps, program)
        if body and body[-1].startswith("x = "):
            body[-1] = f"return {body[-1].removeprefix('x = ')}"
        elif not program.indices:
            body.append("return x")
        body[:0] = _checks(program)
        if program.unbatched and not self.batch_optional:
            again = f"translated({', '.join([self.forms['batched'], *program.parameters])})"
            first = f"tuple(y[0] for y in {again})" if program.indices else f"{again}[0]"
            body[:0] = [f"if len(x.shape) == {len(program.sizes)}:", f"    return {first}"]
        # The remarks come after the second line, where no comment can be read as a declaration of the encoding.
        return [*(f"# {line}" for remark in program.remarks() for line in textwrap.wrap(remark, WIDTH - 10)), *body]

    def line(self, program: TargetSteps) -> str:
        statements: list[str] = []
        for statement in self._statements(program.steps, replace(program, is_line=True)):
            before, value = statements[-1] if statements else "", statement.removeprefix("x = ")
            if (
                value != statement
                and before.startswith("x = ")
                and before.endswith(")")
                and len(_X.findall(value)) == 1
                and (isinstance(ast.parse(before[4:], mode="eval").body, ast.Call))
            ):
                statements[-1] = "x = " + before[4:].join(_X.split(value))
            else:
                statements.append(statement)
        conditions = ", ".join(map(program.claim, program.checked))
        return "; ".join(statements) + f"  # for {conditions}" * bool(conditions)

    def _statements(self, own: Iterable[steps.Step], program: TargetSteps) -> list[str]:
        return _without_repeated_tables(line for step in own for line in self.statements_of(step, program))

    def _pad_same(self, same: steps.Same, value: str) -> list[str]:
        lines, sides = [], []
        rank = len(same.spans)
        for axis, letter, span, stride in zip(self.axes(rank), "dhw"[-rank:], same.spans, same.strides, strict=True):
            total = f"{span - 1} - (x.shape[{axis}] - 1) % {stride}"
            lines.append(f"pad_{letter} = {total if span >= stride else f'max({total}, 0)'}")
            halves = _Code(f"pad_{letter} // 2"), _Code(f"pad_{letter} - pad_{letter} // 2")
            sides.append((halves[1], halves[0]) if same.odd_cell_left else halves)
        return [*lines, f"x = {self.pad(tuple(sides), value)}"]

    def statements_of(self, step: steps.Step, program: TargetSteps) -> list[str]:
        forms = self.forms

        def operand(value: float) -> str:
            if steps.Cast("float64") in program.steps:  # Paddle would round a bare number to float32
                return forms["array"].format(values=f"[{number(value)}]")
            return f"({text})" if "/" in (text := number(value)) else text

        match step:
            case steps.NativeCall():
                return self.call(step, program)
            case steps.Pad(sides, _, mode) if mode != "constant":
                return [f"x = {self.pad_with_cells(sides, self.pad_modes[mode])}"]
            case steps.PadSame(same, value):
                return self._pad_same(same, number(value))
            case steps.Repeat(axis, _, left, right, border):
                cells = f"[{_SOURCES[border.mode]} for i in range({-left}, size + {right})]"
                return [
                    f"size = x.shape[{axis}]",
                    f"cells = {forms['cells'].format(values=cells)}",
                    f"x = {forms['take'].format(axis=axis)}",
                ]
            case steps.Subsample(every):
                return [f"x = {self._index(f'::{own}' if own > 1 else ':' for own in every)}"]
            case steps.DropAxes(rank):
                return [f"x = {self._index(['0'] * rank)}"]
            case steps.Divided(numerator, denominator):
                counting = [_X.sub("counts", line) for line in self._statements(denominator, program)]
                return [f"counts = {forms['ones']}", *counting, *self._statements(numerator, program), "x = x / counts"]
            case steps.Pad(sides, value):
                return [f"x = {self.pad(sides, number(value))}"]
            case steps.Crop(sides):
                return [f"x = {self.crop(sides)}"]
            case steps.Combine(operator, _, ((value, _),)):
                return [f"x = x {operator} {operand(value)}"]
            case steps.Combine(operator, axis, runs):
                entry = "[" * -axis + "{}" + "]" * -axis
                values = " + ".join(entry.format(number(v)) + (f" * {count}" if count > 1 else "") for v, count in runs)
                return [f"x = x {operator} {forms['array'].format(values=values)}"]
            case steps.Map("negate"):
                return ["x = -x"]
            case steps.Map("power", exponent):
                return [f"x = x ** {operand(exponent)}"]
            case steps.Map(function, exponent):
                return [f"x = {forms[function].format(exponent=operand(exponent))}"]
            case steps.Gather(axis, windows, _, is_open):
                table = f"cells = {forms['cells'].format(values=_cells(windows, is_open))}"
                return [*[f"size = x.shape[{axis}]"] * is_open, table, f"x = {self.gather(step)}"]
            case steps.Mix(axis, windows, is_open):
                size = "size" if is_open else str(windows.size)
                shares = f"[[(i in span) / len(span) for span in spans] for i in range({size})]"
                return [
                    *[f"size = x.shape[{axis}]"] * is_open,
                    f"spans = [range({', '.join(_bounds(size, windows.outputs))}) for o in range({windows.outputs})]",
                    f"shares = {forms['array'].format(values=shares)}",
                    f"x = {self.mix(axis)}",
                ]
            case steps.Reshape(shape):
                return [f"x = {forms['reshape'].format(shape=shape)}"]
            case steps.Cast(dtype):
                return [f"x = {forms['cast'].format(tensor='x', dtype=dtype)}"]
            case steps.Empty(shape):
                return forms["empty"].format(shape=shape).splitlines()
            case steps.ConvertIndices(_, dtype):
                return [f"x = x[0], {forms['cast'].format(tensor='x[1]', dtype=dtype)}"]
        raise AssertionError(step)


def _checks(program: TargetSteps) -> list[str]:
    if not program.checked:
        return []
    axes = {name: axis for axis, name in enumerate(program.sizes, -len(program.sizes))}
    holds = " and ".join(condition(program.sizes[name], name) for name in program.checked)
    return [
        f"{', '.join(program.checked)} = {', '.join(f'x.shape[{axes[name]}]' for name in program.checked)}",
        f"if not ({holds}):",
        '    raise ValueError(f"this translation does not hold for the shape {tuple(x.shape)}")',
    ]


def spelled(prefix: str, op: Operation, *tensors: str, **written: str) -> str:
    """The call that made a dialect's operation, as a call of the framework."""
    arguments = {name: repr(value) for name, value in op.call.arguments} | written
    keywords = (f"{name}={value}" for name, value in arguments.items())
    return f"{prefix}.{op.call.function.__name__}({', '.join([*tensors, *keywords])})"


def number(value: float) -> str:
    if not isfinite(value):
        return f'float("{value}")'
    ratio = Fraction(value).limit_denominator(10**5)
    if abs(value) < 1e9 and isclose(ratio, value, rel_tol=1e-15):
        return f"{ratio.numerator}" if ratio.denominator == 1 else f"{ratio.numerator} / {ratio.denominator}"
    return repr(value)


def _without_repeated_tables(lines: Iterable[str]) -> list[str]:
    """Axes of one size share a table."""
    kept: list[str] = []
    table: dict[str, str] = {}  # the statements that made the latest
    for line in lines:
        name = line.partition(" = ")[0]
        if table.get(name) != line:
            kept.append(line)
            if name == "size":  # Later tables may read alike and differ.
                table.clear()
            if name == "spans":
                table.pop("shares", None)  # which is made from them
            if name in ("cells", "spans", "shares"):
                table[name] = line
    return kept


def _bounds(size: str, outputs: int) -> tuple[str, str]:
    return f"o * {size} // {outputs}", f"((o + 1) * {size} + {outputs - 1}) // {outputs}"


def _cells(windows: Windows, is_open: bool) -> str:
    taps, outputs = str(windows.kernel), str(windows.outputs)
    if isinstance(windows, Axis):
        cell = f"o * {windows.stride} + t * {windows.dilation}"
        outputs = f"(size - {windows.span}) // {windows.stride} + 1" if is_open else outputs
    else:
        start, stop = _bounds("size" if is_open else str(windows.size), windows.outputs)
        cell, taps = f"min({start} + t, {stop} - 1)", f"size // {outputs} + 2" if is_open else taps
    return f"[[{cell} for t in range({taps})] for o in range({outputs})]"
