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
from sash.porting import convolution, layouts, pooling
from sash.porting.sizes import ANY, NONEMPTY, Recipe, Sizes, only
from sash.porting.steps import Empty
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
    if not isinstance(to, str) or to not in NAMES:
        raise SashError(f"to={to!r:.40} is not a target. Pass one of {', '.join(NAMES)}.")
    if isinstance(op, Unpool):
        raise SashError(f"{op}: unpooling has no translation, as each framework numbers its indices in its own way.")
    if not isinstance(op, Pool | Convolve):
        raise SashError(
            f"translate takes an operation, not a {type(op).__name__}. "
            "Make one with a dialect, as in sash.dialects.torch.max_pool2d(3, 2)."
        )
    target: TargetFramework = import_module(f"sash.porting.targets.{to}").TARGET
    given = op.checked_shapes(shapes)
    result = op.output_shape(*given)
    with blaming(op):
        if isinstance(op, Pool):
            return _pooling(op, given[0], result, target)
        return _convolution(op, given, result, target)


def _pooling(op: Pool, shape: Shape, result: Shape, target: TargetFramework) -> Translation:
    placed = op.place(shape)
    arrangement = layouts.of_pooling(op, len(shape), sorted(placed))
    recipe = pooling.recipe_for(op, shape, arrangement, target)
    flexible = pooling.is_usual(arrangement, placed) and not any(isinstance(step, Empty) for step in recipe.steps)
    free = [arrangement.batch, arrangement.channel] if flexible else []
    program = _program(op, shape, result, arrangement, recipe, free, target)
    indices = op.numbering.dtype if op.numbering else None
    return _written(replace(program, indices=indices), arrangement, target, None)


def _convolution(op: Convolve, shapes: Sequence[Shape], result: Shape, target: TargetFramework) -> Translation:
    shape, weight, *bias = shapes
    problem = op.resolve_shapes(shape, weight, bias[0] if bias else None, pooling.FLOAT32)
    batched = len(shape) == len(problem.windows) + 2
    arrangement = layouts.with_channels(len(shape), batched=batched, channels_last=op.channels_last)
    recipe = convolution.recipe_for(op, shape, problem, arrangement, target)
    free = [arrangement.batch] if not batched or _takes_any_batch(op, shapes) else []
    if not problem.batch and not target.takes_empty_batch:
        recipe, free = Recipe([Empty(problem.output_shape)], only(arrangement.sizes(shape))), []
    program = _program(op, shape, result, arrangement, recipe, free, target)
    parameters = {"weight": convolution.converted_shape(problem, target)} | ({"bias": bias[0]} if bias else {})
    convert = partial(convolution.convert_weight, op, weight, problem, target)
    return _written(replace(program, parameters=parameters), arrangement, target, convert)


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


def _written(
    program: TargetSteps,
    arrangement: layouts.AxisRoles,
    target: TargetFramework,
    convert: Callable[[ArrayLike], Array] | None,
) -> Translation:
    text, fields = target.write(program)
    return Translation(program, arrangement.order(target.channels_last), convert, text, **fields)
