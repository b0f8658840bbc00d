"""Convolutions of bytes. The sums are exact, and each dialect says how they are scaled and rounded."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sash.epilogue import Epilogue
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.jit.binding import lock
from sash.ops.checks import as_array
from sash.ops.convolution import Convolve, Layer
from sash.ops.operation import Operation, Out, blaming
from sash.problems import Array, Convolution, ConvolutionTypes, DType
from sash.programs.arrays import ArrayProgram
from sash.programs.factory import MOST_PROGRAMS
from sash.quantisation import BYTES, INT32, may_overflow, require_short_window
from sash.runtime.layout import Layout
from sash.runtime.lazy import cached_property

if TYPE_CHECKING:
    from sash.explaining.explanation import Explanation
    from sash.programs.convolution import ForwardProgram, PackedWeights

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
        raise SashError(f"{name} is {dtype}, but takes {' or '.join(map(str, kinds))}. Quantise it first.")


def for_each(name: str, values: Array, channels: int = 1) -> Array:
    """A vector with an entry for each channel, from that or from one number for all."""
    if values.ndim > 1 or values.size not in (1, channels):
        wanted = "one number" + f", or one for each of the {channels} output channels" * (channels > 1)
        raise SashError(f"{name} has the shape {values.shape}. Pass {wanted}.")
    return np.full(channels, values, values.dtype)


class QuantisedLayer:
    """A convolution of bytes with all but its input. It pickles as the call of `bind` that made it."""

    def __init__(self, op: "QuantisedConvolve | ConvolveFloatsOrBytes", given: Given, *, is_frozen: bool) -> None:
        self._op, self._is_frozen = op, is_frozen
        self._given = {name: np.array(array) for name, array in given.items()} if is_frozen else given
        self._read: dict[DType, Parameters] = {}
        self._packed: PackedWeights | None = None

    def __call__(self, x: ArrayLike, /, *, out: Out = None, accumulate: bool = False) -> Array:
        op = self._op
        with blaming(op):
            x = as_array(x)
            require_bytes("the input", x.dtype)
            if x.dtype not in self._read:
                self._read[x.dtype] = op.read(op.convolve, x.dtype, self._given)
            own = self._read[x.dtype]
            if accumulate and own.destination in BYTES:
                raise SashError(f"accumulate=True would wrap around in {own.destination}. Add the results in int32.")
        weights, types = Layout.of(own.weights), ConvolutionTypes(x.dtype, own.weights.dtype, INT32, own.destination)
        problem = _problem(op.convolve, x.shape, weights.shape, types)
        epilogue, operands = _without_overflow(problem, own.epilogue, own.operands)
        program = _forward(op.convolve, problem, epilogue, x.strides, weights, self._is_frozen)
        arrays = [x, own.weights, *map(operands.__getitem__, epilogue.operands), np.array([own.zero_point], INT32)]
        if self._is_frozen:
            arrays.append(self._packed_for(program, own.weights))
        return op.convolve._run(program, arrays, out, accumulate)

    def _packed_for(self, program: "ArrayProgram[ForwardProgram]", weights: Array) -> Array:
        from sash.programs.convolution import PackedWeights  # Making the program has loaded it.

        if program.program.packing is None:  # The output is empty.
            return program.inputs[-1].new()
        self._packed = self._packed or PackedWeights(weights, program.program.inputs[1])
        return self._packed.packed(program.program.packing)

    def __reduce__(self) -> tuple[Callable[[Operation], "QuantisedLayer"], tuple[Operation]]:
        return operator.methodcaller("bind", **self._given), (self._op,)

    def __repr__(self) -> str:
        return f"{self._op}.bind({', '.join(self._given)})"


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _problem(op: Convolve, shape: Shape, weight_shape: Shape, types: ConvolutionTypes) -> Convolution:
    problem = replace(op.resolve_shapes(shape, weight_shape, None, _FLOAT), types=types)
    with blaming(op):
        require_short_window(problem)
    return problem


def _without_overflow(problem: Convolution, epilogue: Epilogue, operands: Given) -> tuple[Epilogue, Given]:
    """A bias that could take a sum out of int32 is added in float32."""
    if not epilogue.bias or not may_overflow(problem, operands["bias"]):
        return epilogue, operands
    shift = operands["bias"].astype(_FLOAT) * operands.get("scale", _FLOAT.type(1))
    return epilogue._replace(bias=False, shift=True), {**operands, "shift": shift}


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _forward(
    op: Convolve, problem: Convolution, epilogue: Epilogue, strides: Shape, weights: Layout, is_frozen: bool
) -> "ArrayProgram[ForwardProgram]":
    with lock:  # Planners and generators are imported when first needed, and the lock keeps a fork out of that.
        from sash.ops.arranging import ArrangedConvolution
    arranged = ArrangedConvolution(
        replace(problem, epilogue=epilogue), strides, op.weights, weights, channels_last=False, allows_winograd=False
    )
    return arranged.forward(is_frozen=is_frozen)


def _named(op: Operation, names: Sequence[str], least: int, inputs: Sequence[Any], keywords: Any) -> Given:
    """Give the arrays after the input by name. The first `least` must be there."""
    given = dict(zip(names, inputs, strict=False))
    with blaming(op):
        if len(inputs) > len(names) or not keywords.keys() <= set(names) - given.keys():
            raise SashError(f"after the input it takes {', '.join(names)}, each at most once.")
        given = {name: as_array(value, name) for name, value in (given | keywords).items() if value is not None}
        if missing := [name for name in names[:least] if name not in given]:
            raise SashError(f"{missing[0]} is missing. After the input it takes {', '.join(names)}.")
    return given


@dataclass(frozen=True, eq=False, repr=False)
class QuantisedConvolve(Operation):
    """A convolution that takes only bytes. Its inputs after the first may also be given by name."""

    windows: Convolve
    read: Reader
    names: tuple[str, ...]
    least: int  # So many of the names are required.

    @cached_property
    def convolve(self) -> Convolve:
        """The same windows on floats. It goes by this operation's name, in messages too."""
        object.__setattr__(convolve := replace(self.windows), "call", self.call)
        return convolve

    def __call__(
        self, x: ArrayLike, /, *inputs: ArrayLike | None, out: Out = None, accumulate: bool = False, **named: Any
    ) -> Array:
        given = _named(self, self.names, self.least, inputs, named)
        return QuantisedLayer(self, given, is_frozen=False)(x, out=out, accumulate=accumulate)

    def bind(self, *inputs: ArrayLike | None, **named: Any) -> QuantisedLayer:
        """A function of the input alone, which keeps a copy of all the rest and packs the weights once."""
        return QuantisedLayer(self, _named(self, self.names, self.least, inputs, named), is_frozen=True)

    def output_shape(self, x_shape: Sequence[int], weight_shape: Sequence[int]) -> Shape:
        return self.convolve.output_shape(x_shape, weight_shape)

    def checked_shapes(self, given: Sequence[Sequence[int] | None]) -> tuple[Shape, ...]:
        return self.convolve.checked_shapes(given)

    def _explanation(self, shapes: tuple[Shape, ...]) -> "Explanation":
        return replace(self.convolve._explanation(shapes), strategy=None)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConvolveFloatsOrBytes(Convolve):
    """With weights of bytes, it takes the dialect's scales and zero points as keywords."""

    read: Reader
    keywords: tuple[str, ...]

    @property
    def convolve(self) -> Convolve:
        return self

    def __call__(self, *inputs: ArrayLike | None, out: Out = None, accumulate: bool = False, **named: Any) -> Array:
        if not named and not (len(inputs) > 1 and _is_bytes(inputs[1])):
            return super().__call__(*inputs, out=out, accumulate=accumulate)
        given = _named(self, ("weight", "bias", *self.keywords), 1, inputs[1:], named)
        return QuantisedLayer(self, given, is_frozen=False)(inputs[0], out=out, accumulate=accumulate)  # type: ignore[arg-type]

    def bind(self, weight: ArrayLike, bias: ArrayLike | None = None, **named: Any) -> Layer | QuantisedLayer:  # type: ignore[override]
        if not named and not _is_bytes(weight):
            return super().bind(weight, bias)
        given = _named(self, ("weight", "bias", *self.keywords), 1, (weight, bias), named)
        return QuantisedLayer(self, given, is_frozen=True)


def _is_bytes(value: Any) -> bool:
    """The tensors of other libraries spell their types in their own ways, as `torch.int8` is."""
    dtype = getattr(value, "dtype", None)
    return dtype.char in "bB" if isinstance(dtype, np.dtype) else str(dtype).endswith("int8")
