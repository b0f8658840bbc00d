"""Convolution and transposed convolution."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from sash.chunked import any_lazy
from sash.errors import SashError
from sash.geometry.axes import Axis, Shape
from sash.jit.binding import lock
from sash.ops import lazy
from sash.ops.checks import as_shape, require_within_limits, supported
from sash.ops.operation import MOST_PLANS, Gradients, Operation, Out, Pullback, blaming
from sash.ops.weights import Bank, WeightLayout
from sash.plans.layout import is_planar, stand_in
from sash.problems import Array, Convolution, DType, is_float

if TYPE_CHECKING:
    from sash.ops.resolved import Forward, Resolved
    from sash.plans.convolution.weights import Weights

# From the input's shape and the kernel: the windows over the image, or the dialect's refusal.
Place = Callable[[Shape, Shape], tuple[Axis, ...]]


def accept(bank: Bank, has_bias: bool) -> None:
    """For dialects whose arguments repeat nothing that the weights say."""


@dataclass(frozen=True, eq=False, repr=False)
class Convolve(Operation):
    """Sums each window's cells, times the weights, over the channels of a group; or the transpose of that."""

    place: Place
    weights: WeightLayout
    transposed: bool = False
    channels_last: bool = False
    rank: int | None = None  # of the kernel; None where the weight decides
    agree: Callable[[Bank, bool], None] = accept  # refuses weights, or a bias, that contradict the arguments

    def __call__(self, *inputs: ArrayLike | None, out: Out = None, accumulate: bool = False) -> Array:
        """Takes the input, the weight and perhaps a bias. The weights are packed anew each time: see `bind`."""
        if any_lazy(inputs):
            return cast(Array, self._lazily(inputs, out, accumulate))
        x, weight, bias = self._operands(inputs)
        resolved = self._resolved(x, weight, bias)
        if out is not None and any(np.may_share_memory(weight, array) for array in _arrays_in(out)):
            weight = weight.copy()  # it may be packed again after a part of the result is written
        return self._run(resolved.bound(resolved.parameters(weight, bias)), x, out, accumulate)

    def _lazily(self, inputs: Sequence[Any], out: Out, accumulate: bool) -> Any:
        from sash.chunked.convolution import Convolving, convolve

        problem, (x, weight, *bias) = self.resolve(*inputs), lazy.operands(self, inputs, out, accumulate)
        job = Convolving(problem, self.channels_last, winograd_setting.allowed)
        return convolve(job, x, weight, bias[0] if bias else None, lambda whole: self.canonical_weight(whole, problem))

    def bind(self, weight: ArrayLike, bias: ArrayLike | None = None) -> "Layer":
        """A function of the input alone, which keeps a copy of the weights and packs it once."""
        lazy.refuse(self, [weight, bias], "bind, which copies the weights,")
        weight, *rest = (np.array(array) for array in self._arrays([weight, bias], 1, 2))
        with blaming(self):
            _floating(weight.dtype, "weight")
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
        x, weight, bias = self._operands(inputs)
        return Pullback(self, self._resolved(x, weight, bias).backward(weight.shape), [x, weight], len(inputs))

    def _operands(self, inputs: Sequence[ArrayLike | None]) -> tuple[Array, Array, Array | None]:
        x, weight, *rest = self._arrays(inputs, 2, 3)
        return x, weight, rest[0] if rest else None

    def _resolved(self, x: Array, weight: Array, bias: Array | None) -> "Resolved":
        described = [None if array is None else (array.shape, array.dtype) for array in (x, weight, bias)]
        return _resolved(self, *described, x.strides, winograd_setting.allowed)

    def _run(self, plan: "Forward", x: Array, out: Out, accumulate: bool) -> Array:
        return plan.values(x) if out is None and not accumulate else self._run_into(plan, [x], out, accumulate)[0]

    def output_shape(
        self, x_shape: Sequence[int], weight_shape: Sequence[int], bias_shape: Sequence[int] | None = None
    ) -> Shape:
        with blaming(self):
            shapes = as_shape(x_shape), as_shape(weight_shape), None if bias_shape is None else as_shape(bias_shape)
        return self._arranged(self.resolve_shapes(*shapes, np.dtype(np.float32)).output_shape, len(x_shape))

    def resolve(self, *inputs: ArrayLike | None) -> Convolution:
        x, weight, bias = self._operands(lazy.outlined(self, inputs))
        dtype = self.common_type(x.dtype, weight.dtype, None if bias is None else bias.dtype)
        return self.resolve_shapes(x.shape, weight.shape, None if bias is None else bias.shape, dtype)

    def common_type(self, x: DType, weight: DType, bias: DType | None) -> DType:
        """The one float type of all inputs, in this machine's byte order."""
        with blaming(self):
            dtype = _floating(x)
            for name, other in (("weight", weight), ("bias", bias)):
                if other is not None and other.name != dtype.name:
                    raise SashError(f"the input is {dtype}, but the {name} is {other}. Pass {name}.astype('{dtype}').")
            return dtype

    def resolve_shapes(
        self, x_shape: Shape, weight_shape: Shape, bias_shape: Shape | None, dtype: DType
    ) -> Convolution:
        self.check_weights(weight_shape, bias_shape)
        with blaming(self):
            windows = self.place(x_shape, self.weights.read(weight_shape, None).kernel)
            batch = x_shape[0] if len(x_shape) == len(windows) + 2 else 1
            given = x_shape[-1 if self.channels_last else -1 - len(windows)]
            bank = self.weights.read(weight_shape, given)
            problem = Convolution(
                batch,
                bank.groups,
                bank.channels,
                bank.filters,
                windows,
                self.transposed,
                bias_shape is not None,
                _floating(dtype),
            )
            if given != (taken := problem.input_shape[1]):
                grouping = f" with {self.weights.grouping(bank)}" if bank.groups > 1 else ""
                raise SashError(
                    f"the input, of shape {x_shape}, has {given} channels, but a weight of shape {weight_shape}"
                    f"{grouping} takes {taken}. Pass an input with {taken}, or a weight for {given}."
                )
            require_within_limits(windows, problem.output_shape)
            return problem

    def check_weights(self, weight_shape: Shape, bias_shape: Shape | None) -> None:
        """Refuse weights that would suit no input."""
        with blaming(self):
            bank = self.weights.read(weight_shape, None)
            self.agree(bank, bias_shape is not None)
            outputs = bank.outputs(self.transposed)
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
        return self.weights.view(weight, problem)

    def _arranged(self, shape: Shape, ndim: int) -> Shape:
        """What `from_canonical` does to a shape."""
        return (shape[0], *shape[2:], shape[1]) if self.channels_last else shape[-ndim:]


