"""Any windows along one axis, in ONNX: their cells are gathered into a further axis, which is then reduced.

A size may be a node of the graph, and the result then holds for every size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.onnx.drafts import Draft

Scalar = int | str  # It is known now, or the name of an int64 tensor with no axes.


def size_of(draft: Draft, x: str, axis: int) -> str:
    return draft.add("Gather", draft.add("Shape", x), axis)


def count(draft: Draft, stop: Scalar) -> str:
    return draft.add("Range", 0, stop, 1)


def along(draft: Draft, values: str, axis: int) -> str:
    """Let the last axis of `values` broadcast along `axis`, which counts from the end."""
    return values if axis == -1 else draft.along("Unsqueeze", values, range(axis + 1, 0))


@dataclass(frozen=True)
class WindowBounds:
    """`first` and `last` are columns: each window's first and last real cell."""

    draft: Draft
    axis: int  # counted from the end
    first: str
    last: str
    taps: Scalar
    dilation: int = 1

    def cells(self, taps: str) -> str:
        return taps if self.dilation == 1 else self.draft.add("Mul", taps, self.dilation)

    @property
    def reach(self) -> str:
        return self.draft.add("Add", self.first, self.cells(count(self.draft, self.taps)))

    def gather(self, x: str) -> str:
        """The taps take the place of `axis`, after the windows. A short window repeats its last cell."""
        return self.draft.add("Gather", x, self.draft.add("Min", self.reach, self.last), axis=self.axis)


def adaptive(draft: Draft, axis: int, size: Scalar, outputs: Scalar) -> WindowBounds:
    add = draft.add
    place, outputs = draft.along("Unsqueeze", count(draft, outputs), [1]), add("Max", outputs, 1)
    whole = add("Div", size, outputs)
    spare = add("Sub", size, add("Mul", whole, outputs))

    def edge(place: str, rounding: Scalar) -> str:
        """(place * size + rounding) // outputs, with small dividends: OpenVINO divides integers as float32."""
        return add("Add", add("Mul", place, whole), add("Div", add("Add", add("Mul", place, spare), rounding), outputs))

    first, last = edge(place, 0), add("Sub", edge(add("Add", place, 1), add("Sub", outputs, 1)), 1)
    longest = add("ReduceMax", add("Sub", last, first), keepdims=0)
    return WindowBounds(draft, axis, first, last, add("Add", add("Max", longest, 0), 1))


def sliding(
    draft: Draft, axis: int, size: Scalar, kernel: int, stride: int, dilation: int, left: int, right: int
) -> WindowBounds:
    add, span = draft.add, dilation * (kernel - 1) + 1
    start = draft.along("Unsqueeze", add("Range", -left, add("Add", size, right - span + 1), stride), [1])

    def whole_gaps(cells: str) -> str:
        return add("Mul", add("Div", add("Add", add("Max", cells, 0), dilation - 1), dilation), dilation)

    first, end = add("Add", start, whole_gaps(add("Neg", start))), add("Add", start, span - 1)
    last = add("Sub", end, whole_gaps(add("Sub", end, add("Sub", size, 1))))
    return WindowBounds(draft, axis, first, last, kernel, dilation)


def mean(x: str, windows: WindowBounds) -> str:
    """Repeated cells are masked and not weighted by zero, so that an infinity stays infinite."""
    draft, axis = windows.draft, windows.axis
    real = draft.add("LessOrEqual", windows.reach, windows.last)
    lengths = draft.cast(draft.add("Add", draft.add("Sub", windows.last, windows.first), 1), draft.dtype)
    # OpenVINO can fuse a division into the sum before it, along the wrong axis. So the division comes first.
    shares = draft.add("Div", windows.gather(x), along(draft, lengths, axis))
    kept = draft.add("Where", along(draft, real, axis), shares, draft.constant(0, draft.dtype))
    return draft.along("ReduceSum", kept, [axis], keepdims=0)


def maximum(x: str, axes: Sequence[WindowBounds], sizes: Sequence[Scalar]) -> tuple[str, str]:
    """The values, and their row-major indices in these axes. The last goes first, so that the first of a tie wins."""
    values, indices, draft = x, "", axes[0].draft
    step: Scalar = 1
    for windows, size in zip(reversed(axes), reversed(sizes), strict=True):
        axis, cells = windows.axis, windows.gather(values)
        values = draft.along("ReduceMax", cells, [axis], keepdims=0)
        winner = draft.add("ArgMax", cells, axis=axis, keepdims=1)
        place = draft.add("Mul", draft.add("Add", along(draft, windows.first, axis), windows.cells(winner)), step)
        if indices:
            place = draft.add("Add", place, draft.add("GatherElements", windows.gather(indices), winner, axis=axis))
        indices, step = draft.along("Squeeze", place, [axis]), draft.add("Mul", step, size)
    return values, indices
