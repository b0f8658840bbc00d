"""Convolutions of bytes. The sums are exact, and each dialect says how they are scaled and rounded."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from sash.epilogue import Epilogue
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.jit.binding import lock
from sash.ops.checks import as_array
from sash.ops.convolution import Convolve, Packings
from sash.ops.operation import Operation, Out, blaming
from sash.problems import Array, Convolution, ConvolutionTypes, DType
from sash.programs.arrays import ArrayProgram
from sash.programs.factory import MOST_PROGRAMS
from sash.quantisation import BYTES, INT32, QuantisedCall, may_overflow, require_short_window
from sash.runtime.layout import Layout
from sash.runtime.lazy import cached_property

if TYPE_CHECKING:
    from sash.explaining.explanation import Explanation
    from sash.programs.convolution import ForwardProgram

_FLOAT = np.dtype(np.float32)


class Parameters(NamedTuple):
    """All of a call but its input, as kernels take it."""

    weights: Array  # Their zero point is taken off.
    zero_point: int  # This is the input's.
    destination: DType
    epilogue: Epilogue
    operands: Mapping[str, Array]  # These are the epilogue's. A bias is int32, and the others are float32.


Given = Mapping[str, Array]

# From a convolution, its input's type and the call's other arrays by their names in the dialect.
Reader = Callable[[Convolve, DType, Given], Parameters]


def require_bytes(name: str, dtype: DType, kinds: Sequence[DType] = BYTES) -> None:
    if dtype not in kinds:
        raise SashError(f"{name} is {dtype}, but a convolution of bytes needs it in {' or '.join(map(str, kinds))}.")


def as_vector(name: str, values: Array, channels: int = 1) -> Array:
    """A vector with an entry for each channel, from that or from one number for all."""
    if values.ndim > 1 or values.size not in (1, channels):
        wanted = "one number" + f", or one for each of the {channels} output channels" * (channels > 1)
        raise SashError(f"{name} has the shape {values.shape}. Pass {wanted}.")
    return np.full(channels, values, values.dtype)


class _Bound(NamedTuple):
    key: tuple[Shape, Shape, DType]  # These are the input's shape, strides and type.
    program: "ArrayProgram[ForwardProgram]"
    parameters: list[Array]
    destination: DType


class QuantisedLayer:
    """A convolution of bytes with all but its input. It pickles as the call of `bind` that made it."""

    def __init__(self, op: "TakesBytes", given: Given, *, is_bound: bool) -> None:
        self._op, self._is_bound = op, is_bound
        self._given = {name: np.array(array) for name, array in given.items()} if is_bound else given
        self._read: dict[DType, Parameters] = {}
        self._packings = Packings()
        self._latest: _Bound | None = None  # A layer mostly sees one shape again and again.
        if is_bound:  # What would suit neither type of input is refused now.
            try:
                own = self._parameters(BYTES[0])
            except SashError as error:
                try:
                    own = self._parameters(BYTES[1])
                except SashError:
                    raise error from None
            op.convolve.check_weights(own.weights.shape, None)

    def _parameters(self, source: DType) -> Parameters:
        if source not in self._read:
            with blaming(self._op):
                require_bytes("the input", source)
                self._read[source] = self._op.read(self._op.convolve, source, self._given)
        return self._read[source]

    def _resolved(self, x: ArrayLike) -> QuantisedCall:
        (x,), op = self._op._arrays([x], 1), self._op
        own = self._parameters(x.dtype)
        types = ConvolutionTypes(x.dtype, own.weights.dtype, INT32, own.destination)
        problem, operands = _problem(op.convolve, x.shape, own.weights.shape, types, own.epilogue), own.operands
        if own.epilogue.bias and may_overflow(problem, operands["bias"]):  # It is then added in float32.
            problem = replace(problem, epilogue=own.epilogue._replace(bias=False, shift=True))
            operands = {**operands, "shift": operands["bias"].astype(_FLOAT) * operands.get("scale", _FLOAT.type(1))}
        return QuantisedCall(problem, x, own.zero_point, own.weights, operands)

    def __call__(self, x: ArrayLike, /, *, out: Out = None, accumulate: bool = False) -> Array:
        (x,), op, latest = self._op._arrays([x], 1), self._op.convolve, self._latest
        if latest is None or latest.key != (x.shape, x.strides, x.dtype):
            latest = self._latest = self._bind(x)
        if accumulate and (dtype := latest.destination) in BYTES:
            raise SashError(f"{op}: accumulate=True would wrap around in {dtype}. Add the results in int32.")
        return op._run(latest.program, [x, *latest.parameters], out, accumulate)

    def _bind(self, x: Array) -> _Bound:
        problem, x, zero_point, weights, operands = self._resolved(x)
        program = _forward(self._op.convolve, problem, x.strides, Layout.of(weights), self._is_bound)
        arrays = [weights, *map(operands.__getitem__, problem.epilogue.operands), np.array([zero_point], INT32)]
        if self._is_bound:
            arrays.append(self._packings.of(weights, program))
        return _Bound((x.shape, x.strides, x.dtype), program, arrays, problem.types.destination)

    def __reduce__(self) -> tuple[Callable[[Operation], "QuantisedLayer"], tuple[Operation]]:
        return operator.methodcaller("bind", **self._given), (self._op,)

    def __repr__(self) -> str:
        return f"{self._op}.bind({', '.join(self._given)})"


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _problem(
    op: Convolve, shape: Shape, weight_shape: Shape, types: ConvolutionTypes, epilogue: Epilogue
) -> Convolution:
    problem = replace(op.resolve_shapes(shape, weight_shape, None, _FLOAT), types=types, epilogue=epilogue)
    with blaming(op):
        require_short_window(problem)
    return problem


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _forward(
    op: Convolve, problem: Convolution, strides: Shape, weights: Layout, is_frozen: bool
) -> "ArrayProgram[ForwardProgram]":
    with lock:  # Planners and generators are imported when first needed, and the lock keeps a fork out of that.
        from sash.ops.arranging import ArrangedConvolution
    arranged = ArrangedConvolution(problem, strides, op.weights, weights, channels_last=False, allows_winograd=False)
    return arranged.forward(is_frozen=is_frozen)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TakesBytes(Operation):
    """What the two kinds below share. Their inputs after the first may also be given by name."""

    read: Reader
    names: tuple[str, ...]
    least: int  # So many of the names are required.

    @property
    def convolve(self) -> Convolve:
        """The same windows on floats."""
        raise NotImplementedError

    def resolve_bytes(self, *inputs: ArrayLike | None) -> QuantisedCall | None:
        """None says that the inputs are floats."""
        return QuantisedLayer(self, self._named(inputs[1:], {}), is_bound=False)._resolved(*self._arrays(inputs[:1], 1))

    def _named(self, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Given:
        given, names = dict(zip(self.names, inputs, strict=False)), ", ".join(self.names)
        with blaming(self):
            for name in keywords:
                if name in given or name not in self.names:
                    raise SashError(f"{name} is unknown, or given twice. After the input it takes {names}.")
            if len(inputs) > len(self.names):
                raise SashError(f"there are too many inputs. After the first it takes {names}.")
            arrays = {name: as_array(own, name) for name, own in {**given, **keywords}.items() if own is not None}
            if missing := [name for name in self.names[: self.least] if name not in arrays]:
                raise SashError(f"{missing[0]} is missing. After the input it takes {names}.")
        return arrays


@dataclass(frozen=True, eq=False, repr=False)
class QuantisedConvolve(TakesBytes):
    """A convolution that takes only bytes."""

    windows: Convolve

    @cached_property
    def convolve(self) -> Convolve:
        return self.windows.named_as(self)

    def __call__(
        self, x: ArrayLike, /, *inputs: ArrayLike | None, out: Out = None, accumulate: bool = False, **named: Any
    ) -> Array:
        return QuantisedLayer(self, self._named(inputs, named), is_bound=False)(x, out=out, accumulate=accumulate)

    def bind(self, *inputs: ArrayLike | None, **named: Any) -> QuantisedLayer:
        """A function of the input alone, which keeps a copy of all the rest and packs the weights once."""
        return QuantisedLayer(self, self._named(inputs, named), is_bound=True)

    def resolve(self, *inputs: ArrayLike | None) -> Convolution:
        return cast(QuantisedCall, self.resolve_bytes(*inputs)).problem

    def output_shape(self, x_shape: Sequence[int], weight_shape: Sequence[int]) -> Shape:
        return self.convolve.output_shape(x_shape, weight_shape)

    def checked_shapes(self, given: Sequence[Sequence[int] | None]) -> tuple[Shape, ...]:
        return self.convolve.checked_shapes(given)

    def _explanation(self, shapes: tuple[Shape, ...]) -> "Explanation":
        return replace(self.convolve._explanation(shapes), strategy=None)


@dataclass(frozen=True, eq=False, repr=False)
class ConvolveFloatsOrBytes(TakesBytes, Convolve):
    """With weights of bytes, it also takes the dialect's scales and zero points."""

    @property
    def convolve(self) -> Convolve:
        return self

    def __call__(self, *inputs: Any, out: Out = None, accumulate: bool = False, **named: Any) -> Array:
        if not named and not _has_bytes(inputs[:2]):
            return super().__call__(*inputs, out=out, accumulate=accumulate)
        (x,), given = self._arrays(inputs[:1], 1), self._named(inputs[1:], named)
        if _has_bytes([x, given["weight"]]):
            return QuantisedLayer(self, given, is_bound=False)(x, out=out, accumulate=accumulate)
        return super().__call__(x, *self._of_floats(given), out=out, accumulate=accumulate)

    def bind(self, weight: ArrayLike, bias: ArrayLike | None = None, *inputs: ArrayLike | None, **named: Any) -> Any:
        if not inputs and not named and not _has_bytes([weight]):
            return super().bind(weight, bias)
        given = self._named((weight, bias, *inputs), named)
        if _has_bytes([given["weight"]]):
            return QuantisedLayer(self, given, is_bound=True)
        return super().bind(*self._of_floats(given))

    def _of_floats(self, given: Given) -> tuple[Array, Array | None]:
        if others := [name for name in given if name not in ("weight", "bias")]:
            raise SashError(f"{self}: {others[0]} goes with int8 weights, but these are {given['weight'].dtype}.")
        return given["weight"], given.get("bias")

    def resolve_bytes(self, *inputs: ArrayLike | None) -> QuantisedCall | None:
        return super().resolve_bytes(*inputs) if _has_bytes(inputs[:2]) else None

    def resolve(self, *inputs: ArrayLike | None) -> Convolution:
        return call.problem if (call := self.resolve_bytes(*inputs)) else super().resolve(*inputs)


def require_floats(op: object) -> None:
    """For porting, which knows windows and not roundings."""
    if isinstance(op, QuantisedConvolve):
        raise SashError(f"{op} works on bytes. To port its windows, pass onnx.Conv with the same attributes.")


def _has_bytes(arrays: Sequence[Any]) -> bool:
    """The tensors of other libraries spell their types in their own ways, as in `torch.int8`."""
    dtypes = [getattr(own, "dtype", None) for own in arrays]
    return any(own.char in "bB" if isinstance(own, np.dtype) else str(own).endswith("int8") for own in dtypes)
