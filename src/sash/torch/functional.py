"""The window functions of `torch.nn.functional`, with the same signatures, on sash.

Wherever there is a `padding`, it may also be "same" (at any stride), "valid", or a (left, right) pair for each axis.
Averages also take `dilation`.
"""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from sash.dialects._arguments import Ints, OutputSize, Padding
from sash.torch import compiled, eager
from sash.torch.calls import Call, per_axis

Function = Callable[..., Any]


def run_call(call: Call, *tensors: Tensor | None) -> Any:
    return compiled.run(call, tensors) if is_compiling() else eager.run(call, tensors)


def _three(name: str, make: Callable[[int], Function]) -> list[Function]:
    functions = [make(rank) for rank in (1, 2, 3)]
    for rank, function in enumerate(functions, 1):
        function.__name__ = function.__qualname__ = name.format(rank)
        function.__doc__ = f"`torch.nn.functional.{function.__name__}`, on sash."
    return functions


def _max_pool(rank: int, *, with_indices: bool = False) -> Function:
    def function(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        arguments = kernel_size, stride, padding, dilation, ceil_mode, with_indices or return_indices
        return run_call(("max_pool", rank, arguments), input)

    return function


def _avg_pool(rank: int) -> Function:
    def function(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: Ints = 1,
    ) -> Any:
        arguments = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, dilation
        return run_call(("avg_pool", rank, arguments), input)

    def in_one_dimension(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        dilation: Ints = 1,
    ) -> Any:
        return function(input, kernel_size, stride, padding, ceil_mode, count_include_pad, dilation=dilation)

    return in_one_dimension if rank == 1 else function


def _lp_pool(rank: int) -> Function:
    def function(
        input: Tensor, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
    ) -> Any:
        call = "lp_pool", rank, (norm_type, kernel_size, stride, ceil_mode)
        if not (torch.is_grad_enabled() and input.requires_grad) or norm_type == 0:
            return run_call(call, input)
        if input.is_mkldnn:
            return function(input.to_dense(), norm_type, kernel_size, stride, ceil_mode).to_mkldnn()
        # The powers go through autograd, which differentiates them any number of times.
        if norm_type in (inf, -inf):
            sign = 1 if norm_type > 0 else -1
            return sign * run_call(
                ("max_pool", rank, (kernel_size, stride, 0, 1, ceil_mode, False)), sign * input.abs()
            )
        mean = run_call(("avg_pool", rank, (kernel_size, stride, 0, ceil_mode, True, None, 1)), input.pow(norm_type))
        return (mean.sign() * mean.abs().relu()).mul(prod(per_axis(kernel_size, rank))).pow(1 / norm_type)

    return function


def _adaptive_avg_pool(rank: int) -> Function:
    def function(input: Tensor, output_size: OutputSize) -> Any:
        return run_call(("adaptive_avg_pool", rank, (output_size,)), input)

    return function


def _adaptive_max_pool(rank: int, *, with_indices: bool = False) -> Function:
    def function(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        return run_call(("adaptive_max_pool", rank, (output_size, with_indices or return_indices)), input)

    return function


def _max_unpool(rank: int) -> Function:
    def function(
        input: Tensor,
        indices: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        output_size: Sequence[int] | None = None,
    ) -> Any:
        return run_call(("max_unpool", rank, (kernel_size, stride, padding, output_size)), input, indices)

    return function


def _conv(rank: int) -> Function:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Any:
        return run_call(("conv", rank, (stride, padding, dilation, groups)), input, weight, bias)

    return function


def _conv_transpose(rank: int) -> Function:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Any:
        return run_call(
            ("conv_transpose", rank, (stride, padding, output_padding, groups, dilation)), input, weight, bias
        )

    return function


max_pool1d, max_pool2d, max_pool3d = _three("max_pool{}d", _max_pool)
max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = _three(
    "max_pool{}d_with_indices", lambda rank: _max_pool(rank, with_indices=True)
)
avg_pool1d, avg_pool2d, avg_pool3d = _three("avg_pool{}d", _avg_pool)
lp_pool1d, lp_pool2d, lp_pool3d = _three("lp_pool{}d", _lp_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _three("adaptive_avg_pool{}d", _adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _three("adaptive_max_pool{}d", _adaptive_max_pool)
adaptive_max_pool1d_with_indices, adaptive_max_pool2d_with_indices, adaptive_max_pool3d_with_indices = _three(
    "adaptive_max_pool{}d_with_indices", lambda rank: _adaptive_max_pool(rank, with_indices=True)
)
max_unpool1d, max_unpool2d, max_unpool3d = _three("max_unpool{}d", _max_unpool)
conv1d, conv2d, conv3d = _three("conv{}d", _conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = _three("conv_transpose{}d", _conv_transpose)

__all__ = sorted(name for name in [*globals()] if name.startswith(("max_", "avg_", "lp_", "adaptive_", "conv")))
