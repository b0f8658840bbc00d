"""From the text of a call, as people paste it, to an operation and the shapes of its inputs."""

import ast
import difflib
import re
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

from sash import dialects
from sash.cli.arrays import layers_in, read_pad, require_no_weights, require_plain
from sash.cli.configs import expanded, guessed_classes
from sash.cli.shapes import read_shape
from sash.cli.syntax import EXAMPLE, Line, dotted, find_call, is_array, keywords_of, literal, quoted
from sash.dialects._pasting import Made, Spelling, after, spellings
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.correlation import Correlate
from sash.ops.operation import Operation, blaming
from sash.ops.pooling import Pool, Unpool
from sash.ops.quantised import QuantisedConvolve
from sash.ops.viewed import Viewed, as_viewed, padded_first
from sash.porting.elementwise import is_elementwise

Runnable = Pool | Unpool | Convolve | Correlate | QuantisedConvolve | Viewed


class _Pasted(NamedTuple):
    made: Made
    input: ast.expr | None
    other_arrays: list[ast.expr]
    left_out: list[str]  # These arguments change values, and were not read.


class ParsedLayer(NamedTuple):
    op: Operation
    shapes: tuple[Any, ...]
    notes: tuple[str, ...] = ()
    adds_bias: bool = False  # The line adds one to the result, as TensorFlow and JAX do.


def parse_call(text: str) -> Any:
    """The operation alone, of a call that does nothing else."""
    line = find_call(text)
    pasted = _parse(line, is_run=True)
    for array in filter(None, (pasted.input, *pasted.other_arrays)):
        require_plain(array)
    if line.bias:
        raise SashError(f"sash run applies one operation to its files. Add {quoted(line.bias)} afterwards.")
    return pasted.made.op


def parse_module(text: str) -> ParsedLayer:
    """Its shapes are those of the weight and the bias, if the call is a module that gives them."""
    line = find_call(text)
    (op, parameters, note), input, others, left_out = _parse(line, is_run=False)
    core = as_viewed(op).core
    if line.bias and (not isinstance(core, Convolve) or core.takes_bias):
        raise SashError(f"{text!r:.80} is not a call of one operation. {EXAMPLE}")
    pad, input = (None, None) if input is None else read_pad(input)
    layers = [layer for array in filter(None, (input, *others)) for layer in layers_in(array)]
    notes = [f"{quoted(layer)} is not looked into. Its result counts as the array that is given." for layer in layers]
    notes += [f"{argument} moves no window, and is left out." for argument in left_out]
    notes += [f"the class is taken to be {name}, from the layer's name." for name in guessed_classes(line.call)]
    return ParsedLayer(
        padded_first(op, pad) if pad else op, parameters, tuple(filter(None, (note, *notes))), bool(line.bias)
    )


def parse_layer(call_text: str, shape_texts: Sequence[str], *, takes_open_sizes: bool = False) -> ParsedLayer:
    """It has one shape an input. A module gives its weight's and bias's, and indices have the values'."""
    layer = parse_module(call_text)
    return layer._replace(shapes=shapes_for(layer, shape_texts, takes_open_sizes=takes_open_sizes))


def shapes_for(
    layer: ParsedLayer, texts: Sequence[str], *, takes_open_sizes: bool = False, may_lack_weight: bool = False
) -> tuple[Any, ...]:
    if not texts:
        raise SashError("the input's shape is missing. Pass it, as in --shape 1,64,112,112.")
    read = [read_shape(text, takes_open_sizes=takes_open_sizes and not place) for place, text in enumerate(texts)]
    shapes, whole = tuple(shape for shape, _ in read), as_viewed(layer.op)
    core = whole.core.convolve if isinstance(whole.core, QuantisedConvolve) else whole.core
    with blaming(layer.op):
        if isinstance(core, Convolve | Correlate) and any(is_open for _, is_open in read[1:]):
            raise SashError("a weight or a bias has no batch. Give each of its sizes as a number.")
        shapes = _completed(core, shapes, layer.shapes, may_lack_weight)
        if read[0][1] and not _has_batch(whole, core, shapes):
            if not takes_open_sizes:
                raise SashError(f"the first axis of {texts[0]!r:.80} is no batch here. Give its size as a number.")
            shapes = (None, *shapes[0][1:]), *shapes[1:]
    return shapes


