"""What a pasted call does to its arrays before the operation sees them. Nothing that moves cells may go unnoticed."""

import ast
import re
from collections.abc import Iterator
from math import isnan
from typing import Any, Literal

from sash.cli.layers import bound
from sash.cli.syntax import dotted, is_array, keywords_of, literal, quoted
from sash.dialects._arguments import choice, entries, pairs, refusal, wholes
from sash.errors import SashError
from sash.geometry.borders import Border, Mode
from sash.porting.input_pad import MOST_COPIES, InputPad

# These treat each cell alone. A name may be a function's, a method's or a layer's, and is matched without its case.
_ELEMENTWISE = re.compile(
    r"(leaky_?|p|r)?relu|[cgs]?elu|silu|swish|mish|softplus|softsign|(hard_?|log_?)?(sigmoid|tanh|swish)|act(ivation)?"
    r"(_fn)?|clamp(_min|_max)?|clip(_by_value)?|abs(olute)?|neg(ative)?|sign|exp(m1)?|log(1p)?|r?sqrt|square|pow(er)?"
    r"|sin|cos|erf|round|floor|ceil|add|sub(tract)?|mul(tiply)?|div(ide)?|maximum|minimum|nan_to_num|masked_fill"
    r"|bias_add|batch_?norm(alization|\dd)?|bn|dropout(\dd)?|identity|float|double|half|bfloat|to|type(_as)?|astype"
    r"|cast|contiguous|clone|copy|detach|cpu|cuda|numpy|from_numpy|as(contiguous)?array|as_tensor|convert_to_tensor"
)
_MOVING_LAYER = re.compile(r"pad|pool|crop|sampl|resiz|shuffle|flip|roll|shift|slice|permute|transpose|flatten")
_TRANSPOSES = ("T", "H", "mT", "mH")

_TORCH_PAD = re.compile(r"(F|((torch\.)?nn\.)?functional)\.pad")
_PAD_LAYER = re.compile(r"(?:(?:torch\.)?nn\.)?(Zero|Constant|Reflection|Replication|Circular)Pad([123])d")
_TORCH_MODES: dict[str, Mode] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_LAYER_MODES: dict[str, Mode] = {"Reflection": "reflect", "Replication": "edge", "Circular": "wrap"}
_NUMPY_MODES: dict[str, Mode] = {mode: mode for mode in ("constant", "reflect", "symmetric", "edge", "wrap")}


def require_plain(array: ast.expr) -> None:
    """`sash run` applies the one operation to the files, and nothing else."""
    if not _is_named(array):
        raise SashError(
            f"{quoted(array)} changes an array, and sash run applies one operation to its files. "
            "Write x in its place, and make that change first."
        )


def _is_named(node: ast.expr) -> bool:
    match node:
        case ast.Attribute(value=owner, attr=name):
            return name not in (*_TRANSPOSES, "real", "imag") and _is_named(owner)
        case ast.Subscript(value=owner, slice=ast.Constant(value=str())):
            return _is_named(owner)
    return isinstance(node, ast.Name | ast.Constant)


def layers_in(array: ast.expr) -> Iterator[ast.expr]:
    """The calls of a model's own layers, whose results a shape describes. Anything else must leave cells in place."""
    if not is_array(array) or _is_named(array):
        return
    match array:
        case ast.UnaryOp(operand=operand):
            operands = [operand]
        case ast.BinOp(left=left, op=operator, right=right) if not isinstance(operator, ast.MatMult):
            operands = [left, right]
        case ast.Compare(left=left, comparators=others):
            operands = [left, *others]
        case ast.Attribute(value=owner, attr="data" | "real" | "imag"):
            operands = [owner]
        case ast.Call(func=function) if _ELEMENTWISE.fullmatch(_stem(function)):
            operands = [*array.args, *(keyword.value for keyword in array.keywords)]
            operands += [function.value] if isinstance(function, ast.Attribute) else []
        case ast.Call(func=function) if dotted(function).startswith("self.") and dotted(function).count(".") == 1 and (
            not _MOVING_LAYER.search(_stem(function))
        ):  # fmt: skip
            yield array
            return
        case _:
            raise SashError(
                f"{quoted(array)} may move cells, which sash would not see. Only one pad, directly inside the call, "
                "is read. Write x in its place, and give the shape that it has afterwards."
            )
    for operand in operands:
        yield from layers_in(operand.value if isinstance(operand, ast.Starred) else operand)


