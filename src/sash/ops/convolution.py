"""Convolution and transposed convolution."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from sash.chunked import any_lazy
from sash.epilogue import PLAIN, Epilogue
from sash.errors import SashError
from sash.geometry.axes import Axis, Shape
from sash.jit.binding import lock
from sash.ops import lazy
from sash.ops.checks import (
    as_shape,
    as_shapes,
    require_differentiable,
    require_within_limits,
    supported,
    with_borders_in,
)
from sash.ops.operation import Gradients, Operation, Out, Pullback, blaming
from sash.ops.weights import WeightFormat, WeightSizes
from sash.problems import Array, Convolution, ConvolutionTypes, DType, is_float
from sash.programs.arrays import ArrayProgram
from sash.programs.factory import MOST_PROGRAMS
from sash.runtime.layout import Layout
from sash.runtime.program import Program

if TYPE_CHECKING:
    from sash.explaining.explanation import Explanation
    from sash.ops.arranging import ArrangedConvolution
    from sash.programs.convolution import ForwardProgram, PackedWeights

_WITH_BIAS = Epilogue(bias=True)

# From the input's shape and the kernel: the windows over the image, or the dialect's refusal.
Place = Callable[[Shape, Shape], tuple[Axis, ...]]


def accept(weight_sizes: WeightSizes, has_bias: bool) -> None:
    """For dialects whose arguments repeat nothing that the weights say."""


@dataclass(frozen=True, eq=False, repr=False)
class Convolve(Operation):
    """Sums each window's cells, times the weights, over the channels of a group; or the transpose of that."""

    place: Place
    weights: WeightFormat
    transposed: bool = False
    channels_last: bool = False
    rank: int | None = None  # of the kernel; None where the weight decides
    agree: Callable[[WeightSizes, bool], None] = accept  # refuses weights, or a bias, that contradict the arguments
    takes_int64: bool = False
    takes_bias: bool = True  # Else the framework adds one in a step of its own.
    # A layer's arguments give the shapes of its weight and bias, for so many input channels.
    implied: Callable[[int], tuple[Shape, ...]] | None = None

    def __call__(self, *inputs: ArrayLike | None, out: Out = None, accumulate: bool = False) -> Array:
        """Takes the input, the weight and perhaps a bias. The weights are packed anew each time: see `bind`."""
        if any_lazy(inputs):
            return cast(Array, self._lazily(inputs, out, accumulate))
        arrays = self._operands(inputs)
        return self._run(_forward(self, *_described(*arrays), False), arrays, out, accumulate)

    def _lazily(self, inputs: Sequence[Any], out: Out, accumulate: bool) -> Any:
        from sash.chunked.convolution import Convolving, convolve

        problem, (x, weight, *bias) = self.resolve(*inputs), lazy.operands(self, inputs, out, accumulate)
        job = Convolving(problem, self.channels_last, winograd_setting.allowed)
        canonical = functools.partial(self.canonical_weight, problem=problem)
        return lazy.result(convolve(job, x, weight, bias[0] if bias else None, canonical))

    def bind(self, weight: ArrayLike, bias: ArrayLike | None = None) -> "Layer":
        """A function of the input alone, which keeps a copy of the weights and packs it once."""
        lazy.refuse(self, [weight, bias], "bind, which copies the weights,")
        weight, *rest = (np.array(array) for array in self._arrays([weight, bias], 1, 2))
        with blaming(self):
            self._checked_type(weight.dtype, "weight")
        self.common_type(weight.dtype, weight.dtype, rest[0].dtype if rest else None)
        self.check_weights(weight.shape, rest[0].shape if rest else None)
        return Layer(self, weight, *rest)

    def vjp(self, *inputs: ArrayLike | None) -> tuple[Array, Pullback]:
        """The result, and a function from its gradient to the inputs'. It keeps the input and the weight."""
        pullback = self._pullback(inputs)
        return self(*inputs), pullback

    def backward(
        self, grad: ArrayLike, /, *inputs: ArrayLike | None, out: Out = None, accumulate: bool = False
    ) -> Gradients:
        """The gradients of the input, the weight and the bias, if there is one."""
        lazy.refuse(self, [grad], "a gradient")
        return self._pullback(inputs)(grad, out=out, accumulate=accumulate)

    def _pullback(self, inputs: Sequence[ArrayLike | None]) -> Pullback:
        lazy.refuse(self, inputs, "a gradient")
        arrays = self._operands(inputs)
        with blaming(self):
            require_differentiable(arrays[0].dtype)
        return Pullback(self, _backward(self, *_described(*arrays)), arrays[:2], len(inputs))

    def _operands(self, inputs: Sequence[ArrayLike | None]) -> list[Array]:
        """The input, the weight, and the bias if there is one."""
        x, *parameters = self._arrays(inputs, 2, 3)
        return [x, *_readable(*parameters)]

    def _run(self, program: ArrayProgram[Any], arrays: Sequence[Array], out: Out, accumulate: bool) -> Array:
        if out is None and not accumulate:
            return program.result(*arrays)
        return self._run_into(program, arrays, out, accumulate)[0]

    def checked_shapes(self, given: Sequence[Sequence[int] | None]) -> tuple[Shape, ...]:
        given = given[:2] if len(given) == 3 and given[2] is None else given
        with blaming(self):
            counts = (1, 2, 3) if self.implied else (2, 3)
            shapes = as_shapes(given, counts, "the shapes of the input, the weight and perhaps the bias")
            if self.implied and self.rank and len(shapes) < 3:
                if len(shapes[0]) != self.rank + 2:
                    self.place(shapes[0], (1,) * self.rank)  # It refuses in the dialect's words.
                return shapes + self.implied(shapes[0][-1 if self.channels_last else 1])[len(shapes) - 1 :]
            return shapes

    def bias_shape(self, weight_shape: Shape) -> Shape:
        with blaming(self):
            return (self.weights.read(weight_shape, None).outputs(self.transposed),)

    def shapes_of(self, weight_sizes: WeightSizes, *, has_bias: bool) -> tuple[Shape, ...]:
        """Those of the weight, and perhaps of the bias."""
        return (self.weights.shape_of(weight_sizes), (weight_sizes.outputs(self.transposed),))[: 1 + has_bias]

    def _explanation(self, shapes: tuple[Shape, ...]) -> "Explanation":
        with lock:
            from sash.explaining.explanation import of_convolution
            from sash.explaining.strategy import strategy
        problem = self.resolve_shapes(shapes[0], shapes[1], shapes[2] if shapes[2:] else None, np.dtype(np.float32))
        first_axis = len(shapes[0]) - len(problem.windows) - self.channels_last
        chosen = strategy(problem, channels_last=self.channels_last, allows_winograd=winograd_setting.allowed)
        return replace(
            of_convolution(str(self), problem, shapes, self.output_shape(*shapes), first_axis), strategy=chosen
        )

    def output_shape(
        self, x_shape: Sequence[int], weight_shape: Sequence[int], bias_shape: Sequence[int] | None = None
    ) -> Shape:
        with blaming(self):
            shapes = as_shape(x_shape), as_shape(weight_shape), None if bias_shape is None else as_shape(bias_shape)
        if self.implied and bias_shape is None:
            shapes = *shapes[:2], [*self.checked_shapes(shapes), None][2]
        return self._arranged(self.resolve_shapes(*shapes, np.dtype(np.float32)).output_shape, len(x_shape))

    def resolve(self, *inputs: ArrayLike | None) -> Convolution:
        x, weight, bias = [*self._arrays(lazy.outlined(self, inputs), 2, 3), None][:3]
        assert x is not None and weight is not None
        dtype = self.common_type(x.dtype, weight.dtype, None if bias is None else bias.dtype)
        return self.resolve_shapes(x.shape, weight.shape, None if bias is None else bias.shape, dtype)

    def common_type(self, x: DType, weight: DType, bias: DType | None) -> DType:
        """The one type of all inputs, in this machine's byte order."""
        with blaming(self):
            dtype = self._checked_type(x)
            for name, other in (("weight", weight), ("bias", bias)):
                if other is not None and other is not dtype and other.name != dtype.name:
                    raise SashError(f"the input is {dtype}, but the {name} is {other}. Pass {name}.astype('{dtype}').")
            return dtype

    def _checked_type(self, dtype: DType, name: str = "input") -> DType:
        if (not is_float(dtype) or dtype.itemsize > 8) and not (self.takes_int64 and dtype.name == "int64"):
            raise SashError(
                f"the {name} is {dtype}, but convolution takes {'int64, ' * self.takes_int64}float16, bfloat16, "
                "float32 or float64. Convert every array, as in x.astype('float32')."
            )
        return supported(dtype)

    def resolve_shapes(
        self, x_shape: Shape, weight_shape: Shape, bias_shape: Shape | None, dtype: DType
    ) -> Convolution:
        self.check_weights(weight_shape, bias_shape)
        with blaming(self):
            windows = self.place(x_shape, self.weights.read(weight_shape, None).kernel)
            batch = x_shape[0] if len(x_shape) == len(windows) + 2 else 1
            given = x_shape[-1 if self.channels_last else -1 - len(windows)]
            weight_sizes, dtype = self.weights.read(weight_shape, given), self._checked_type(dtype)
            problem = Convolution(
                batch,
                weight_sizes.groups,
                weight_sizes.channels,
                weight_sizes.filters,
                with_borders_in(dtype, windows),
                self.transposed,
                ConvolutionTypes.uniform(dtype),
                PLAIN if bias_shape is None else _WITH_BIAS,
            )
            if given != (taken := problem.input_shape[1]):
                grouping = f" with {self.weights.grouping(weight_sizes)}" if weight_sizes.groups > 1 else ""
                raise SashError(
                    f"the input, of shape {x_shape}, has {given} channels, but a weight of shape {weight_shape}"
                    f"{grouping} takes {taken}. Pass an input with {taken}, or a weight for {given}."
                )
            require_within_limits(windows, problem.output_shape)
            return problem

    def check_weights(self, weight_shape: Shape, bias_shape: Shape | None) -> None:
        """Refuse weights that would suit no input."""
        with blaming(self):
            weight_sizes = self.weights.read(weight_shape, None)
            if bias_shape is not None and not self.takes_bias:
                raise SashError("the framework's convolutions take no bias. Add it to the result, or use sash.conv.")
            self.agree(weight_sizes, bias_shape is not None)
            outputs = weight_sizes.outputs(self.transposed)
            if bias_shape not in (None, (outputs,)):
                raise SashError(
                    f"the bias has shape {bias_shape}, but a weight of shape {weight_shape} gives {outputs} channels. "
                    f"Pass a bias of shape {(outputs,)}."
                )

    def to_canonical(self, array: Array, problem: Convolution) -> Array:
        """A view of an input, output or gradient as (batch, channels, *spatial)."""
        if self.channels_last:
            return array.transpose(0, -1, *range(1, array.ndim - 1))
        return array[np.newaxis] if array.ndim - 1 == len(problem.windows) else array

    def from_canonical(self, array: Array, ndim: int) -> Array:
        """The view that undoes `to_canonical` for an input of `ndim` axes."""
        if self.channels_last:
            return array.transpose(0, *range(2, ndim), 1)
        return array if array.ndim == ndim else array[0]

    def canonical_weight(self, weight: Array, problem: Convolution) -> Array:
        """A view as (groups, filters, channels, *kernel), writable if the weight is."""
        return self.weights.view(weight, problem.weight_shape)

    def _arranged(self, shape: Shape, ndim: int) -> Shape:
        """What `from_canonical` does to a shape."""
        return (shape[0], *shape[2:], shape[1]) if self.channels_last else shape[-ndim:]


