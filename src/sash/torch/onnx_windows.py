"""Any windows along one axis, in ONNX: their cells are gathered into a further axis, which is then reduced.

Sizes are nodes of the graph, so the result holds for every size. The exporter folds those that are constant.
"""

from dataclasses import dataclass
from typing import Any

from onnxscript import ir, opset18

from sash.runtime.lazy import cached_property

op: Any = opset18  # its annotations describe scripts, and these functions are traced
Value = Any  # a tensor of the graph that is being built, or an int, which the exporter makes a constant


def scalar(number: float, dtype: ir.DataType) -> Value:
    return op.Constant(value=ir.tensor(number, dtype=dtype))


def size_of(x: Value, axis: int) -> Value:
    """`x` is an argument of the translated operator: only those have a known shape."""
    size = x.shape[axis]
    return size if isinstance(size, int) else op.Gather(op.Shape(x), axis % len(x.shape))


def count(stop: Value) -> Value:
    return op.Range(0, stop, 1)


def along(values: Value, axis: int) -> Value:
    """Let the last axis of `values` broadcast along `axis`, which counts from the end."""
    return values if axis == -1 else op.Unsqueeze(values, list(range(axis + 1, 0)))


@dataclass(frozen=True)
class Windows:
    """`first` and `last` are columns: each window's first and last real cell."""

    axis: int  # counted from the end
    first: Value
    last: Value
    taps: Value
    dilation: int = 1

    def cells(self, taps: Value) -> Value:
        return taps if self.dilation == 1 else op.Mul(taps, self.dilation)

    @cached_property
    def reach(self) -> Value:
        return op.Add(self.first, self.cells(count(self.taps)))

    @cached_property
    def places(self) -> Value:
        return op.Min(self.reach, self.last)

    def gather(self, x: Value) -> Value:
        """The taps take the place of `axis`, after the windows. A short window repeats its last cell."""
        return op.Gather(x, self.places, axis=self.axis)


def adaptive(axis: int, size: Value, outputs: Value) -> Windows:
    place, outputs = op.Unsqueeze(count(outputs), [1]), op.Max(outputs, 1)
    whole = op.Div(size, outputs)
    spare = op.Sub(size, op.Mul(whole, outputs))

    def edge(place: Value, rounding: Value) -> Value:
        """(place * size + rounding) // outputs, with small dividends: OpenVINO divides integers as float32."""
        return op.Add(op.Mul(place, whole), op.Div(op.Add(op.Mul(place, spare), rounding), outputs))

    first, last = edge(place, 0), op.Sub(edge(op.Add(place, 1), op.Sub(outputs, 1)), 1)
    longest = op.ReduceMax(op.Sub(last, first), keepdims=0)
    return Windows(axis, first, last, op.Add(op.Max(longest, 0), 1))


def window_starts(size: Value, span: int, stride: int, left: int, right: int) -> Value:
    return op.Range(-left, op.Add(size, right - span + 1), stride)


def sliding(axis: int, size: Value, kernel: int, stride: int, dilation: int, left: int, right: int) -> Windows:
    span = dilation * (kernel - 1) + 1
    start = op.Unsqueeze(window_starts(size, span, stride, left, right), [1])

    def whole_gaps(cells: Value) -> Value:
        return op.Mul(op.Div(op.Add(op.Max(cells, 0), dilation - 1), dilation), dilation)

    first = op.Add(start, whole_gaps(op.Neg(start)))
    end = op.Add(start, span - 1)
    last = op.Sub(end, whole_gaps(op.Sub(end, op.Sub(size, 1))))
    return Windows(axis, first, last, kernel, dilation)


def mean(x: Value, windows: Windows, dtype: ir.DataType) -> Value:
    """Repeated cells are masked and not weighted by zero, so that an infinity stays infinite."""
    real = op.LessOrEqual(windows.reach, windows.last)
    lengths = op.Cast(op.Add(op.Sub(windows.last, windows.first), 1), to=dtype)
    # OpenVINO can fuse a division into the sum before it, along the wrong axis. So the division comes first.
    shares = op.Div(windows.gather(x), along(lengths, windows.axis))
    return op.ReduceSum(op.Where(along(real, windows.axis), shares, scalar(0, dtype)), [windows.axis], keepdims=0)


def maximum(x: Value, axes: list[Windows]) -> tuple[Value, Value]:
    """The values and PyTorch's indices. The last axis goes first, so that a tie falls to the first cell in its row."""
    values, indices, step = x, None, 1
    for windows in sorted(axes, key=lambda windows: -windows.axis):
        axis, cells = windows.axis, windows.gather(values)
        values, winner = op.ReduceMax(cells, [axis], keepdims=0), op.ArgMax(cells, axis=axis, keepdims=1)
        place = op.Mul(op.Add(along(windows.first, axis), windows.cells(winner)), step)
        indices = (
            place if indices is None else op.Add(place, op.GatherElements(windows.gather(indices), winner, axis=axis))
        )
        indices, step = op.Squeeze(indices, [axis]), op.Mul(step, size_of(x, axis))
    return values, indices