def _completed(
    op: Operation, shapes: tuple[Any, ...], parameters: tuple[Shape, ...], may_lack_weight: bool
) -> tuple[Any, ...]:
    if parameters:
        if shapes[1:] != parameters[: len(shapes) - 1]:
            own = " and ".join(map(str, parameters))
            raise SashError(f"the module's own parameters have shape {own}. Pass --shape once, for the input.")
        return shapes[0], *parameters
    if isinstance(op, Convolve):
        if not 2 - bool(op.implied or may_lack_weight) <= len(shapes) <= 3:
            raise SashError("a convolution takes --shape for its input, again for its weight, and perhaps for a bias.")
        return shapes
    if isinstance(op, Correlate):
        if len(shapes) != 2:
            raise SashError("it takes --shape for its input, and again for its kernel.")
        return shapes
    if len(shapes) > (most := 1 + isinstance(op, Unpool)):
        raise SashError(f"{len(shapes)} shapes are too many. Pass --shape once, for the input.")
    return (shapes * most)[:most]


def _has_batch(whole: Viewed, core: Pool | Unpool | Convolve | Correlate, shapes: tuple[Any, ...]) -> bool:
    rank = len(shapes[0])
    if isinstance(core, Convolve):
        needed = len(shapes[1]) if shapes[1:] else (core.rank or 0) + 2
        return rank >= needed and (whole.input_axes or (0,))[0] == 0
    roomy = (2**20, *(2**20 if size is None else size for size in shapes[0][1:]))  # so that a window fits
    roomy = whole.pad.applied_to(roomy) if whole.pad else roomy
    if isinstance(core, Correlate):
        return 0 not in core.place(roomy, shapes[1])
    return 0 not in (core.place(roomy) if isinstance(core, Pool) else core.place(roomy, None)[0])


def _parse(line: Line, *, is_run: bool) -> _Pasted:
    """Several frameworks may have the name. The line is then that of the only one that takes its arguments."""
    call = expanded(line.call)
    prefix, _, name = dotted(call.func).rpartition(".")
    if (is_elementwise(name) or name == "TimeDistributed") and any(
        isinstance(own, ast.Call) for own in [*call.args, *line.applied]
    ):
        raise SashError(f"{name} is no pooling or convolution. Give only the call inside it.")
    options = [(dialect, own) for dialect, own in after(prefix) if name in own.functions or name in own.classes]
    if not options:
        raise _unknown(prefix, name)
    if any("kernel" in spelling.arrays(name) for _, spelling in options):
        require_no_weights(call)
    found, refusals = {}, []
    for dialect, spelling in options:
        try:
            found[dialect] = _read(spelling, name, call, line.applied, is_run=is_run)
        except SashError as error:
            refusals.append(str(error))
    if len(found) > 1:
        names = " or ".join(f"{dialect}.{name}" for dialect in found)
        raise SashError(f"{' and '.join(found)} both take this line, and read it differently. Write {names}.")
    if not found:
        raise SashError(" Or, as ".join(refusals))
    return next(iter(found.values()))


