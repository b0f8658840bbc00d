"""What a pasted call does to its arrays before the operation sees them. Nothing that moves cells may go unnoticed."""

import ast
import re
from collections.abc import Iterator

from sash.cli.syntax import dotted, is_array, keywords_of, literal, quoted
from sash.dialects._pasting import after, bound
from sash.errors import SashError
from sash.geometry.pads import InputPad
from sash.porting.elementwise import is_elementwise

_MOVING_LAYER = re.compile(r"pad|pool|crop|sampl|resiz|shuffle|flip|roll|shift|slice|permute|transpose|flatten")
_TRANSPOSES = ("T", "H", "mT", "mH")


def require_no_weights(call: ast.Call) -> None:
    """People write a small kernel into a correlation, which has no other positional argument that a list could be."""
    for node in (*call.args, keywords_of(call).get("kernel")):
        if isinstance(node, ast.List | ast.Tuple):
            raise SashError(
                f"{quoted(node)} is a kernel, which the call cannot hold. Leave the arrays out. "
                "Give the kernel as a second file, saved with np.save, or as a second --shape."
            )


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
        case ast.Call(func=function) if is_elementwise(_stem(function)):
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
    made = array.func if isinstance(array.func, ast.Call) else array
    prefix, _, name = dotted(made.func).rpartition(".")
    pad = next((own.pads[name] for _, own in after(prefix) if name in own.pads), None)
    if pad is None or pad.is_class != (made is not array):
        return None, array
    given = bound(pad.arguments, made.args, keywords_of(made))
    source = bound(["input"], array.args, keywords_of(array), 1)["input"] if pad.is_class else None
    try:
        source = source or given.pop(pad.arguments[0])
        return pad.make({key: literal(node) for key, node in given.items() if key != "name"}), source
    except KeyError as error:
        raise SashError(f"the pad lacks its argument {error.args[0]}.") from None
