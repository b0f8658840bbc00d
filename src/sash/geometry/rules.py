"""Padding and rounding rules, each lowered onto an Axis."""

from dataclasses import replace

from sash.geometry.axes import Axis, ceil_div


def same(axis: Axis, *, odd_cell_left: bool = False) -> Axis:
    """Pad so that there are ceil(size / stride) windows. Padding is never negative."""
    total = max(0, (ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.span - axis.size)
    left = total - total // 2 if odd_cell_left else total // 2
    return replace(axis, left=left, right=total - left)


def causal(axis: Axis) -> Axis:
    """Pad on the left alone, so that no window sees a later cell than its own."""
    return replace(axis, left=axis.span - 1, right=0)


def full(axis: Axis) -> Axis:
    """Round the number of windows up, wherever the last one starts (MXNet, Paddle)."""
    return replace(axis, overhang=(axis.span - axis.padded) % axis.stride)


def ceil(axis: Axis) -> Axis:
    """Round up, then drop the last window if it starts after the input (PyTorch, ONNX)."""
    outputs = full(axis).outputs
    if (outputs - 1) * axis.stride - axis.left < axis.size:
        return full(axis)
    if outputs > axis.outputs:
        return axis
    # The dropped window lay wholly in the right padding, which therefore shrinks.
    return replace(axis, right=axis.right - 1)


def ceil_overhang(kernel: int, stride: int, dilation: int, right: int) -> int:
    """The further right padding with which rounding down gives ceil mode's windows, whatever the input's size.

    A stride less one rounds up, but no window may start after the input. Only one is dropped for that.
    """
    return max(-1, min(stride - 1, dilation * (kernel - 1) - right))


def unpooled_size(outputs: int, kernel: int, stride: int, left: int, right: int, dilation: int = 1) -> int:
    """The least size of an axis that has so many windows."""
    return (outputs - 1) * stride + dilation * (kernel - 1) + 1 - left - right
