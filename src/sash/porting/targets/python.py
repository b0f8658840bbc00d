"""Targets whose translation is Python source."""

import textwrap
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from fractions import Fraction
from math import isclose, isfinite
from typing import Any, ClassVar

from sash.geometry.axes import AdaptiveAxis, Axis, Windows
from sash.ops.operation import Operation
from sash.porting import steps
from sash.porting.targets.base import TargetFramework, TargetSteps

WIDTH = 116


class PythonTarget(TargetFramework):
    imports: str
    # The expression for each simple step. `array` makes a tensor like x from `values`, and `cells` one of indices.
    forms: ClassVar[Mapping[str, str]]
    batch_optional = False

    @abstractmethod
    def call(self, step: steps.NativeCall, program: TargetSteps) -> list[str]:
        """Statements, which leave the result in x."""

    @abstractmethod
    def pad(self, sides: steps.Sides, value: str) -> str: ...

    @abstractmethod
    def gather(self, step: steps.Gather) -> str:
        """The table is in the variable `cells`."""

    @abstractmethod
    def mix(self, axis: int) -> str:
        """The table is in the variable `shares`."""

    def crop(self, sides: steps.Sides) -> str:
        slices = [f"{left or ''}:{-right or ''}" for left, right in sides] + [":"] * self.channels_last
        return f"x[..., {', '.join(slices)}]"

    def write(self, program: TargetSteps) -> tuple[str, dict[str, Any]]:
        remarks = [line for remark in program.remarks() for line in textwrap.wrap(remark, WIDTH - 6)]
        body = _without_repeated_tables(line for step in program.steps for line in self._lines(step, program))
        if body and body[-1].startswith("x = "):
            body[-1] = f"return {body[-1].removeprefix('x = ')}"
        elif not program.indices:
            body.append("return x")
        if program.unbatched and not self.batch_optional:
            again = f"translated({', '.join([self.forms['batched'], *program.parameters])})"
            first = f"tuple(y[0] for y in {again})" if program.indices else f"{again}[0]"
            body[:0] = [f"if len(x.shape) == {len(program.sizes)}:", f"    return {first}"]
        # The remarks come after the second line, where no comment can be read as a declaration of the encoding.
        lines = [f"def translated({', '.join(['x', *program.parameters])}):", *(f"# {r}" for r in remarks), *body]
        source = f"{self.imports}\n\n\n" + "\n    ".join(lines) + "\n"
        return source, {"source": source}

    def _lines(self, step: steps.Step, program: TargetSteps) -> list[str]:
        forms = self.forms

        def operand(value: float) -> str:
            if steps.Cast("float64") in program.steps:  # Paddle would round a bare number to float32
                return forms["array"].format(values=f"[{number(value)}]")
            return f"({text})" if "/" in (text := number(value)) else text

        match step:
            case steps.NativeCall():
                return self.call(step, program)
            case steps.Pad(sides, _, mode) if mode != "constant":
                return [f"x = {self.pad(sides, '0').removesuffix(')')}, mode={self.pad_modes[mode]!r})"]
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
            case steps.Gather(_, windows, _):
                return [f"cells = {forms['cells'].format(values=_cells(windows))}", f"x = {self.gather(step)}"]
            case steps.Mix(axis, windows):
                return [
                    f"spans = {_spans(windows)}",
                    f"shares = {forms['array'].format(values=_shares(windows))}",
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
            if name == "spans":
                table.pop("shares", None)  # which is made from them
            if name in ("cells", "spans", "shares"):
                table[name] = line
    return kept


def _bounds(windows: AdaptiveAxis) -> tuple[str, str]:
    size, outputs = windows.size, windows.outputs
    return f"o * {size} // {outputs}", f"(o * {size} + {size + outputs - 1}) // {outputs}"


def _cells(windows: Windows) -> str:
    if isinstance(windows, Axis):
        cell = f"o * {windows.stride} + t * {windows.dilation}"
    else:
        start, stop = _bounds(windows)
        cell = f"min({start} + t, {stop} - 1)"
    return f"[[{cell} for t in range({windows.kernel})] for o in range({windows.outputs})]"


def _spans(windows: AdaptiveAxis) -> str:
    return f"[range({', '.join(_bounds(windows))}) for o in range({windows.outputs})]"


def _shares(windows: AdaptiveAxis) -> str:
    return f"[[(i in span) / len(span) for span in spans] for i in range({windows.size})]"
