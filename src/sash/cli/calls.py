"""From the text of a call, as people paste it, to an operation and the shapes of its inputs."""

import ast
import difflib
import importlib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sash import dialects
from sash.cli.arrays import layers_in, read_pad, require_plain
from sash.cli.layers import MODULES, Runnable, from_module, implied_parameters
from sash.cli.shapes import read_shape
from sash.cli.syntax import dotted, find_call, is_array, keywords_of, literal, quoted
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.operation import blaming
from sash.ops.pooling import Pool, Unpool
from sash.ops.quantised import QuantisedConvolve
from sash.porting.input_pad import InputPad

# What may stand before a function's name, besides the dialect's own.
_PREFIXES = {
    "torch": r"F|(sash\.)?torch(\.nn|\.functional|\.nn\.functional)?|nn(\.functional)?|functional",
    "tensorflow": r"(tf|tensorflow)(\.nn)?",
    "mxnet": r"((mx|mxnet)\.)?(nd|ndarray|sym|symbol)(\.contrib)?|mx",
    "paddle": r"paddle\.nn\.functional",
    "onnx": r"op|opset\d+",
    "plain": r"sash|",
}
# The frameworks' names for the arrays, in the order in which a call takes them.
_INPUT = ("x", "input", "data", "value", "X")
_WEIGHT = ("weight", "filter", "filters", "W")
_BIAS = ("bias", "B")
_INDICES = ("indices", "I")

_PRINTED_AVERAGE = ["kernel_size", "stride", "padding"]
_HIDDEN = (
    "a printed AvgPool hides ceil_mode, count_include_pad and divisor_override. "
    "The defaults are assumed: add any that the model sets."
)


class Pasted(NamedTuple):
    op: Runnable
    parameters: tuple[Shape, ...]  # These are the shapes of a module's own weight and bias.
    input: ast.expr | None
    other_arrays: list[ast.expr]
    note: str | None = None  # This says what the text leaves unsaid, if that may matter.


class Layer(NamedTuple):
    op: Runnable
    shapes: tuple[Shape, ...]
    pad: InputPad | None = None
    notes: tuple[str, ...] = ()


def parse_call(text: str) -> Runnable:
    """The operation alone, of a call that does nothing else."""
    pasted = _parse(text)
    for array in filter(None, (pasted.input, *pasted.other_arrays)):
        require_plain(array)
    return pasted.op


def parse_module(text: str) -> Layer:
    """Its shapes are those of the weight and the bias, if the call is a module that has them."""
    op, parameters, input, others, note = _parse(text)
    pad, input = (None, None) if input is None else read_pad(input)
    layers = [layer for array in filter(None, (input, *others)) for layer in layers_in(array)]
    notes = [f"{quoted(layer)} is not looked into. Its result counts as the array that is given." for layer in layers]
    return Layer(op, parameters, pad, tuple(filter(None, (note, *notes))))


def parse_layer(call_text: str, shape_texts: Sequence[str]) -> Layer:
    """It has one shape an input. A module gives its weight's and bias's, and indices have the values'."""
    op, parameters, pad, notes = parse_module(call_text)
    if not shape_texts:
        raise SashError("the input's shape is missing. Pass it, as in --shape 1,64,112,112.")
    read = [read_shape(text) for text in shape_texts]
    shapes = tuple(shape for shape, _ in read)
    windows = op.convolve if isinstance(op, QuantisedConvolve) else op
    with blaming(op):
        if isinstance(windows, Convolve) and any(is_open for _, is_open in read[1:]):
            raise SashError("a weight or a bias has no batch. Give each of its sizes as a number.")
        shapes = _completed(windows, shapes, parameters)
        if read[0][1] and not _has_batch(windows, (pad.applied_to(shapes[0]) if pad else shapes[0], *shapes[1:])):
            raise SashError(f"the first axis of {shape_texts[0]!r:.80} is no batch here. Give its size as a number.")
    return Layer(op, shapes, pad, notes)


def _completed(op: Runnable, shapes: tuple[Shape, ...], parameters: tuple[Shape, ...]) -> tuple[Shape, ...]:
    if parameters:
        if shapes[1:] != parameters[: len(shapes) - 1]:
            own = " and ".join(map(str, parameters))
            raise SashError(f"the module's own parameters have shape {own}. Pass --shape once, for the input.")
        return shapes[0], *parameters
    if isinstance(op, Convolve):
        shapes += implied_parameters(op, shapes[0]) if len(shapes) == 1 else ()
        if len(shapes) not in (2, 3):
            raise SashError("a convolution takes --shape for its input, again for its weight, and perhaps for a bias.")
        return shapes
    if len(shapes) > (most := 1 + isinstance(op, Unpool)):
        raise SashError(f"{len(shapes)} shapes are too many. Pass --shape once, for the input.")
    return (shapes * most)[:most]


