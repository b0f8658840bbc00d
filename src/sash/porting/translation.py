"""From an operation of any dialect to the same one in another framework."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.checks import as_shape
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation, blaming
from sash.ops.pooling import Pool, Unpool
from sash.ops.quantised import require_floats
from sash.porting import convolution, layouts, pooling
from sash.porting.input_pad import AxisPad, InputPad
from sash.porting.sizes import ANY, NONEMPTY, Recipe, Sizes, only
from sash.porting.steps import Empty, Pad
from sash.porting.targets import NAMES
from sash.porting.targets.base import TargetFramework, TargetSteps
from sash.problems import Array

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True, eq=False, repr=False)
class Translation:
    """An operation in a target's words. The fields of the other targets are None."""

    _program: TargetSteps
    _order: tuple[int, ...]
    _convert: Callable[[ArrayLike], Array] | None
    _text: str
    source: str | None = field(default=None, kw_only=True)  # Python that defines translated(x, ...)
    model: ModelProto | None = field(default=None, kw_only=True)  # ONNX
    arguments: dict[str, Any] | None = field(default=None, kw_only=True)  # oneDNN
    scale: Array | None = field(default=None, kw_only=True)  # multiplies oneDNN's result

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<translation of {self._program.op}>"

    def convert_weight(self, weight: ArrayLike) -> Array:
        """The source's weight, as the translation takes it."""
        if self._convert is None:
            raise SashError(f"{self._program.op} has no weight. Only a convolution's translation converts one.")
        return self._convert(weight)

    def holds_for(self, shape: Sequence[int]) -> bool:
        """Whether the translation says that it holds for an input of this shape, in the source's layout."""
        sizes = as_shape(shape)
        claims = zip(self._order, self._program.sizes.values(), strict=True)
        return len(sizes) == len(self._order) and all(sizes[axis] in allowed for axis, allowed in claims)


def translate(op: Operation, *shapes: Sequence[int] | None, to: str) -> Translation:
    """`op` in the words of another framework, for finite float32 inputs. Give one shape an input, as `op` takes them.

    `to` is "torch", "onnx", "tensorflow", "paddle", "mxnet" or "onednn". What has no exact translation is refused.
    """
    return translate_padded(op, None, shapes, to)


def translate_padded(
    op: Operation, pad: InputPad | None, shapes: Sequence[Sequence[int] | None], to: str
) -> Translation:
    """The pad comes first, and the input's shape is that before it."""
    if not isinstance(to, str) or to not in NAMES:
        raise SashError(f"to={to!r:.40} is not a target. Pass one of {', '.join(NAMES)}.")
    if isinstance(op, Unpool):
        raise SashError(f"{op}: unpooling has no translation, as each framework numbers its indices in its own way.")
    require_floats(op)
    if not isinstance(op, Pool | Convolve):
        raise SashError(
            f"translate takes an operation, not a {type(op).__name__}. "
            "Make one with a dialect, as in sash.dialects.torch.max_pool2d(3, 2)."
        )
    target: TargetFramework = import_module(f"sash.porting.targets.{to}").TARGET
    shape, *parameters = op.checked_shapes(shapes)
    padded = pad.applied_to(shape) if pad else shape
    result = op.output_shape(padded, *parameters)
    with blaming(op):
        arrangement = _arrangement(op, padded, parameters)
        if pad:
            pad.require_suits(op, len(shape), op.place(padded) if isinstance(op, Pool) else arrangement.spatial)
        folded = pad.folded_into(op, shape) if pad else None
        source, given = (folded, shape) if folded else (op, padded)
        convert = None
        if isinstance(source, Pool):
            program = _pooling(source, given, result, arrangement, target)
        else:
            program, convert = _convolution(source, [given, *parameters], result, arrangement, target)
        if pad and not folded:
            program = _padded_first(program, pad, shape, arrangement, target)
        text, fields = target.write(replace(program, op=op, after=f" after {pad}" if pad else ""))
    return Translation(program, arrangement.order(target.channels_last), convert, text, **fields)


def _arrangement(op: Pool | Convolve, shape: Shape, parameters: Sequence[Shape]) -> layouts.AxisRoles:
    if isinstance(op, Pool):
        return layouts.of_pooling(op, len(shape), sorted(op.place(shape)))
    batched = len(shape) == len(op.weights.read(parameters[0], None).kernel) + 2
    return layouts.with_channels(len(shape), batched=batched, channels_last=op.channels_last)