def _read(spelling: Spelling, name: str, call: ast.Call, applied: list[ast.expr], *, is_run: bool) -> _Pasted:
    keywords = {key: node for key, node in keywords_of(call).items() if not re.fullmatch(spelling.unread, key)}
    effects = {key: node for key, node in keywords.items() if re.fullmatch(spelling.effects, key)}
    if name in spelling.classes:
        make: Callable[..., Made] = spelling.classes[name]
        arrays, taken = {}, 0
    else:
        arrays = spelling.arrays(name)
        make, taken = (lambda *a, **k: Made(spelling.functions[name](*a, **k))), _leading_arrays(call.args, arrays)
    named = [[keywords.pop(key) for key in dict.fromkeys(names) if key in keywords] for names in arrays.values()]
    inputs = [*call.args[: min(taken, 1)], *chain(*named[:1]), *applied[:1]]
    others = [*call.args[1:taken], *chain(*named[1:]), *applied[1:]]
    if len(inputs) > 1:
        raise SashError(f"{quoted(inputs[0])} and {quoted(inputs[1])} both stand for the input. Give it once.")
    rest = [literal(node, spelling.words) for node in call.args[taken:]]
    values = {key: literal(node, spelling.words) for key, node in keywords.items() if key not in effects}
    values |= {key: _effect(node) for key, node in effects.items()}
    try:
        made = make(*rest, **values)
    except SashError as error:
        if taken and "missing a required" in str(error):
            raise SashError(f"{error} {quoted(call.args[0])} is not a literal, so it stands for the input.") from None
        raise
    made, left_out = (made, []) if is_run else _without_effects(made, spelling)
    return _Pasted(made, next(iter(inputs), None), others, left_out)


def _effect(node: ast.expr) -> object:
    """What is no literal is passed as its text, which no operation takes for a thing that it can do."""
    try:
        return literal(node)
    except SashError:
        return quoted(node).strip("'\"")


def _without_effects(made: Made, spelling: Spelling) -> tuple[Made, list[str]]:
    """The answer is then about the windows alone. A type goes without saying."""
    call = made.op.call
    effects = {key: value for key, value in call.arguments if re.fullmatch(spelling.effects, key)}
    if not effects:
        return made, []
    op = call.function(**{key: value for key, value in call.arguments if key not in effects})
    return made._replace(op=op), [f"{key}={value!r:.60}" for key, value in effects.items() if not key.endswith("type")]


def _unknown(prefix: str, name: str) -> SashError:
    """A hint stays within the framework that the prefix names, as another's function has other rules."""
    known = [
        (dialect, own) for dialect, own in (after(prefix) if prefix else spellings()) if own.functions or own.classes
    ]
    if not known:
        return SashError(f"there is no dialect {prefix!r:.60}. Use one of {', '.join(dialects.NAMES)}.")
    names = [*dict.fromkeys((dialect, key) for dialect, own in known for key in (*own.functions, *own.classes))]
    frameworks = [*dict.fromkeys(dialect for dialect, _ in names)]
    if len(frameworks) == 1:
        keys = [key for _, key in names]
        nearest = difflib.get_close_matches(name, keys) or difflib.get_close_matches(name.title(), keys) or keys
        return SashError(f"the {frameworks[0]} dialect has no operation {name!r:.60}. Try {', '.join(nearest)}.")
    close = (
        [name] if any(key == name for _, key in names) else difflib.get_close_matches(name, {key for _, key in names})
    )
    hints = ", ".join(f"{dialect}.{key}" for dialect, key in names if key in close)
    advice = f"Try {hints}, whichever is your framework's: their rules differ" if hints else "Begin it with one of them"
    return SashError(f"{name!r:.60} is no operation that sash can place among {', '.join(frameworks)}. {advice}.")


def _leading_arrays(args: Sequence[ast.expr], roles: Collection[str]) -> int:
    """How many arguments stand for arrays: none as a dialect is written, or all as the framework is."""
    if not args or not is_array(args[0]):
        return 0
    for node, role in zip(args, roles, strict=False):
        if not is_array(node) and not (role == "bias" and isinstance(node, ast.Constant) and node.value is None):
            raise SashError(
                f"{quoted(node)} stands where the {role} belongs. Give every array, or name the other arguments."
            )
    return min(len(args), len(roles))
