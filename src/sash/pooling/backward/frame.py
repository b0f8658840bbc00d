"""Pooling read backwards: each input cell sums what the windows that cover it hand down."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

from sash.codegen.schedule import Arguments
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.types import Type
from sash.jit.values import Index, Value, as_value, constant, divide_up, maximum, minimum, select
from sash.pooling.axes import MOST_UNROLLED, AdaptiveWindows, SlidingWindows, Tap, Taps
from sash.pooling.frame import Frame, Source
from sash.pooling.reducers import Reducer, State


@dataclass(frozen=True)
class CoveringWindows:
    """An axis whose cells are the forward pass's outputs, and whose outputs are its cells."""

    forward: SlidingWindows | AdaptiveWindows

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
        if isinstance(axis, AdaptiveWindows):
            return cell * axis.outputs // axis.size
        return divide_up(cell + 1 - axis.stop(0), axis.stride)

    def stop(self, cell: Index) -> Index:
        """The first window that starts after the cell."""
        axis = self.forward
        if isinstance(axis, AdaptiveWindows):
            return ((cell + 1) * axis.outputs + axis.size - 1) // axis.size
        return minimum(divide_up(cell + axis.left + 1, axis.stride), axis.outputs)

    def count(self, cell: Index) -> Index:
        """The factor of the divisor that all windows share. Where they differ, each tap carries its own."""
        return self.forward.kernel if self.forward.uniform else 1

    def taps(self, cell: Index, pitch: Index) -> Taps:
        axis, first, stop, step = self.forward, self.start(cell), self.stop(cell), 1
        if isinstance(axis, SlidingWindows) and axis.dilation > 1:
            # Window o has a tap here if o * stride = cell + left, modulo the dilation.
            assert isinstance(axis.stride, int)
            common = gcd(axis.stride, axis.dilation)
            step, position = axis.dilation // common, maximum(cell + axis.left, 0)
            wanted = position // common % step * pow(axis.stride // common, -1, step)
            first += (wanted + step - first % step) % step
            stop = select(position % common > 0, 0, stop)

        def tap(number: Index) -> Tap:
            window = first + number * step
            key = (cell - axis.start(window)) // axis.dilation * axis.key_step
            return Tap(window * pitch, key, divisor=1 if axis.uniform else axis.count(window))

        taps = Taps(divide_up(stop - first, step), tap)
        if isinstance(axis, AdaptiveWindows) or not all(isinstance(size, int) for size in (axis.kernel, axis.stride)):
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
class GradientReducer(Reducer):
    """Sums gradients, and divides by what all the windows have in common."""

    counted: bool
    divisor: float
    winner: Type | None  # For a maximum, this is the type of the taps that the forward pass saved.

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
    """Reads the output's gradient, and for a maximum the winning taps, which have the same pitches."""

    reducer: GradientReducer

    def __init__(self, code: Builder, frame: Frame, arguments: Arguments, lanes: int) -> None:
        super().__init__(code, frame, arguments, lanes)
        self.winners = arguments.operands.get("winners", self.cells).of(self.reducer.winner or self.reducer.source)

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
    axes: tuple[CoveringWindows, ...]
    reducer: GradientReducer

    def source(self, code: Builder, arguments: Arguments, lanes: int) -> GradientSource:
        return GradientSource(code, self, arguments, lanes)
