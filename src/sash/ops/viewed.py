"""An operation whose arrays are rearranged around a pooling or a convolution, which is its core."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from sash.chunked import any_lazy
from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, Windows
from sash.geometry.borders import Border, Mode
from sash.geometry.pads import InputPad, Sides
from sash.jit.binding import lock
from sash.ops import lazy, views
from sash.ops.checks import as_array, as_gradient, as_shapes
from sash.ops.convolution import Convolve
from sash.ops.correlation import Correlate
from sash.ops.operation import Call, Gradients, Operation, Out, blaming
from sash.ops.pooling import Pool
from sash.ops.views import View
from sash.problems import Array, Convolution, DType, Pooling
from sash.runtime.lazy import cached_property

if TYPE_CHECKING:
    from sash.explaining.explanation import Explanation


class _Route(NamedTuple):
    """How the arrays of one call reach the core, and how its result comes back."""

    input: list[View]
    weight: list[View]
    output: list[View]
    output_shape: Shape


@dataclass(frozen=True, eq=False, repr=False)
class Viewed(Operation):
    """The fields stand in the order in which they apply."""

    inner: Pool | Convolve
    pad: InputPad | None = None
    input_axes: Shape | None = None  # These are the input's axes in the core's order.
    takes_any_batch: bool = False  # The input may have no batch axis, or several.
    batch_groups: int = 1  # So many parts of the batch become the core's groups of channels.
    flips_kernel: bool = False
    steps: Shape | None = None  # Along each axis of the core's result, one cell in so many is kept.
    drops_pooled_axes: bool = False  # They have one cell each.
    output_axes: Shape | None = None
    require_honoured: Callable[[DType], None] | None = None  # It refuses arguments that a run would have to ignore.

    @cached_property
    def core(self) -> Pool | Convolve:
        """If no dialect's function made it, it goes by this operation's name in messages."""
        return self.inner if self.inner.is_named else self.inner.named_as(self)

    @property
    def core_pad(self) -> InputPad | None:
        """The pad, for an input whose axes are in the core's order."""
        return self.pad.transposed(self.input_axes) if self.pad and self.input_axes else self.pad

    def own_axis(self, axis: int, core_rank: int, rank: int) -> int:
        """Which of the input's axes the core's is. A batch axis that the input lacks is -1."""
        return self.input_axes[axis] if self.input_axes else axis + rank - core_rank

    def __call__(self, *inputs: ArrayLike | None, out: Out = None, accumulate: bool = False) -> Any:
        return self.run_with(self.core, *inputs, out=out, accumulate=accumulate)

    def run_with(self, run: Callable[..., Any], *inputs: Any, out: Out = None, accumulate: bool = False) -> Any:
        """`run` stands for the core."""
        route, arrays = self._routed(inputs)
        if not route.output or any_lazy(arrays):
            options = {} if out is None and not accumulate else {"out": out, "accumulate": accumulate}
            return views.forward(route.output, run(*arrays, **options))
        return self._delivered([views.forward(route.output, run(*arrays))], out, accumulate)[0]

    def bind(self, weight: ArrayLike, bias: ArrayLike | None = None) -> "ViewedLayer":
        """A function of the input alone, which keeps a copy of the weights and packs it once."""
        if not isinstance(self.core, Convolve):
            raise SashError(f"{self} has no weights to bind.")
        lazy.refuse(self, [weight, bias], "bind, which copies the weights,")
        return ViewedLayer(self, *(np.array(array) for array in self._arrays([weight, bias], 1, 2)))

    def vjp(self, *inputs: ArrayLike | None) -> tuple[Array, Callable[..., Gradients]]:
        """The result, and a function from its gradient to the inputs'."""
        lazy.refuse(self, inputs, "a gradient")
        route, arrays = self._routed(inputs)
        result, of_core = self.core.vjp(*arrays)

        def pullback(grad: ArrayLike, /, *, out: Out = None, accumulate: bool = False) -> Gradients:
            return self._gradients(route, of_core, grad, result.dtype, len(inputs), out, accumulate)

        return views.forward(route.output, result), pullback

    def backward(
        self, grad: ArrayLike, /, *inputs: ArrayLike | None, out: Out = None, accumulate: bool = False
    ) -> Gradients:
        """The gradient of each input."""
        lazy.refuse(self, [grad, *inputs], "a gradient")
        route, arrays = self._routed(inputs)

        def of_core(inner: Array) -> Gradients:
            return self.core.backward(inner, *arrays)

        return self._gradients(route, of_core, grad, arrays[0].dtype, len(inputs), out, accumulate)

    def _gradients(
        self,
        route: _Route,
        of_core: Callable[[Array], Gradients],
        grad: ArrayLike,
        dtype: DType,
        count: int,
        out: Out,
        accumulate: bool,
    ) -> Gradients:
        with blaming(self):
            grad = as_gradient(grad, route.output_shape, dtype)
        inner = cast(tuple[Array, ...], of_core(views.back(route.output, grad)))
        gradients = [*map(views.back, (route.input, route.weight, []), inner)]
        if isinstance(out, tuple) and len(out) == count > len(gradients) and out[-1] is None:
            out = out[:-1]
        return *self._delivered(gradients, out, accumulate), *[None] * (count - len(gradients))

    def resolve(self, *inputs: ArrayLike | None) -> Pooling | Convolution:
        """The core's problem."""
        return self.core.resolve(*self._routed(inputs)[1])

    def _routed(self, inputs: Sequence[Any]) -> tuple[_Route, list[Any]]:
        outlines = self._arrays(lazy.outlined(self, inputs), *((2, 3) if isinstance(self.core, Convolve) else (1,)))
        x, *parameters = (given if any_lazy([given]) else own for given, own in zip(inputs, outlines, strict=False))
        if self.require_honoured:
            with blaming(self):
                self.require_honoured(x.dtype)
        route = self._route(tuple(own.shape for own in outlines))
        weight = [views.forward(route.weight, own) for own in parameters[:1]]
        return route, [views.forward(route.input, x), *weight, *parameters[1:]]

    def _route(self, shapes: tuple[Shape, ...]) -> _Route:
        shape, *parameters = shapes
        with blaming(self):
            padded = self.pad.applied_to(shape) if self.pad else shape
            inward = self._inward(padded)
        inner = views.shape_after(inward, padded)
        result = self.core.output_shape(inner, *parameters)
        outward = self._outward(shape, inner, result)
        inward[:0] = views.padding(shape, self.pad) if self.pad else []
        weight = self._of_weight(parameters[0]) if parameters else []
        return _Route(inward, weight, outward, views.shape_after(outward, result))

    def _inward(self, shape: Shape) -> list[View]:
        """What happens to the input after the pad."""
        found = []
        if self.input_axes:
            if len(shape) != len(self.input_axes):
                raise SashError(f"the input has shape {shape}, but takes {len(self.input_axes)} axes. Reshape it.")
            found.append(views.transposing(self.input_axes))
            shape = views.shape_after(found, shape)
        if (batch := self._batch_of(shape)) is not None:
            found.append(views.reshaping(shape, (prod(batch), *shape[len(batch) :])))
        if (groups := self.batch_groups) > 1:
            size, channels, *sizes = shape
            if size % groups:
                raise SashError(f"batch_group_count={groups} does not divide the batch of {size}. Pass a divisor.")
            found += [
                views.reshaping(shape, (groups, size // groups, channels, *sizes)),
                views.transposing((1, 0, *range(2, len(shape) + 1))),
                views.reshaping((size // groups, groups, *shape[1:]), (size // groups, groups * channels, *sizes)),
            ]
        return found

    def _batch_of(self, shape: Shape) -> Shape | None:
        """The batch axes, if they must be made into one."""
        if not self.takes_any_batch or not isinstance(self.core, Convolve) or not self.core.rank:
            return None
        count = len(shape) - self.core.rank - 1
        return shape[:count] if count == 0 or count > 1 else None

    def _of_weight(self, shape: Shape) -> list[View]:
        if not self.flips_kernel or not isinstance(self.core, Convolve):
            return []
        return [views.flipping(self.core.weights.kernel_axes(shape), len(shape))]

    def _outward(self, shape: Shape, inner: Shape, result: Shape) -> list[View]:
        """From the shapes of the input, of the core's input and of the core's result."""
        found = [views.stepping(result, self.steps)] if self.steps else []
        result = views.shape_after(found, result)
        if self.drops_pooled_axes and isinstance(self.core, Pool):
            pooled = self.core.place(inner)
            found.append(views.reshaping(result, tuple(n for axis, n in enumerate(result) if axis not in pooled)))
        if (batch := self._batch_of(shape)) is not None:
            found.append(views.reshaping(result, (*batch, *result[1:])))
        return found + ([views.transposing(self.output_axes)] if self.output_axes else [])

    def core_shape(self, shape: Shape) -> Shape:
        """What an input would be for the core, without the pad."""
        with blaming(self):
            return views.shape_after(self._inward(shape), shape)

    def checked_shapes(self, given: Sequence[Sequence[int] | None]) -> tuple[Shape, ...]:
        with blaming(self):
            (shape,) = as_shapes(given[:1], (1,), "the input's shape, and those of any weights")
        return shape, *self.core.checked_shapes([self.core_shape(shape), *given[1:]])[1:]

    def output_shape(self, *shapes: Sequence[int] | None) -> Shape:
        return self._route(self.checked_shapes(shapes)).output_shape

    def _explanation(self, shapes: tuple[Shape, ...]) -> "Explanation":
        with lock:
            from sash.explaining.explanation import after_pad
        shape, output_shape = shapes[0], self._route(shapes).output_shape
        inner = self.core_shape(self.pad.applied_to(shape) if self.pad else shape)
        found = self.core._explanation((inner, *shapes[1:]))
        axes = tuple(replace(own, axis=self.own_axis(own.axis, len(inner), len(shape))) for own in found.axes)
        remarks = [", with the kernel flipped"] * self.flips_kernel
        remarks += [f", of which one cell in {self.steps} is kept"] * bool(self.steps)
        found = replace(found, computes="".join([found.computes, *remarks]), output_shape=output_shape)
        found = replace(found, axes=axes, call=str(self), input_shapes=shapes)
        return after_pad(found, self.pad) if self.pad else found


class ViewedLayer:
    """A convolution with its weights. It pickles as the call of `bind` that made it."""

    def __init__(self, op: Viewed, weight: Array, bias: Array | None = None) -> None:
        assert isinstance(op.core, Convolve)
        self._op, self._weight, self._bias = op, weight, bias
        op.core.check_weights(weight.shape, None if bias is None else bias.shape)
        self._layer = op.core.bind(views.forward(op._of_weight(weight.shape), weight), bias)

    def __call__(self, x: ArrayLike, /, *, out: Out = None, accumulate: bool = False) -> Any:
        def run(inner: Any, *_: Array, **options: Any) -> Array:
            return self._layer(inner, **options)

        x = x if any_lazy([x]) else as_array(x)
        return self._op.run_with(run, x, self._weight, self._bias, out=out, accumulate=accumulate)

    def __reduce__(self) -> tuple[Callable[[Viewed], "ViewedLayer"], tuple[Viewed]]:
        return operator.methodcaller("bind", self._weight, self._bias), (self._op,)

    def __repr__(self) -> str:
        return f"{self._op}.bind(weight of {self._weight.shape}{'' if self._bias is None else ', bias'})"


def as_viewed(op: Operation) -> Viewed:
    """So that all operations can be taken apart alike. An unpooling is a core that takes no views."""
    return op if isinstance(op, Viewed) else Viewed(cast(Pool, op)).named_as(op)


def padded_first(op: Operation, pad: InputPad) -> Viewed:
    """An operation that pads its input, and then does what `op` does."""
    if isinstance(op, Correlate):
        raise SashError(f"{op} takes no pad before it. Pass padding= and border=, or give the call the padded shape.")
    whole = as_viewed(op)
    if not isinstance(whole.core, Pool | Convolve) or (isinstance(whole.core, Pool) and whole.core.numbering):
        raise SashError(f"{op} has indices, which a pad before it would shift. Give the call the padded shape.")
    if whole.pad:
        raise SashError(f"{op} pads its input itself, and sash reads one pad. Give the call the padded shape.")
    made, border = replace(whole, inner=whole.core, pad=pad), pad.border
    arguments = {"op": op, "sides": pad.sides, "mode": border.mode, "value": border.value, "axes": pad.axes}
    call = Call(unpickle_padded, (*arguments.items(), ("repeats_once", pad.repeats_once)), f"{op} after {pad}")
    object.__setattr__(made, "call", call)
    return made


def unpickle_padded(op: Operation, sides: Sides, mode: Mode, value: float, axes: Any, repeats_once: bool) -> Viewed:
    """Pickles name this function and its arguments, so they must stay."""
    return padded_first(op, InputPad(sides, Border(mode, value), axes, repeats_once))


def cropped_after(op: Operation, sides: Sides) -> Viewed:
    """An operation that does what `op` does, less so many cells at the ends of each sliding axis of the result.

    Pickles name this function and its arguments, so they must stay.
    """
    whole = as_viewed(op)
    core = whole.core
    if not isinstance(core, Pool | Convolve) or (isinstance(core, Pool) and core.numbering) or whole.steps:
        raise SashError(f"{op} takes no crop into its windows. Crop its result.")

    def cropped(axis: Windows, pair: tuple[int, int]) -> Any:
        left, right = pair
        if not any(pair):
            return axis
        is_transposed = isinstance(core, Convolve) and core.transposed
        if not isinstance(axis, Axis) or left + right >= (axis.size if is_transposed else axis.outputs):
            raise SashError(f"a crop by {pair} leaves no evenly spaced windows. Crop the result.")
        if is_transposed:
            return replace(axis, size=axis.size - left - right, left=axis.left + left, right=axis.right + right)
        return axis.section(range(left, axis.outputs - right), range(axis.size))

    def place(*sizes: Shape) -> Any:
        placed = core.place(*sizes)
        if isinstance(placed, tuple):
            return tuple(map(cropped, placed, sides))
        return {axis: cropped(placed[axis], pair) for axis, pair in zip(sorted(placed), sides, strict=True)}

    made = replace(whole, inner=replace(cast(Any, core), place=place))
    object.__setattr__(made, "call", Call(cropped_after, (("op", op), ("sides", sides)), f"{op}, cropped by {sides}"))
    return made
