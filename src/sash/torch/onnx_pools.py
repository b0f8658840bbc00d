"""PyTorch's pools in ONNX, in forms on which ONNX Runtime, OpenVINO and onnx.reference agree.

No node has `ceil_mode`, which each of them reads in its own way: it becomes more padding on the right.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf, prod
from typing import Any

import torch
from onnxscript import ir

from sash.geometry import rules
from sash.geometry.axes import Axis
from sash.geometry.rules import ceil_overhang
from sash.torch import onnx_windows as gathered
from sash.torch.calls import per_axis, stride_or_kernel
from sash.torch.onnx_windows import Value, along, op, scalar, size_of


@dataclass(frozen=True)
class _Window:
    """Rounded down. `right` includes ceil mode's overhang."""

    kernel: list[int]
    stride: list[int]
    dilation: list[int]
    left: list[int]
    right: list[int]

    @property
    def axes(self) -> range:
        return range(-len(self.kernel), 0)

    @property
    def attributes(self) -> dict[str, list[int]]:
        return {"kernel_shape": self.kernel, "strides": self.stride, "pads": self.left + self.right}


def _window(rank: int, x: Value, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> _Window:
    kernel, stride, dilation, left = (
        per_axis(value, rank) for value in (kernel, stride_or_kernel(stride, kernel), dilation, padding)
    )

    def overhang(size: Any, taps: int, step: int, gap: int, side: int) -> int:
        if isinstance(size, int):
            return rules.ceil(Axis(size, taps, step, gap, side, side)).overhang
        return ceil_overhang(taps, step, gap, side)

    axes = zip(x.shape[-rank:], kernel, stride, dilation, left, strict=True)
    return _Window(kernel, stride, dilation, left, [axis[-1] + (overhang(*axis) if ceil_mode else 0) for axis in axes])


def _batched(x: Value, rank: int) -> tuple[Value, Callable[[Value], Value]]:
    """ONNX's pools need a batch axis. The function takes it off a result again."""
    if len(x.shape) == rank + 2:
        return x, lambda y: y
    return op.Unsqueeze(x, [0]), lambda y: op.Squeeze(y, [0])


def avg_pool(
    rank: int,
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window = _window(rank, x, kernel_size, stride, padding, 1, ceil_mode)
    whole_kernel = divisor_override is not None or (count_include_pad and any(window.left))
    batch, restore = _batched(x, rank)
    y = restore(op.AveragePool(batch, count_include_pad=int(whole_kernel), **window.attributes))
    if divisor_override is not None:
        return op.Mul(y, scalar(prod(window.kernel) / divisor_override, x.dtype))
    if not whole_kernel or window.left == window.right:
        return y
    return op.Mul(y, op.Cast(_without_overhang(x, window), to=x.dtype))


def _without_overhang(x: Value, window: _Window) -> Value:
    """The factors that take the overhang out of each window's divisor."""
    factors = []
    for axis, taps, step, left, right in zip(
        window.axes, window.kernel, window.stride, window.left, window.right, strict=True
    ):
        if right > left:
            size = size_of(x, axis)
            room = op.Sub(op.Add(size, left), gathered.window_starts(size, taps, step, left, right))
            counted = op.Cast(op.Min(room, taps), to=_summed_as(x))
            factors.append(along(op.Div(scalar(taps, _summed_as(x)), counted), axis))
    return reduce(op.Mul, factors)


def _summed_as(x: Value) -> ir.DataType:
    return ir.DataType.DOUBLE if x.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT


def max_pool(
    rank: int,
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Value:
    window = _window(rank, x, kernel_size, stride, padding, dilation, ceil_mode)
    if _is_wide_integer(x) or (_is_dense(window) and x.dtype.is_integer()):
        return _gathered_maximum(x, window)[0]
    batch, restore = _batched(x, rank)
    attributes = window.attributes
    alike = rank == 2 and len(set(attributes["pads"])) == 1
    if any(attributes["pads"]) and (_pads_a_whole_kernel(window) or (_is_dense(window) and not alike)):
        lowest = scalar(-inf if x.dtype.is_floating_point() else x.dtype.min, x.dtype)
        batch = op.Pad(batch, [0, 0, *window.left, 0, 0, *window.right], lowest)
        del attributes["pads"]
    return restore(op.MaxPool(batch, dilations=window.dilation, **attributes)[0])


def _gathered_maximum(x: Value, window: _Window) -> tuple[Value, Value]:
    axes = zip(window.axes, window.kernel, window.stride, window.dilation, window.left, window.right, strict=True)
    return gathered.maximum(x, [gathered.sliding(axis, size_of(x, axis), *rest) for axis, *rest in axes])


def _is_wide_integer(x: Value) -> bool:
    """ONNX's MaxPool takes none."""
    return x.dtype in (ir.DataType.INT32, ir.DataType.INT64)


def _pads_a_whole_kernel(window: _Window) -> bool:
    """ONNX Runtime refuses that, even if the kernel is dilated."""
    return any(right >= taps for right, taps in zip(window.right, window.kernel, strict=True))


def _is_dense(window: _Window) -> bool:
    """onnx.reference then misnumbers indices, fails on integers, and misplaces all padding but an even 2-D border."""
    return all(step == 1 for step in window.stride + window.dilation)


def max_pool_with_indices(
    rank: int,
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    window = _window(rank, x, kernel_size, stride, padding, dilation, ceil_mode)
    if _pads_a_whole_kernel(window) or _is_dense(window) or _is_wide_integer(x):
        return _gathered_maximum(x, window)
    batch, restore = _batched(x, rank)
    values, indices = op.MaxPool(batch, dilations=window.dilation, **window.attributes)
    # ONNX counts through the whole tensor, and PyTorch within a plane.
    leading = op.Shape(batch, end=2)
    planes = op.Reshape(gathered.count(op.ReduceProd(leading, keepdims=0)), leading, allowzero=1)
    plane = reduce(op.Mul, [size_of(x, axis) for axis in window.axes])
    return restore(values), restore(op.Sub(indices, along(op.Mul(planes, plane), -rank - 1)))


def _dividing_kernel(x: Value, sizes: Sequence[Any]) -> list[int] | None:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if all(isinstance(size, int) and isinstance(out, int) and out and size % out == 0 for size, out in pairs):
        return [size // out for size, out in pairs]
    return None


def _adaptive_windows(x: Value, sizes: Sequence[Any]) -> list[gathered.Windows]:
    return [gathered.adaptive(axis, size_of(x, axis), size) for axis, size in enumerate(sizes, -len(sizes))]


def adaptive_avg_pool(rank: int, x: Value, output_size: Any) -> Value:
    sizes = per_axis(output_size, rank)
    if sizes == [1] * rank:
        return op.ReduceMean(x, list(range(-rank, 0)))
    if kernel := _dividing_kernel(x, sizes):
        return avg_pool(rank, x, kernel)
    y = op.Cast(x, to=_summed_as(x))
    for windows in _adaptive_windows(x, sizes):
        y = gathered.mean(y, windows, _summed_as(x))
    return op.Cast(y, to=x.dtype)


def adaptive_max_pool(rank: int, x: Value, output_size: Any) -> tuple[Value, Value]:
    """The exporter removes the nodes of indices that nothing uses."""
    sizes = per_axis(output_size, rank)
    if kernel := _dividing_kernel(x, sizes):
        return max_pool_with_indices(rank, x, kernel)
    return gathered.maximum(x, _adaptive_windows(x, sizes))


def _of_rank(translate: Callable[..., Any], rank: int | None) -> Callable[..., Any]:
    """Without a rank, the first list tells it. The exporter reads a function's name, which a partial lacks."""

    def translation(x: Value, sizes: Any, *args: Any, **keywords: Any) -> Any:
        return translate(rank or len(sizes), x, sizes, *args, **keywords)

    return translation


_OPERATORS: dict[str, Callable[..., Any]] = {
    "avg_pool{}": avg_pool,
    "max_pool{}": max_pool,
    "max_pool{}_with_indices": max_pool_with_indices,
    "adaptive_avg_pool{}": adaptive_avg_pool,
    "adaptive_max_pool{}": adaptive_max_pool,
}


def of_aten() -> dict[Any, Callable[..., Any]]:
    table = {
        getattr(torch.ops.aten, name.format(f"{rank}d")).default: _of_rank(translate, rank)
        for name, translate in _OPERATORS.items()
        for rank in (1, 2, 3)
    }
    for rank in (2, 3):  # what a program that is already decomposed holds
        table[getattr(torch.ops.aten, f"_adaptive_avg_pool{rank}d").default] = _of_rank(adaptive_avg_pool, rank)
    return table


def of_stand_ins(stand_ins: dict[str, Any]) -> dict[Any, Callable[..., Any]]:
    return {operator: _of_rank(_OPERATORS[name], None) for name, operator in stand_ins.items()}
