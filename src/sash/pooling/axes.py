"""An axis as generated code sees it: which cells lie under the window of an output."""

from collections.abc import Callable
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple, Protocol

from sash.jit.values import Index, clamp, divide_up, minimum


class Tap(NamedTuple):
    """A cell under a window. The taps of several axes add up."""

    offset: Index = 0  # in elements
    key: Index = 0  # tells the taps of a window apart, and grows in row-major order
    seen: bool = False  # an earlier window holds this cell too
    divisor: Index = 1  # of the gradient that comes from here

    def then(self, inner: "Tap") -> "Tap":
        return Tap(
            self.offset + inner.offset, self.key + inner.key, self.seen or inner.seen, self.divisor * inner.divisor
        )


class Taps(NamedTuple):
    """The real cells under one window."""

    number: Index
    at: Callable[[Index], Tap]
    regular: Index = False  # whether `unrolled` lists them
    unrolled: tuple[Tap, ...] = ()


class FrameAxis(Protocol):
    """What a kernel needs of an axis to visit the cells under each output."""

    @property
    def size(self) -> Index: ...
    @property
    def outputs(self) -> Index: ...
    @property
    def index_step(self) -> Index: ...
    def start(self, output: Index, /) -> Index: ...
    def count(self, output: Index, /) -> Index: ...
    def taps(self, output: Index, pitch: Index, /) -> Taps: ...


@dataclass(frozen=True)
class SlidingWindows:
    """Evenly spaced windows."""

    size: Index
    outputs: Index
    kernel: Index
    stride: Index
    dilation: int
    left: Index
    counted: tuple[Index, Index] | None  # where an average counts taps; None if it counts them all
    key_step: Index  # what one tap adds to the key
    index_step: Index  # what one cell adds to an index

    @property
    def uniform(self) -> bool:
        return self.counted is None

    def start(self, output: Index) -> Index:
        return output * self.stride - self.left

    def stop(self, output: Index) -> Index:
        return self.start(output) + (self.kernel - 1) * self.dilation + 1

    def taps_before(self, start: Index, position: Index) -> Index:
        return minimum(divide_up(position - start, self.dilation), self.kernel)

    def count(self, output: Index) -> Index:
        """This axis's factor of an average's divisor."""
        if self.counted is None:
            return self.kernel
        low, high = (self.taps_before(self.start(output), edge) for edge in self.counted)
        return high - low

    def taps(self, output: Index, pitch: Index) -> Taps:
        start = self.start(output)
        skipped = self.taps_before(start, 0)

        def tap(number: Index, seen: bool = False) -> Tap:
            return Tap(start * pitch + number * (self.dilation * pitch), number * self.key_step, seen)

        taps = Taps(self.taps_before(start, self.size) - skipped, lambda number: tap(skipped + number))
        if not (isinstance(self.kernel, int) and isinstance(self.stride, int)):
            return taps
        # Tap t of output o is also tap t + stride / common of output o - dilation / common.
        common = gcd(self.stride, self.dilation)
        shared = max(0, self.kernel - self.stride // common)
        regular = (start >= 0) & (self.stop(output) <= self.size) & (output >= self.dilation // common * (shared > 0))
        listed = range(self.kernel if self.kernel <= MOST_UNROLLED else 0)
        return taps._replace(regular=regular, unrolled=tuple(tap(number, number < shared) for number in listed))

    def between(self, start: Index, stop: Index, pitch: Index) -> Taps:
        """The real cells in [start, stop), with keys that count from cell 0. There must be no dilation."""
        first, end = clamp(start, 0, self.size), clamp(stop, 0, self.size)
        return Taps(end - first, lambda number: Tap((first + number) * pitch, (first + number) * self.key_step))


@dataclass(frozen=True)
class AdaptiveWindows:
    """Windows that share out an axis unevenly."""

    size: Index
    outputs: Index
    kernel: Index  # the longest window
    key_step: Index
    index_step: Index

    uniform = False
    dilation = 1

    def start(self, output: Index) -> Index:
        return output * self.size // self.outputs

    def stop(self, output: Index) -> Index:
        return ((output + 1) * self.size + self.outputs - 1) // self.outputs

    def count(self, output: Index) -> Index:
        return self.stop(output) - self.start(output)

    def taps(self, output: Index, pitch: Index) -> Taps:
        start = self.start(output)
        return Taps(self.count(output), lambda number: Tap((start + number) * pitch, number * self.key_step))


AxisWindows = SlidingWindows | AdaptiveWindows

# Beyond a 3x3 window, unrolling costs registers and compile time and saves little.
MOST_UNROLLED = 9