class _Bound(NamedTuple):
    key: object
    program: "ArrayProgram[ForwardProgram]"
    parameters: list[Array]  # These are the program's inputs after the first.


class Packings:
    """A layer's weights, packed once in each way that its programs read them."""

    def __init__(self) -> None:
        self._packed: dict[Shape, PackedWeights] = {}  # TensorFlow infers the groups from the input, hence the shape.

    def of(self, weights: Array, program: "ArrayProgram[ForwardProgram]") -> Array:
        packing, layout = program.program.packing, program.program.inputs[1]
        if packing is None:  # The output is empty.
            return program.inputs[-1].new()
        if layout.shape not in self._packed:
            from sash.programs.convolution import PackedWeights  # Making the program has loaded it.

            self._packed[layout.shape] = PackedWeights(weights, layout)
        return self._packed[layout.shape].packed(packing)


class Layer:
    """A convolution with its weights. It pickles as the call of `bind` that made it."""

    def __init__(self, op: Convolve, weight: Array, bias: Array | None = None) -> None:
        self._op, self._weight, self._bias = op, weight, bias
        self._parameters = _readable(weight, bias)
        self._packings = Packings()
        self._latest: _Bound | None = None  # A layer mostly sees one shape again and again.

    def __call__(self, x: ArrayLike, /, *, out: Out = None, accumulate: bool = False) -> Array:
        op = self._op
        if type(x) is not np.ndarray:
            if any_lazy([x]):
                return op(x, self._weight, self._bias, out=out, accumulate=accumulate)
            (x,) = op._arrays([x], 1)
        latest, key = self._latest, (x.shape, x.strides, x.dtype, winograd_setting.allowed and not accumulate)
        if latest is None or latest.key != key:
            latest = self._latest = self._bind(x, key)
        return op._run(latest.program, [x, *latest.parameters], out, accumulate)

    def _bind(self, x: Array, key: tuple[Shape, Shape, DType, bool]) -> "_Bound":
        """Accumulating rules Winograd out, and so does the key then: the plain program must have the same packing."""
        program = _forward(self._op, *_described(x, *self._parameters)[:-1], key[-1], True)
        return _Bound(key, program, [*self._parameters, self._packings.of(self._parameters[0], program)])

    def __reduce__(self) -> tuple[Callable[[Convolve], "Layer"], tuple[Convolve]]:
        return operator.methodcaller("bind", self._weight, self._bias), (self._op,)

    def __repr__(self) -> str:
        return f"{self._op}.bind(weight of {self._weight.shape}{'' if self._bias is None else ', bias'})"


