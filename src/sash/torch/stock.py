"""The same calls on PyTorch's own operators. What they have no argument for is composed from a pad and a call."""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sash.errors import SashError
from sash.geometry.rules import ceil_overhang
from sash.torch.calls import Call, goes_beyond_pytorch, name_of, padding_mode, per_axis, stride_or_kernel


def run(call: Call, tensors: tuple[Any, ...]) -> Any:
    family, rank, arguments = call
    if goes_beyond_pytorch(call) or padding_mode(call) != "zeros":
        return _COMPOSED[family](rank, *tensors, *arguments)
    if family == "avg_pool":
        kernel, stride, *rest = arguments[: 5 if rank == 1 else 6]
        arguments = kernel, stride_or_kernel(stride, kernel), *rest
    return getattr(functional, name_of(call))(*tensors, *arguments)


def _sides(sizes: Any, kernel: Any, stride: Any, padding: Any, dilation: Any) -> list[tuple[Any, Any]]:
    """Left and right padding. The sizes may be symbolic."""
    rank = len(sizes)
    if not isinstance(padding, str):
        return [
            (side[0], side[1]) if isinstance(side, (list, tuple)) else (side, side) for side in per_axis(padding, rank)
        ]
    if padding not in ("same", "valid"):
        raise SashError(f"padding={padding!r} is not allowed here. Pass 'same', 'valid', numbers or pairs.")
    sides = []
    for size, taps, step, gap in zip(
        sizes, *(per_axis(value, rank) for value in (kernel, stride, dilation)), strict=True
    ):
        total = _at_least_zero(gap * (taps - 1) - (size - 1) % step) if padding == "same" else 0
        sides.append((total // 2, total - total // 2))
    return sides


def _at_least_zero(size: Any) -> Any:
    """Under jit.trace a size is a tensor, and under export a symbol."""
    if isinstance(size, int):  # Dynamo in PyTorch 2.8 cannot trace `sym_max` of plain numbers.
        return max(0, size)
    return size.clamp(min=0) if isinstance(size, Tensor) else torch.sym_max(0, size)  # type: ignore[no-untyped-call]


def _sizes(x: Tensor, rank: int) -> list[Any]:
    return list(x.shape[-rank:])


def _kernel(weight: Tensor) -> list[int]:
    return [int(size) for size in weight.shape[2:]]


def _pad(x: Tensor, sides: list[tuple[Any, Any]], value: float = 0) -> Tensor:
    return functional.pad(x, [side for pair in reversed(sides) for side in pair], value=value)


def _overhangs(sides: Any, kernel: Any, stride: Any, dilation: Any, ceil_mode: bool) -> list[tuple[Any, Any]]:
    axes = zip(kernel, stride, dilation, sides, strict=True)
    return [(0, ceil_overhang(taps, step, gap, right) if ceil_mode else 0) for taps, step, gap, (_, right) in axes]


def _added(first: list[tuple[Any, Any]], second: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return [(a + c, b + d) for (a, b), (c, d) in zip(first, second, strict=True)]


def _max_pool(
    rank: int, x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool, indices: bool
) -> Any:
    kernel, stride, dilation = (per_axis(value, rank) for value in (kernel, stride_or_kernel(stride, kernel), dilation))
    sizes = _sizes(x, rank)
    sides = _sides(sizes, kernel, stride, padding, dilation)
    lowest = -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    more = _overhangs(sides, kernel, stride, dilation, ceil and padding != "same")
    padded = _pad(x, _added(sides, more), lowest)
    result = getattr(functional, f"max_pool{rank}d")(padded, kernel, stride, 0, dilation, False, indices)
    if not indices:
        return result
    rest, index, step = result[1], 0, 1
    for axis in range(-1, -rank - 1, -1):
        rows = rest // padded.shape[axis]  # the ONNX exporter takes no remainder by a dynamic size
        index = index + (rest - rows * padded.shape[axis] - sides[axis][0]).clamp(0, sizes[axis] - 1) * step
        rest, step = rows, step * sizes[axis]
    return result[0], index


def _avg_pool(
    rank: int,
    x: Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    inclusive: bool,
    divisor: Any,
    dilation: Any,
) -> Any:
    kernel, stride, dilation = (per_axis(value, rank) for value in (kernel, stride_or_kernel(stride, kernel), dilation))
    sizes = _sizes(x, rank)
    sides = _sides(sizes, kernel, stride, padding, dilation)
    more = _overhangs(sides, kernel, stride, dilation, ceil and padding != "same")

    def sums(cells: Tensor) -> Any:
        if all(gap == 1 for gap in dilation):  # ONNX's exporters would drop a divisor_override
            return getattr(functional, f"avg_pool{rank}d")(cells, kernel, stride) * prod(kernel)
        channels = int(cells.shape[-rank - 1])
        ones = cells.new_ones(channels, 1, *kernel)
        return getattr(functional, f"conv{rank}d")(cells, ones, None, stride, 0, dilation, channels)

    total = sums(_pad(x, _added(sides, more)))
    if divisor is not None:
        return total / divisor
    counted = _pad(x.new_ones(*[1] * (x.dim() - rank), *sizes), sides, float(inclusive))
    return total / sums(_pad(counted, more))


def _max_unpool(rank: int, x: Tensor, indices: Tensor, kernel: Any, stride: Any, padding: Any, size: Any) -> Tensor:
    kernel, stride = per_axis(kernel, rank), per_axis(stride_or_kernel(stride, kernel), rank)
    if size is None:
        sides = _sides([n * step for n, step in zip(_sizes(x, rank), stride, strict=True)], kernel, stride, padding, 1)
        size = [
            (n - 1) * s + k - sum(pair) for n, s, k, pair in zip(_sizes(x, rank), stride, kernel, sides, strict=True)
        ]
    leading, size = x.shape[:-rank], size[-rank:]
    return x.new_zeros(*leading, prod(size)).scatter(-1, indices.flatten(-rank), x.flatten(-rank)).view(*leading, *size)


def _conv(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    mode: str = "constant",
) -> Any:
    sides = _sides(_sizes(x, rank), _kernel(weight), stride, padding, dilation)
    padded = functional.pad(x, [side for pair in reversed(sides) for side in pair], mode)
    return getattr(functional, f"conv{rank}d")(padded, weight, bias, stride, 0, dilation, groups)


def _conv_transpose(
    rank: int, x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, extra: Any, groups: int, dilation: Any
) -> Tensor:
    kernel, stride, dilation = _kernel(weight), per_axis(stride, rank), per_axis(dilation, rank)
    sides = _sides(stride, kernel, stride, padding, dilation)  # the output of "same" is a whole number of strides
    if padding == "same":
        extra = [max(0, step - gap * (taps - 1) - 1) for taps, step, gap in zip(kernel, stride, dilation, strict=True)]
    whole = getattr(functional, f"conv_transpose{rank}d")(x, weight, bias, stride, 0, extra, groups, dilation)
    return _pad(whole, [(-left, -right) for left, right in sides])


_COMPOSED: dict[str, Any] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "max_unpool": _max_unpool,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
}