def _stem(function: ast.expr) -> str:
    """The last name, without the number that a layer such as relu2 has. A layer may be made on the spot."""
    function = function.func if isinstance(function, ast.Call) else function
    name = function.attr if isinstance(function, ast.Attribute) else dotted(function)
    return name.lower().rstrip("0123456789_")


def read_pad(array: ast.expr) -> tuple[InputPad | None, ast.expr]:
    """The pad that the expression ends with, and what it pads."""
    if not isinstance(array, ast.Call):
        return None, array
    name = dotted(array.func)
    if isinstance(array.func, ast.Call) and (layer := _PAD_LAYER.fullmatch(dotted(array.func.func))):
        given = _arguments(array.func, "padding", *["value"] * (layer[1] == "Constant"))
        amounts, mode = _required(given, "padding"), _LAYER_MODES.get(layer[1], "constant")
        sides = _last_axis_first((amounts,) * 2 * int(layer[2]) if isinstance(amounts, int) else amounts)
        return _pad(sides, mode, given, "value", "last"), _required_node(_arguments(array, "input"), "input")
    if _TORCH_PAD.fullmatch(name):
        given = _arguments(array, "input", "pad", "mode", "value")
        sides = _last_axis_first(_required(given, "pad"))
        return _pad(sides, _mode(given, _TORCH_MODES), given, "value", "last"), _required_node(given, "input")
    if name in ("tf.pad", "tensorflow.pad"):
        given = _arguments(array, "tensor", "paddings", "mode", "constant_values", "name")
        pad = _pad(_required(given, "paddings"), _mode(given, _NUMPY_MODES), given, "constant_values", "all")
        return pad, _required_node(given, "tensor")
    if name in ("np.pad", "numpy.pad", "jnp.pad"):
        given = _arguments(array, "array", "pad_width", "mode", "constant_values")
        widths = entries(_required(given, "pad_width"))
        sides = widths if widths and isinstance(widths[0], tuple) else (widths * 2 if len(widths) == 1 else widths,)
        pad = _pad(sides, _mode(given, _NUMPY_MODES), given, "constant_values", "each" if len(sides) == 1 else "all")
        return pad, _required_node(given, "array")
    return None, array


def _arguments(call: ast.Call, *order: str) -> dict[str, ast.expr]:
    return bound(order, call.args, keywords_of(call))


def _required_node(given: dict[str, ast.expr], name: str) -> ast.expr:
    if name not in given:
        raise SashError(f"the pad lacks its argument {name}.")
    return given[name]


def _required(given: dict[str, ast.expr], name: str) -> Any:
    return literal(_required_node(given, name))


def _mode(given: dict[str, ast.expr], modes: dict[str, Mode]) -> Mode:
    return modes[choice("mode", str(literal(given["mode"])).lower() if "mode" in given else "constant", modes)]


def _last_axis_first(amounts: Any) -> tuple[tuple[int, int], ...]:
    numbers = wholes("pad", amounts, least=-(2**40))
    if len(numbers) % 2:
        raise refusal("pad", amounts, "has an odd length. Pass a left and a right side for each axis.")
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))[::-1]


def _pad(
    sides: Any, mode: Mode, given: dict[str, ast.expr], value_name: str, axes: Literal["last", "all", "each"]
) -> InputPad:
    if any(isinstance(side, int) and side < 0 for pair in entries(sides) for side in entries(pair)):
        raise SashError("a negative pad crops, which sash would not see. Give the shape that the array has afterwards.")
    sides = pairs("pad", sides)
    value = literal(given[value_name]) if value_name in given else None
    if not isinstance(value, int | float | None) or (value and isnan(value)):
        raise refusal(value_name, value, "is not one number. Pass a number, or inf.")
    if mode != "constant" and max(map(max, sides), default=0) > MOST_COPIES:
        raise refusal("pad", sides, f"repeats more than {MOST_COPIES} cells. Pad less.")
    return InputPad(sides, Border(mode, float(value or 0) if mode == "constant" else 0.0), axes)