class Layer:
    """A convolution with its weights. It pickles as the call of `bind` that made it."""

    def __init__(self, op: Convolve, weight: Array, bias: Array | None = None) -> None:
        self._op, self._weight, self._bias = op, weight, bias
        # By canonical shape: TensorFlow infers the groups from the input.
        self._parameters: dict[Shape, tuple[Weights, Array]] = {}
        self._latest: tuple[object, Forward] | None = None  # a layer mostly sees one shape again and again

    def __call__(self, x: ArrayLike, /, *, out: Out = None, accumulate: bool = False) -> Array:
        op = self._op
        if type(x) is not np.ndarray:
            if any_lazy([x]):
                return op(x, self._weight, self._bias, out=out, accumulate=accumulate)
            (x,) = op._arrays([x], 1)
        latest, key = self._latest, (x.shape, x.strides, x.dtype, winograd_setting.allowed)
        if latest is None or latest[0] != key:
            resolved = op._resolved(x, self._weight, self._bias)
            if resolved.weight_shape not in self._parameters:
                self._parameters[resolved.weight_shape] = resolved.parameters(self._weight, self._bias)
            latest = self._latest = key, resolved.bound(self._parameters[resolved.weight_shape])
        return op._run(latest[1], x, out, accumulate)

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


Described = tuple[Shape, DType]


@functools.lru_cache(maxsize=MOST_PLANS)
def _resolved(
    op: Convolve, x: Described, weight: Described, bias: Described | None, strides: Shape, allows_winograd: bool
) -> "Resolved":
    dtype = op.common_type(x[1], weight[1], bias and bias[1])
    problem = op.resolve_shapes(x[0], weight[0], bias and bias[0], dtype)
    canonical = op.to_canonical(stand_in(x[0], strides), problem)
    planar = is_planar(canonical.shape, canonical.strides, by_default=not op.channels_last)
    with lock:  # as for pooling
        from sash.ops.resolved import Resolved
    return Resolved(op, problem, len(x[0]), planar, allows_winograd)


def _arrays_in(out: Out) -> list[Array]:
    return [array for array in (out if isinstance(out, tuple) else [out]) if isinstance(array, np.ndarray)]


def _floating(dtype: DType, name: str = "input") -> DType:
    if not is_float(dtype) or dtype.itemsize > 8:
        raise SashError(
            f"the {name} is {dtype}, but convolution takes float16, bfloat16, float32 or float64. "
            "Convert every array, as in x.astype('float32')."
        )
    return supported(dtype)