def _pooling(
    op: Pool, shape: Shape, result: Shape, arrangement: layouts.AxisRoles, target: TargetFramework
) -> TargetSteps:
    recipe = pooling.recipe_for(op, shape, arrangement, target)
    flexible = pooling.is_usual(arrangement, op.place(shape)) and not any(
        isinstance(step, Empty) for step in recipe.steps
    )
    free = [arrangement.batch, arrangement.channel] if flexible else []
    program = _program(op, shape, result, arrangement, recipe, free, target)
    return replace(program, indices=op.numbering.dtype if op.numbering else None)


def _convolution(
    op: Convolve, shapes: Sequence[Shape], result: Shape, arrangement: layouts.AxisRoles, target: TargetFramework
) -> tuple[TargetSteps, Callable[[ArrayLike], Array]]:
    shape, weight, *bias = shapes
    problem = op.resolve_shapes(shape, weight, bias[0] if bias else None, pooling.FLOAT32)
    recipe = convolution.recipe_for(op, shape, problem, arrangement, target)
    free = [arrangement.batch] if arrangement.batch is None or _takes_any_batch(op, shapes) else []
    if not problem.batch and not target.takes_empty_batch:
        recipe, free = Recipe([Empty(problem.output_shape)], only(arrangement.sizes(shape))), []
    program = _program(op, shape, result, arrangement, recipe, free, target)
    parameters = {"weight": convolution.converted_shape(problem, target)} | ({"bias": bias[0]} if bias else {})
    return replace(program, parameters=parameters), partial(convolution.convert_weight, op, weight, problem, target)


def _padded_first(
    program: TargetSteps, pad: InputPad, shape: Shape, arrangement: layouts.AxisRoles, target: TargetFramework
) -> TargetSteps:
    """The program is for the padded input. With the pad in front, it holds for sizes that are so much shorter."""
    mode, pads, names = pad.border.mode, pad.by_axis(len(shape)), arrangement.names()
    has_usual_axes = arrangement.channel is not None and len(arrangement.spatial) <= 3
    if not (target.composes and has_usual_axes and (mode == "constant" or mode in target.pad_modes)):
        raise SashError(f"sash cannot say {pad} to {target.name} here. Translate the call for the padded shape.")
    sizes = dict(program.sizes)
    for axis, (left, right, _) in pads.items():
        own, added = sizes[names[axis]], left + right
        remainders = tuple(sorted((rest - added) % own.period for rest in own.remainders))
        least = max(own.least - added, pad.least_size(max(left, right)), 1)
        if remainders:
            least += min((rest - least) % own.period for rest in remainders)
        sizes[names[axis]] = Sizes(least, own.period, remainders)
    sides = tuple(pads.get(axis, AxisPad())[:2] for axis in arrangement.spatial)
    return replace(program, steps=[Pad(sides, pad.border.value, mode), *program.steps], sizes=sizes)


def _takes_any_batch(op: Convolve, shapes: Sequence[Shape]) -> bool:
    """TensorFlow's `output_shape` names one."""
    (batch, *others), *parameters = shapes
    try:
        op.output_shape((batch + 1, *others), *parameters)
    except SashError:
        return False
    return True


def _program(
    op: Operation,
    shape: Shape,
    result: Shape,
    arrangement: layouts.AxisRoles,
    recipe: Recipe,
    free: list[int | None],  # the batch and the channels, if any size of them will do
    target: TargetFramework,
) -> TargetSteps:
    sizes = {axis: Sizes(size) for axis, size in enumerate(shape)}
    sizes |= {axis: NONEMPTY if shape[axis] else ANY for axis in free if axis is not None}
    for axis, allowed in zip(arrangement.spatial, recipe.sizes, strict=True):
        if allowed.share == 1 or target.states_remainders:
            sizes[axis] = allowed
    names, order = arrangement.names(), arrangement.order(target.channels_last)
    return TargetSteps(
        op,
        recipe.steps,
        {names[axis]: sizes[axis] for axis in order},
        tuple(result[axis] for axis in order),
        unbatched=bool(free) and arrangement.batch is None,
    )
