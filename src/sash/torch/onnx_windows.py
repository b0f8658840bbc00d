"""Any windows along one axis, in ONNX: their cells are gathered into a further axis, which is then reduced.

Sizes are nodes of the graph, so the result holds for every size. The exporter folds those that are constant.
"""

from dataclasses import dataclass
from typing import Any

from onnxscript import ir, opset18

op: Any = opset18  # its annotations describe scripts, and these functions are traced
Value = Any  # a tensor of the graph that is being built


def integer(number: int | Value) -> Value:
    return op.Constant(value_int=number) if isinstance(number, int) else number


def scalar(number: float, dtype: ir.DataType) -> Value:
    return op.Constant(value=ir.tensor(number, dtype=dtype))


def size_of(x: Value, axis: int) -> Value:
    """`x` is an argument of the translated operator: only those have a known shape."""
    size = x.shape[axis]
    return integer(size) if isinstance(size, int) else op.Gather(op.Shape(x), integer(axis % len(x.shape)))


def count(stop: int | Value) -> Value:
    return op.Range(integer(0), integer(stop), integer(1))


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

    def reach(self, taps: Value) -> Value:
        return op.Add(self.first, op.Mul(taps, integer(self.dilation)))

    def gather(self, x: Value) -> Value:
        """The taps take the place of `axis`, after the windows. A short window repeats its last cell."""
        return op.Gather(x, op.Min(self.reach(count(self.taps)), self.last), axis=self.axis)


def adaptive(axis: int, size: Value, outputs: int | Value) -> Windows:
    place, outputs = op.Unsqueeze(count(outputs), [1]), op.Max(integer(outputs), integer(1))
    whole = op.Div(size, outputs)
    spare = op.Sub(size, op.Mul(whole, outputs))

    def edge(place: Value, rounding: Value) -> Value:
        """(place * size + rounding) // outputs, with small dividends: OpenVINO divides integers as float32."""
        return op.Add(op.Mul(place, whole), op.Div(op.Add(op.Mul(place, spare), rounding), outputs))

    one = integer(1)
    first, last = edge(place, integer(0)), op.Sub(edge(op.Add(place, one), op.Sub(outputs, one)), one)
    longest = op.ReduceMax(op.Sub(last, first), keepdims=0)
    return Windows(axis, first, last, op.Add(op.Max(longest, integer(0)), integer(1)))


def window_starts(size: Value, span: int, stride: int, left: int, right: int) -> Value:
    return op.Range(integer(-left), op.Add(size, integer(right - span + 1)), integer(stride))


def sliding(axis: int, size: Value, kernel: int, stride: int, dilation: int, left: int, right: int) -> Windows:
    span, gap = dilation * (kernel - 1) + 1, integer(dilation)
    start = op.Unsqueeze(window_starts(size, span, stride, left, right), [1])

    def whole_gaps(cells: Value) -> Value:
        return op.Mul(op.Div(op.Add(op.Max(cells, integer(0)), integer(dilation - 1)), gap), gap)

    first = op.Add(start, whole_gaps(op.Neg(start)))
    end = op.Add(start, integer(span - 1))
    last = op.Sub(end, whole_gaps(op.Sub(end, op.Sub(size, integer(1)))))
    return Windows(axis, first, last, integer(kernel), dilation)


def mean(x: Value, windows: Windows, dtype: ir.DataType) -> Value:
    """Repeated cells are masked and not weighted by zero, so that an infinity stays infinite."""
    real = op.LessOrEqual(windows.reach(count(windows.taps)), windows.last)
    lengths = op.Cast(op.Add(op.Sub(windows.last, windows.first), integer(1)), to=dtype)
    # OpenVINO can fuse a division into the sum before it, along the wrong axis. So the division comes first.
    shares = op.Div(windows.gather(x), along(lengths, windows.axis))
    return op.ReduceSum(op.Where(along(real, windows.axis), shares, scalar(0, dtype)), [windows.axis], keepdims=0)


def maximum(x: Value, axes: list[Windows]) -> tuple[Value, Value]:
    """The values and PyTorch's indices. The last axis goes first, so that a tie falls to the first cell in its row."""
    values, indices, step = x, None, integer(1)
    for windows in sorted(axes, key=lambda windows: -windows.axis):
        axis, cells = windows.axis, windows.gather(values)
        values, winner = op.ReduceMax(cells, [axis], keepdims=0), op.ArgMax(cells, axis=axis, keepdims=1)
        place = op.Mul(op.Add(along(windows.first, axis), op.Mul(winner, integer(windows.dilation))), step)
        indices = (
            place if indices is None else op.Add(place, op.GatherElements(windows.gather(indices), winner, axis=axis))
        )
        indices, step = op.Squeeze(indices, [axis]), op.Mul(step, size_of(x, axis))
    return values, indices
