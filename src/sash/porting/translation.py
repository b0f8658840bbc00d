"""From an operation of any dialect to the same one in another framework."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from sash.errors import SashError
from sash.geometry.axes import Shape, ceil_div
from sash.geometry.pads import AxisPad, InputPad
from sash.geometry.sizes import Sizes, from_on, least, share
from sash.ops.checks import as_shape
from sash.ops.convolution import Convolve, accept
from sash.ops.correlation import Correlate
from sash.ops.operation import Operation, blaming
from sash.ops.pooling import Pool, Unpool
from sash.ops.quantised import require_floats
from sash.ops.viewed import Viewed, as_viewed
from sash.porting import convolution, layouts, pooling
from sash.porting.borders import has_changing_border, with_border_as_pad
from sash.porting.input_pad import folded
from sash.porting.layouts import AxisRoles
from sash.porting.open_sizes import open_axes, with_examples
from sash.porting.recipes import Recipe, Wish, only
from sash.porting.steps import DropAxes, Empty, Pad, Repeat, Step, Subsample
from sash.porting.targets import NAMES
from sash.porting.targets.base import TargetFramework, TargetSteps
from sash.porting.weights import Conversion
from sash.problems import Array

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True, eq=False, repr=False)
class Translation:
    """An operation in a target's words. The fields of the other targets are None."""

    _program: TargetSteps
    _text: str
    source: str | None = field(default=None, kw_only=True)  # Python that defines translated(x, ...)
    module: str | None = field(default=None, kw_only=True)  # Python that defines the nn.Module Translated
    model: ModelProto | None = field(default=None, kw_only=True)  # ONNX
    arguments: dict[str, Any] | None = field(default=None, kw_only=True)  # oneDNN
    scale: Array | None = field(default=None, kw_only=True)  # multiplies oneDNN's result

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<translation of {self._program.op}>"

    def convert_weight(self, weight: ArrayLike) -> Array:
        """The source's weight, as the translation takes it."""
        if self._program.conversion is None:
            raise SashError(f"{self._program.op} has no weight. Only a convolution's translation converts one.")
        with blaming(self._program.op):
            return self._program.conversion(weight)

    def holds_for(self, shape: Sequence[int]) -> bool:
        """Whether the translation says that it holds for an input of this shape, in the source's layout."""
        sizes, order = as_shape(shape), self._program.order
        claims = zip(order, self._program.sizes.values(), strict=True)
        return len(sizes) == len(order) and all(sizes[axis] in allowed for axis, allowed in claims)


def translate(op: Operation, *shapes: Sequence[int | None] | None, to: str) -> Translation:
    """`op` in the words of another framework, for finite float32 inputs. Give one shape an input, as `op` takes them.

    `to` is "torch", "onnx", "tensorflow", "keras", "jax", "paddle", "mxnet" or "onednn". A size of the first input may
    be None, and the translation then holds for every size there. What has no exact translation is refused.
    """
    target, whole = _target(to), _translatable(op)
    if whole.require_honoured:
        with blaming(op):
            whole.require_honoured(pooling.FLOAT32)
    bias, is_apart = shapes[2:3], isinstance(whole.core, Convolve) and not whole.core.takes_bias
    shape, *parameters = with_examples(whole, shapes[:2] if is_apart and len(shapes) == 3 else shapes)
    with blaming(op):
        parameters += [as_shape(own) for own in bias if own is not None and is_apart]  # type: ignore[arg-type]
    left_open = open_axes(shapes[0])
    program = _program(whole, shape, parameters, target, left_open)
    with blaming(op):
        _require_open(program, left_open, target)
        text, fields = target.write(program)
    return Translation(program, text, **fields)


def one_line(op: Operation, shapes: Sequence[Shape], to: str, *, is_last: bool) -> str:
    """The shortest translation for these shapes, as a line to paste into a model. The bias is as `shapes` have it."""
    target, (shape, *parameters) = _target(to), shapes
    line = target.line(_program(_translatable(op), shape, parameters, target, None))
    return line + f"  # with channels {'last' if target.channels_last else 'first'}" * (is_last != target.channels_last)


def _target(name: str) -> TargetFramework:
    if not isinstance(name, str) or name not in NAMES:
        raise SashError(f"to={name!r:.40} is not a target. Pass one of {', '.join(NAMES)}.")
    target: TargetFramework = import_module(f"sash.porting.targets.{name}").TARGET
    return target


