"""Convolution, prepared for tensors of given shapes and strides."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.resolved import Resolved
from sash.plans.layout import stand_in
from sash.torch.freezing import weights_of
from sash.torch.tensors import DTYPES, Form, view


class PreparedConvolution:
    needs_no_threads = False

    def __init__(self, op: Convolve, described: Sequence[Any], channels_last: bool, allows_winograd: bool) -> None:
        (shape, strides, dtype), (weight_shape, weight_strides, weight_dtype), bias = described
        common = op.common_type(DTYPES[dtype], DTYPES[weight_dtype], bias and DTYPES[bias[2]])
        problem = op.resolve_shapes(shape, weight_shape, bias and bias[0], common)
        self._op, self._resolved = op, Resolved(op, problem, len(shape), not channels_last, allows_winograd)
        self._input, self._output = Form(self._resolved.input), Form(self._resolved.output)
        self._fits = self._input.holds(strides)
        canonical = op.canonical_weight(stand_in(weight_shape, weight_strides), problem)
        self._pitches: Shape = (canonical.swapaxes(1, 2) if problem.transposed else canonical).strides
        self._working = getattr(torch, problem.working_dtype.name)
        self._no_bias = torch.zeros(problem.output_shape[1], dtype=self._working, device="cpu")

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, y = x if self._fits else self._input.adopt(x), self._output.new()
        if bias is None:
            bias = self._no_bias
        elif bias.dtype is not self._working or not bias.is_contiguous():
            bias = bias.detach().to(self._working).contiguous()
        self._resolved.forward.fill(
            x.data_ptr(), weights_of(weight, self._pitches), bias.data_ptr(), y.data_ptr(), False
        )
        return y

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        return self(x, weight, bias), []

    def backward(self, grad: Tensor, tensors: Any, saved: Any, wanted: Sequence[bool]) -> list[Tensor | None]:
        resolved, grad, (x, weight, _) = self._resolved, self._output.adopt(grad), tensors
        x, grad_view, results = self._input.adopt(x), self._output.view(grad), list[Tensor | None]([None] * 3)
        if wanted[0]:
            results[0] = result = self._input.new()
            resolved.input_gradient(grad_view, view(weight), self._input.view(result), False)
        if wanted[1]:
            results[1] = result = torch.empty_like(weight)
            resolved.weight_gradient(grad_view, self._input.view(x), view(result))
        if wanted[2]:
            results[2] = result = weight.new_empty(self._no_bias.shape)
            resolved.bias_gradient(grad_view, view(result))
        return results
