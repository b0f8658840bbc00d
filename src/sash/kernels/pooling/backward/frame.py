"""Pooling read backwards: each input cell sums what the windows that cover it hand down."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.types import Type
from sash.jit.values import Index, Value, as_value, constant, divide_up, minimum, select
from sash.kernels.pooling.axes import MOST_UNROLLED, Adaptive, Slide, Tap, Taps
from sash.kernels.pooling.frame import Frame, Source
from sash.kernels.pooling.reducers import Reducer, State
from sash.kernels.schedule import Arguments


@dataclass(frozen=True)
class Cover:
    """An axis whose cells are the forward pass's outputs, and whose outputs are its cells."""

    forward: Slide | Adaptive

    index_step = 0

    @property
    def size(self) -> Index:
        return self.forward.outputs

    @property
    def outputs(self) -> Index:
        return self.forward.size

    def start(self, cell: Index) -> Index:
        """The first window that ends after the cell."""
        axis = self.forward
        if isinstance(axis, Adaptive):
            return cell * axis.outputs // axis.size
        return divide_up(cell + 1 - axis.stop(0), axis.stride)

    def stop(self, cell: Index) -> Index:
        """The first window that starts after the cell."""
        axis = self.forward
        if isinstance(axis, Adaptive):
            return ((cell + 1) * axis.outputs + axis.size - 1) // axis.size
        return minimum((cell + axis.left) // axis.stride + 1, axis.outputs)

    def count(self, cell: Index) -> Index:
        """The factor of the divisor that all windows share. Where they differ, each tap carries its own."""
        return self.forward.kernel if self.forward.uniform else 1

    def taps(self, cell: Index, pitch: Index) -> Taps:
        axis, first, stop, step = self.forward, self.start(cell), self.stop(cell), 1
        if isinstance(axis, Slide) and axis.dilation > 1:
            # Window o has a tap here if o * stride = cell + left, modulo the dilation.
            assert isinstance(axis.stride, int)
            common = gcd(axis.stride, axis.dilation)
            step, position = axis.dilation // common, cell + axis.left
            wanted = position // common % step * pow(axis.stride // common, -1, step)
            first += (wanted + step - first % step) % step
            stop = select(position % common > 0, 0, stop)

        def tap(number: Index) -> Tap:
            window = first + number * step
            key = (cell - axis.start(window)) // axis.dilation * axis.key_step
            return Tap(window * pitch, key, divisor=1 if axis.uniform else axis.count(window))

        taps = Taps(divide_up(stop - first, step), tap)
        if isinstance(axis, Adaptive) or not all(isinstance(size, int) for size in (axis.kernel, axis.stride)):
            return taps
        assert isinstance(axis.kernel, int)
        if axis.stride != 1 or axis.kernel > MOST_UNROLLED:
            return taps
        last, reach = cell + axis.left, (axis.kernel - 1) * axis.dilation
        regular = (last >= reach) & (last < axis.outputs)
        if not axis.uniform:
            regular = regular & (cell >= reach) & (cell + reach < axis.size)
        divisor = 1 if axis.uniform else axis.kernel
        listed = [
            Tap((last - number * axis.dilation) * pitch, number * axis.key_step, divisor=divisor)
            for number in range(axis.kernel)
        ]
        return taps._replace(regular=regular, unrolled=tuple(listed))


@dataclass(frozen=True)
class Shares(Reducer):
    """Sums gradients, and divides by what all the windows have in common."""

    counted: bool
    divisor: float
    winner: Type | None  # of a maximum: the type of the taps that the forward pass saved

    @property
    def count_type(self) -> Type | None:
        return self.working if self.counted else None

    def empty(self, code: Builder, lanes: int, key: Index | None = None) -> State:
        return (constant(code, self.working.by(lanes), 0),)

    def lift(self, cells: Value, key: Index) -> State:
        return (cells,)

    def combine(self, first: State, second: State, *, in_order: bool = False) -> State:
        return (first[0] + second[0],)

    def divided(self, gradient: Value, divisor: Index) -> Value:
        if not self.counted or (isinstance(divisor, int) and divisor == 1):
            return gradient
        lanes = divisor.lanes if isinstance(divisor, Value) else 0
        return gradient * (1.0 / as_value(gradient.code, divisor, self.working.by(lanes)))

    def finish(self, state: State, count: Index, origin: Index) -> tuple[Value, ...]:
        total = self.divided(state[0], count)
        return (convert(total if self.divisor == 1 else total * (1 / self.divisor), self.result),)


class GradientSource(Source):
    """The arrays are the output's gradient, the input's gradient, and for a maximum the winning taps."""

    reducer: Shares

    def __init__(self, code: Builder, frame: Frame, arguments: Arguments, lanes: int) -> None:
        super().__init__(code, frame, arguments, lanes)
        self.winners = arguments.arrays[2].of(self.reducer.winner or self.reducer.source)

    def read(self, taps: Sequence[Tap], offsets: Sequence[Index]) -> list[list[State]]:
        return [[(self.share(tap, offset),) for tap in taps] for offset in offsets]

    def gradient(self, offset: Index, wanted: Value | None = None) -> Value:
        return convert((self.cells + offset).load(self.lanes, wanted), self.reducer.working)

    def share(self, tap: Tap, offset: Index, wanted: Value | None = None) -> Value:
        """What a vector of windows hands to one of its taps. Only the gradients in the `wanted` lanes are read."""
        reducer, gradient = self.reducer, self.gradient(tap.offset + offset, wanted)
        if reducer.winner is None:
            return reducer.divided(gradient, tap.divisor)
        winners = (self.winners + tap.offset + offset).load(self.lanes)
        winners = winners.to(Type("int", max(reducer.working.bits, reducer.winner.bits)))
        return select(winners.equals(tap.key), gradient, 0.0)


@dataclass(frozen=True)
class GradientFrame(Frame):
    axes: tuple[Cover, ...]
    reducer: Shares

    def source(self, code: Builder, arguments: Arguments, lanes: int) -> GradientSource:
        return GradientSource(code, self, arguments, lanes)