def _translatable(op: Operation) -> Viewed:
    if isinstance(op, Unpool):
        raise SashError(f"{op}: unpooling has no translation, as each framework numbers its indices in its own way.")
    if isinstance(op, Correlate):
        raise SashError(f"{op}: other frameworks filter with a convolution of one channel. Translate `conv` instead.")
    require_floats(op)
    if not isinstance(op, Pool | Convolve | Viewed):
        raise SashError(
            f"translate takes an operation, not a {type(op).__name__}. "
            "Make one with a dialect, as in sash.dialects.torch.max_pool2d(3, 2)."
        )
    if (whole := as_viewed(op)).batch_groups > 1:
        raise SashError(f"{op}: no other framework has groups in the batch. Lay its parts side by side as channels.")
    return whole


def _program(
    whole: Viewed, given: Shape, parameters: Sequence[Shape], target: TargetFramework, left_open: list[int] | None
) -> TargetSteps:
    """`left_open` are the axes that may have any size. None asks for the fewest steps, whatever they hold for."""
    is_for_one_size = has_changing_border(whole.core)
    whole = with_border_as_pad(whole, given, parameters[0][2:] if parameters else ())
    core, pad, shape = whole.core, whole.core_pad, whole.core_shape(given)
    if len(given) > len(shape):
        raise SashError(f"{whole}: the input has several batch axes. Merge them into one.")
    whole.output_shape(given, *parameters[:1])
    if isinstance(core, Convolve):  # The weight has passed its checks, and any target can add a bias.
        core = replace(core, agree=accept, takes_bias=True, implied=None).named_as(whole)
    padded = pad.applied_to(shape) if pad else shape
    result = core.output_shape(padded, *parameters)
    roles = _roles(core, padded, parameters)
    own_axes = {axis: whole.own_axis(axis, len(shape), len(given)) for axis in range(len(shape))}
    wish = Wish.NOTHING if left_open is None else Wish.SAME_AT_EVERY_SIZE
    wish = Wish.EVERY_SIZE if any(own_axes[axis] in (left_open or ()) for axis in roles.spatial) else wish
    with blaming(whole):
        if pad:
            pad.require_along(core.place(padded) if isinstance(core, Pool) else roles.spatial, len(shape))
        merged = folded(pad, core, shape) if pad else None
        source, taken = (merged, shape) if merged else (core, padded)
        if isinstance(source, Pool):
            (recipe, free), conversion = _pooling(source, taken, roles, target, wish), None
        else:
            recipe, free, conversion = _convolution(source, [taken, *parameters], roles, target, wish, whole)
        if pad and not merged:
            recipe = _padded_first(recipe, pad, shape, roles, target)
    recipe = Recipe(recipe.steps, only(roles.sizes(shape))) if is_for_one_size else recipe
    names, order = roles.names(), [axis for axis in roles.order(target.channels_last) if own_axes[axis] >= 0]
    claims = _claims(shape, roles, recipe, free, target)
    steps, outputs = _finished(whole, recipe.steps, result, roles)
    # The framework's own call refuses other channels than the weight's.
    checked = [axis for axis in order if axis != roles.channel or conversion is None]
    return TargetSteps(
        whole,
        steps,
        tuple(own_axes[axis] for axis in order),
        {names[axis]: claims[axis] for axis in order},
        tuple(
            names[axis] for axis in checked if _excludes_some(claims[axis], whole, given, own_axes[axis], parameters)
        ),
        {names[axis]: outputs[axis] for axis in order if axis in outputs},
        unbatched=bool(free) and (roles.batch is None or len(given) < len(shape)),
        indices=core.numbering.dtype if isinstance(core, Pool) and core.numbering else None,
        parameters=dict(zip(("weight", "bias"), [conversion.shape, *parameters[1:]], strict=False))
        if conversion
        else {},
        conversion=conversion,
    )


def _roles(op: Pool | Convolve, shape: Shape, parameters: Sequence[Shape]) -> AxisRoles:
    if isinstance(op, Pool):
        return layouts.of_pooling(op, len(shape), sorted(op.place(shape)))
    batched = len(shape) == len(op.weights.read(parameters[0], None).kernel) + 2
    return layouts.with_channels(len(shape), batched=batched, channels_last=op.channels_last)


# Each also gives the batch and the channels, if any size of them will do.


def _pooling(
    op: Pool, shape: Shape, roles: AxisRoles, target: TargetFramework, wish: Wish
) -> tuple[Recipe, list[int | None]]:
    recipe = pooling.recipe_for(op, shape, roles, target, wish)
    is_flexible = pooling.is_usual(roles, op.place(shape)) and not any(isinstance(own, Empty) for own in recipe.steps)
    return recipe, [roles.batch, roles.channel] if is_flexible else []