@dataclass(slots=True)
class Setting:
    allowed: bool


winograd_setting = Setting(allowed=True)


def set_winograd(allowed: bool) -> None:
    """Whether convolutions with three taps at stride 1 may use Winograd's method, which is faster but rounds more."""
    if not isinstance(allowed, int | np.bool_) or allowed not in (0, 1):
        raise SashError(f"set_winograd({allowed!r}): pass True or False.")
    winograd_setting.allowed = bool(allowed)


Described = tuple[Shape, Shape, DType]  # These are an array's shape, strides and type.


def _readable(weight: Array, bias: Array | None = None) -> list[Array]:
    """The arrays themselves if a kernel can read them, and else copies. A weight may have any strides."""
    arrays = [weight] if bias is None else [weight, bias if bias.flags.c_contiguous else bias.copy()]
    return [own if own.dtype.isnative and own.flags.aligned else own.astype(own.dtype.name) for own in arrays]


def _described(
    x: Array, weight: Array, bias: Array | None = None
) -> tuple[Described, Described, Described | None, bool]:
    """All that a call's program depends on, beside the operation."""
    own = None if bias is None else (bias.shape, (), bias.dtype)
    return (x.shape, x.strides, x.dtype), (weight.shape, weight.strides, weight.dtype), own, winograd_setting.allowed


def _arranged(
    op: Convolve, x: Described, weight: Described, bias: Described | None, allows_winograd: bool
) -> "ArrangedConvolution":
    dtype = op.common_type(x[2], weight[2], bias and bias[2])
    problem = op.resolve_shapes(x[0], weight[0], bias and bias[0], dtype)
    with lock:  # Planners and generators are imported when first needed, and the lock keeps a fork out of that.
        from sash.ops.arranging import ArrangedConvolution
    weights = Layout(weight[0], dtype, tuple([stride // dtype.itemsize for stride in weight[1]]))
    return ArrangedConvolution(
        problem, x[1], op.weights, weights, channels_last=op.channels_last, allows_winograd=allows_winograd
    )


# These two remember which program a call's arguments resolve to.


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _forward(
    op: Convolve, x: Described, weight: Described, bias: Described | None, allows_winograd: bool, is_frozen: bool
) -> "ArrayProgram[ForwardProgram]":
    return _arranged(op, x, weight, bias, allows_winograd).forward(is_frozen=is_frozen)


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _backward(
    op: Convolve, x: Described, weight: Described, bias: Described | None, allows_winograd: bool
) -> ArrayProgram[Program]:
    return _arranged(op, x, weight, bias, allows_winograd).backward()