def _has_batch(op: Pool | Unpool | Convolve, shapes: tuple[Shape, ...]) -> bool:
    if isinstance(op, Convolve):
        return len(shapes[0]) >= len(shapes[1])
    roomy = (2**20, *shapes[0][1:])  # so that a window on that axis fits
    return 0 not in (op.place(roomy) if isinstance(op, Pool) else op.place(roomy, None)[0])


def _parse(text: str) -> Pasted:
    call, applied = find_call(text)
    prefix, _, name = dotted(call.func).rpartition(".")
    if re.search(r"keras|layers|gluon", prefix) or re.fullmatch(r"(?!AdaptiveAvgPooling)[A-Z]\w+\dD(Transpose)?", name):
        raise SashError(
            f"of layer classes only PyTorch's are read, not {name!r:.60}. Give the function that the layer "
            "calls, such as tf.nn.max_pool2d, paddle.nn.functional.max_pool2d or mx.nd.Pooling."
        )
    dialect, args, keywords = _dialect(prefix), call.args, keywords_of(call)
    if name in MODULES and (dialect == "torch" or not prefix):
        values = {key: literal(node) for key, node in keywords.items() if key not in ("device", "dtype")}
        is_printed = re.fullmatch(r"AvgPool\dd", dotted(call.func)) and [*keywords] == _PRINTED_AVERAGE
        op, parameters = from_module(name, [literal(node) for node in args], values)
        return Pasted(op, parameters, next(iter(applied), None), applied[1:], _HIDDEN if is_printed else None)
    function, arrays = _function(dialect, name), _arrays(dialect, name)
    taken = _leading_arrays(args, arrays)
    inputs = [*args[: min(taken, 1)], *(keywords[key] for key in _INPUT if key in keywords), *applied[:1]]
    others = [
        *args[1:taken],
        *(keywords[key] for names in arrays[1:] for key in names if key in keywords),
        *applied[1:],
    ]
    if len(inputs) > 1:
        raise SashError(f"{quoted(inputs[0])} and {quoted(inputs[1])} both stand for the input. Give it once.")
    keywords = {key: node for key, node in keywords.items() if not any(key in names for names in arrays)}
    rest, values = [literal(node) for node in args[taken:]], {key: literal(node) for key, node in keywords.items()}
    try:
        return Pasted(function(*rest, **values), (), next(iter(inputs), None), others)
    except SashError as error:
        if taken and "missing a required" in str(error):
            raise SashError(f"{error} {quoted(args[0])} is not a literal, so it stands for the input.") from None
        raise


def _dialect(prefix: str) -> str:
    for dialect in dialects.NAMES:
        if prefix.removeprefix("sash.").removeprefix("dialects.") == dialect:
            return dialect
        if dialect in _PREFIXES and re.fullmatch(_PREFIXES[dialect], prefix):
            return dialect
    raise SashError(f"there is no dialect {prefix!r:.60}. Use one of {', '.join(dialects.NAMES)}.")


def _function(dialect: str, name: str) -> Callable[..., Runnable]:
    names = _names(dialect)
    if name not in names:
        elsewhere = [f"{other}.{name}" for other in dialects.NAMES if name in _names(other)]
        known = [*names, *MODULES] if dialect in ("torch", "plain") else names
        nearest = elsewhere or difflib.get_close_matches(name, known) or names
        raise SashError(f"the {dialect} dialect has no operation {name!r:.60}. Try {', '.join(nearest)}.")
    function: Callable[..., Runnable] = getattr(importlib.import_module(f"sash.dialects.{dialect}"), name)
    return function


def _names(dialect: str) -> list[str]:
    return list(importlib.import_module(f"sash.dialects.{dialect}").__all__)


def _arrays(dialect: str, name: str) -> tuple[tuple[str, ...], ...]:
    if "conv" in name.lower():
        return (_INPUT, _WEIGHT) if dialect == "tensorflow" else (_INPUT, _WEIGHT, _BIAS)
    return (_INPUT, _INDICES) if "unpool" in name.lower() else (_INPUT,)


def _leading_arrays(args: Sequence[ast.expr], arrays: Sequence[tuple[str, ...]]) -> int:
    """How many arguments stand for arrays: none as a dialect is written, or all as the framework is."""
    if not args or not is_array(args[0]):
        return 0
    for node, names in zip(args, arrays, strict=False):
        if not is_array(node) and not (names is _BIAS and isinstance(node, ast.Constant) and node.value is None):
            raise SashError(
                f"{quoted(node)} stands where the {names[0]} belongs. Give every array, or name the other arguments."
            )
    return min(len(args), len(arrays))
