"""Pools that keep a dynamic size dynamic while a model is captured for ONNX.

PyTorch fixes the size to the example's in `max_pool1d`, in an adaptive maximum with a `None`, and where the kernel is
the input's size. In ceil mode it assumes that the last window is dropped if the example's is. The operators here stand
in for those, with output sizes that assume nothing.
"""

from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from sash.dialects import torch as dialect
from sash.geometry.rules import ceil_overhang
from sash.torch.calls import per_axis, stride_or_kernel

_WINDOW = "Tensor x, int[] kernel, int[] stride, int[] padding"


def _stand_in(name: str, schema: str, sizes_of: Callable[..., list[Any]]) -> Any:
    def run(x: Tensor, sizes: list[int], *rest: Any) -> Any:
        rank = len(sizes)
        if name.startswith("avg") and rank == 1:
            rest = rest[:-1]  # it has no divisor_override
        results = getattr(torch.ops.aten, name.format(f"{rank}d"))(x, sizes, *rest)
        return results.contiguous() if isinstance(results, Tensor) else tuple(y.contiguous() for y in results)

    def fake(x: Tensor, *arguments: Any) -> Any:
        if not name.startswith("adaptive"):  # refuse the windows that PyTorch refuses
            getattr(dialect, name.format(f"{len(arguments[0])}d").removesuffix("_with_indices"))(*arguments[:3])
        sizes = sizes_of(x, *arguments)
        y = x.new_empty(*x.shape[: -len(sizes)], *sizes)
        return y if schema.endswith("-> Tensor") else (y, torch.empty_like(y, dtype=torch.int64))

    short = f"onnx_{name.format('')}"
    torch.library.custom_op(f"sash::{short}", run, mutates_args=(), schema=schema).register_fake(fake)
    return getattr(torch.ops.sash, short).default


def _outputs(x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> list[Any]:
    return [
        (size + 2 * side + (ceil_overhang(taps, step, gap, side) if ceil_mode else 0) - gap * (taps - 1) - 1) // step
        + 1
        for size, taps, step, side, gap in zip(x.shape[-len(kernel) :], kernel, stride, padding, dilation, strict=True)
    ]


def _averages(x: Tensor, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, *_: Any) -> list[Any]:
    return _outputs(x, kernel, stride, padding, [1] * len(kernel), ceil_mode)


_MAXIMUM = f"({_WINDOW}, int[] dilation, bool ceil_mode)"
_DEFINITIONS: dict[str, tuple[str, Callable[..., list[Any]]]] = {
    "avg_pool{}": (f"({_WINDOW}, bool ceil_mode, bool inclusive, int? divisor) -> Tensor", _averages),
    "max_pool{}": (f"{_MAXIMUM} -> Tensor", _outputs),
    "max_pool{}_with_indices": (f"{_MAXIMUM} -> (Tensor, Tensor)", _outputs),
    "adaptive_max_pool{}": ("(Tensor x, SymInt[] sizes) -> (Tensor, Tensor)", lambda x, sizes: sizes),
}
STAND_INS = {name: _stand_in(name, *definition) for name, definition in _DEFINITIONS.items()}


def _whole_axes(x: Tensor, kernel: list[Any], padding: list[Any]) -> list[int]:
    """Those whose kernel is their own dynamic size, as in `avg_pool2d(x, x.shape[2:])`."""
    return [
        axis
        for axis in range(-len(kernel), 0)
        if isinstance(kernel[axis], SymInt)
        and statically_known_true(kernel[axis] == x.shape[axis])
        and not padding[axis]
    ]


def _fixed(whole: list[int], kernel: list[Any], stride: list[Any], *rest: list[Any]) -> list[list[int]]:
    """The window that is left once the whole axes are reduced."""
    left = [
        [1 if axis in whole else n for axis, n in enumerate(numbers, -len(numbers))] for numbers in (kernel, stride)
    ]
    return [[int(number) for number in numbers] for numbers in (*left, *rest)]


def _max_pool(
    rank: int,
    with_indices: bool,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    window = [
        per_axis(value, rank) for value in (kernel_size, stride_or_kernel(stride, kernel_size), padding, dilation)
    ]
    whole = _whole_axes(input, window[0], window[2])
    if len(whole) == rank:
        return _adaptive_max_pool(rank, with_indices, input, 1, return_indices)
    if with_indices or return_indices:
        return STAND_INS["max_pool{}_with_indices"](input, *_fixed([], *window), bool(ceil_mode))
    return STAND_INS["max_pool{}"](
        input.amax(whole, True) if whole else input, *_fixed(whole, *window), bool(ceil_mode)
    )


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    window = [per_axis(value, rank) for value in (kernel_size, stride_or_kernel(stride, kernel_size), padding)]
    if whole := _whole_axes(input, window[0], window[2]):
        input = input.mean(whole, True) if divisor_override is None else input.sum(whole, True)
    policy = bool(ceil_mode), bool(count_include_pad), divisor_override
    return STAND_INS["avg_pool{}"](input, *_fixed(whole, *window), *policy)


def _lp_pool(
    rank: int, input: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> Any:
    """A mode does not see the calls inside a function that it has caught."""
    if norm_type in (inf, -inf):
        sign = 1 if norm_type > 0 else -1
        return sign * _max_pool(rank, False, sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
    mean = _avg_pool(rank, input.pow(norm_type), kernel_size, stride, ceil_mode=ceil_mode)
    return (mean * prod(per_axis(kernel_size, rank))).pow(1 / norm_type)


def _adaptive_max_pool(
    rank: int, with_indices: bool, input: Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    pairs = zip(input.shape[-rank:], per_axis(output_size, rank), strict=True)
    results = STAND_INS["adaptive_max_pool{}"](input, [size if out is None else out for size, out in pairs])
    return results if with_indices or return_indices else results[0]


def _replacements() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {}
    for rank in (1, 2, 3):
        table[getattr(functional, f"avg_pool{rank}d")] = partial(_avg_pool, rank)
        table[getattr(functional, f"lp_pool{rank}d")] = partial(_lp_pool, rank)
        table[getattr(torch, f"max_pool{rank}d")] = partial(_max_pool, rank, False)
        for family, replacement in (("max_pool", _max_pool), ("adaptive_max_pool", _adaptive_max_pool)):
            table[getattr(functional, f"{family}{rank}d")] = partial(replacement, rank, False)
            table[getattr(functional, f"{family}{rank}d_with_indices")] = partial(replacement, rank, True)
    return table


_REPLACEMENTS = _replacements()


class Unguarded(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_dynamo_compiling() and (replacement := _REPLACEMENTS.get(function)):
            x = args[0] if args else kwargs.get("input")
            if x is not None and any(isinstance(size, SymInt) for size in x.shape):
                return replacement(*args, **kwargs)
        return function(*args, **kwargs)