def _convolution(
    op: Convolve, shapes: Sequence[Shape], roles: AxisRoles, target: TargetFramework, wish: Wish, whole: Viewed
) -> tuple[Recipe, list[int | None], Conversion]:
    shape, weight, *bias = shapes
    problem = op.resolve_shapes(shape, weight, bias[0] if bias else None, pooling.FLOAT32)
    recipe = convolution.recipe_for(op, shape, problem, roles, target, wish)
    # TensorFlow's `output_shape` names the batch.
    free = [roles.batch] if roles.batch is None or _takes(op, (shape[0] + 1, *shape[1:]), [weight]) else []
    if not problem.batch and not target.takes_empty_batch:
        result = target.shape(0, problem.output_shape[1], problem.output_shape[2:])
        recipe, free = Recipe([Empty(result)], only(roles.sizes(shape))), []
    conversion = convolution.conversion_for(op.weights.order_of(weight), problem, target, flips=whole.flips_kernel)
    return recipe, free, conversion


def _padded_first(recipe: Recipe, pad: InputPad, shape: Shape, roles: AxisRoles, target: TargetFramework) -> Recipe:
    """The recipe is for the padded input. With the pad in front, it holds for sizes that are so much shorter."""
    border, pads = pad.border, pad.by_axis(len(shape))
    if not (target.composes and roles.channel is not None and len(roles.spatial) <= 3):
        raise SashError(f"sash cannot say {pad} to {target.name} here. Translate the call for the padded shape.")
    sides = tuple(pads.get(axis, AxisPad())[:2] for axis in roles.spatial)
    shortest = [max(border.least_size(max(pair)), 1) for pair in sides]
    steps: list[Step] = [Pad(sides, border.value, border.mode)]
    is_short = any(size < own for size, own in zip(roles.sizes(shape), shortest, strict=True))
    if border.repeats_cells and (border.mode not in target.pad_modes or is_short):
        axes = zip(target.axes(len(sides)), roles.sizes(shape), sides, strict=True)
        steps, shortest = (
            [Repeat(axis, size, *pair, border) for axis, size, pair in axes if any(pair)],
            [1] * len(sides),
        )
        if not target.reads_sizes:
            return Recipe([*steps, *recipe.steps], only(roles.sizes(shape)))

    def before(own: Sizes, added: int, start: int) -> Sizes:
        remainders = tuple(sorted((rest - added) % own.period for rest in own.remainders))
        moved = Sizes(tuple(size - added for size in own.listed), max(own.start - added, start), own.period, remainders)
        return replace(moved, start=least(moved))

    return Recipe([*steps, *recipe.steps], tuple(map(before, recipe.sizes, map(sum, sides), shortest)))


def _finished(
    whole: Viewed, steps: Sequence[Step], result: Shape, roles: AxisRoles
) -> tuple[list[Step], dict[int, int]]:
    """With what the source does to its core's result, and the size that each axis then has."""
    outputs = dict(enumerate(result))
    if whole.steps:
        outputs = {axis: ceil_div(size, whole.steps[axis]) for axis, size in outputs.items()}
        return [*steps, Subsample(roles.sizes(whole.steps))], outputs
    if whole.drops_pooled_axes:
        return [*steps, DropAxes(len(roles.spatial))], {a: n for a, n in outputs.items() if a not in roles.spatial}
    return [*steps], outputs


def _claims(
    shape: Shape, roles: AxisRoles, recipe: Recipe, free: list[int | None], target: TargetFramework
) -> dict[int, Sizes]:
    sizes = dict(enumerate(only(shape)))
    sizes |= {axis: from_on(min(shape[axis], 1)) for axis in free if axis is not None}
    for axis, allowed in zip(roles.spatial, recipe.sizes, strict=True):
        if share(allowed) == 1 or target.states_remainders:
            sizes[axis] = allowed
    return sizes


def _excludes_some(claim: Sizes, op: Viewed, shape: Shape, axis: int, parameters: Sequence[Shape]) -> bool:
    """Whether the source takes a size for which the translation does not hold."""
    smaller = [(*shape[:axis], size, *shape[axis + 1 :]) for size in {1, claim.start - 1} if 0 < size < claim.start]
    return share(claim) < 1 or any(_takes(op, own, parameters[:1]) for own in smaller)


def _takes(op: Viewed | Convolve, shape: Shape, parameters: Sequence[Shape]) -> bool:
    try:
        op.output_shape(shape, *parameters)
    except SashError:
        return False
    return True


def _require_open(program: TargetSteps, left_open: list[int], target: TargetFramework) -> None:
    for axis, (name, sizes) in zip(program.order, program.sizes.items(), strict=True):
        if axis in left_open and share(sizes) < 1 and not (name == "C" and program.conversion):
            raise SashError(f"no translation to {target.name} holds for every size of axis {axis}. Give that size.")
