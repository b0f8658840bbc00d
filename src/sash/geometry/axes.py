"""The windows along one axis whose size is known."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from sash.geometry.borders import Border

Shape = tuple[int, ...]


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@dataclass(frozen=True, slots=True)
class Axis:
    """Evenly spaced windows: tap t of output o reads cell o * stride + t * dilation - left.

    Negative padding crops the axis. A border on the other side repeats cells of the whole axis all the same. An
    axis that is cropped on the right has no overhang.
    """

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    left: int = 0
    right: int = 0
    overhang: int = 0  # room after `right` for a last, partial window
    border: Border | None = None  # None: the padding is empty, as the overhang always is

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def padded(self) -> int:
        return self.left + self.size + self.right

    @property
    def outputs(self) -> int:
        # Planning reads this often, so the padded size and the span are written out.
        room = self.left + self.size + self.right + self.overhang - self.dilation * (self.kernel - 1) - 1
        return room // self.stride + 1

    @property
    def end(self) -> int:
        """One past the last tap of the last window."""
        return (self.outputs - 1) * self.stride + self.span - self.left

    @property
    def is_occupied(self) -> bool:
        """Whether every window is sure to hold a real cell."""
        last_start = (self.outputs - 1) * self.stride - self.left
        return self.left < self.span and last_start < self.size and self.dilation <= self.size

    def windows_over(self, cells: range) -> range:
        """The windows whose span meets some consecutive positions."""
        first = ceil_div(cells.start + self.left - self.span + 1, self.stride)
        return range(max(first, 0), min(ceil_div(cells.stop + self.left, self.stride), self.outputs))

    def section(self, outputs: range, cells: range) -> "Axis":
        """Some windows over some positions, as an axis of its own. All that they cover besides is padding."""
        covered = hull(self, outputs)
        right = min(covered.stop, self.size + self.right) - cells.stop
        left, overhang = cells.start - covered.start, covered.stop - cells.stop - right
        return replace(self, size=len(cells), left=left, right=right, overhang=overhang)

    def window(self, output: int) -> range:
        """The positions of one window's taps, those in the padding included."""
        start = output * self.stride - self.left
        return range(start, start + self.span, self.dilation)

    def reaching(self, outputs: int) -> "Axis":
        """This axis with the least overhang that gives it so many windows."""
        return replace(self, overhang=max(0, (outputs - 1) * self.stride + self.span - self.padded))


@dataclass(frozen=True, slots=True)
class AdaptiveAxis:
    """`outputs` windows that share out the axis. They differ in length or in spacing: see `adaptive`."""

    size: int
    outputs: int

    border = None

    @property
    def kernel(self) -> int:
        """The length of the longest window."""
        if self.outputs == 0:
            return 1
        whole, rest = divmod(self.size, self.outputs)
        return whole + (1 if rest == 0 or self.outputs % rest == 0 else 2)

    def window(self, output: int) -> range:
        return range(output * self.size // self.outputs, ceil_div((output + 1) * self.size, self.outputs))


Windows = Axis | AdaptiveAxis
SomeWindows = TypeVar("SomeWindows", bound=Windows)


def windowed_shape(shape: Shape, axes: Iterable[int], windows: Iterable[Windows]) -> Shape:
    """The shape with one cell for each window along those axes."""
    sizes = [*shape]
    for number, axis in zip(axes, windows, strict=True):
        sizes[number] = axis.outputs
    return tuple(sizes)


def over_border(axis: SomeWindows) -> SomeWindows:
    """The same windows, over an axis that has the cells of its border as its own."""
    if isinstance(axis, Axis) and axis.border:
        left, right = min(axis.left, 0), min(axis.right, 0)
        return replace(axis, size=axis.padded - left - right, left=left, right=right, border=None)
    return axis


def adaptive(size: int, outputs: int) -> Windows:
    """Adaptive windows, as an Axis exactly when some kernel, stride and padding cover the same cells."""
    irregular = AdaptiveAxis(size, outputs)
    if outputs == 0:
        return irregular
    if size % outputs == 0:
        return Axis(size, kernel=size // outputs, stride=size // outputs)
    windows = irregular.window
    # Only windows that touch an end of the axis can be cut short by padding, so the others fix the candidate.
    first_free = ceil_div(outputs, size)  # the first window that does not start at cell 0
    stride = max(1, windows(first_free + 1).start - windows(first_free).start) if outputs > 2 else size // 2 or 1
    left = first_free * stride - windows(first_free).start if first_free < outputs else outputs - 1
    kernel = windows(0).stop + left
    if left < 0:
        return irregular
    candidate = Axis(size, kernel, stride, left=left, right=max(0, (outputs - 1) * stride + kernel - left - size))
    # Starts and stops are rounded linear functions, so what holds at both ends of a run holds all along it.
    ends = {end for edge in (0, 1, first_free - 1, first_free) for end in (edge, outputs - 1 - edge)}
    same = candidate.outputs == outputs and all(
        inside(candidate.window(output), 0, size) == windows(output) for output in ends if 0 <= output < outputs
    )
    return candidate if same else irregular


def has_nonzero_border(windows: Iterable[Windows]) -> bool:
    """Whether some padding holds a constant other than zero."""
    return any(axis.border and axis.border.value for axis in windows)


def hull(axis: Windows, outputs: range) -> range:
    """The positions from the first tap of some consecutive windows to their last, padding included."""
    return range(axis.window(outputs[0]).start, axis.window(outputs[-1]).stop)


def inside(window: range, low: int, high: int) -> range:
    """The taps of a window that lie in [low, high)."""
    skipped = max(0, ceil_div(low - window.start, window.step))
    return range(window.start + skipped * window.step, min(window.stop, high), window.step)
