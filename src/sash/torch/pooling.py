"""Pooling and unpooling, prepared for tensors of given shapes and strides."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sash.geometry.axes import Shape
from sash.jit.target import current_target
from sash.ops.pooling import Pool, Unpool
from sash.plans.layout import Dense, order_of
from sash.plans.pooling.backward import GradientPlan
from sash.plans.pooling.forward import PoolingPlan
from sash.runtime.job import WORK_FOR_A_THREAD
from sash.runtime.lazy import cached_property
from sash.torch.tensors import DTYPES, Form, view


class PreparedPooling:
    def __init__(self, op: Pool, shape: Shape, strides: Shape, dtype: torch.dtype, channels_last: bool) -> None:
        problem = op.resolve(np.broadcast_to(np.empty((), DTYPES[dtype]), shape))
        channel = problem.axes[0] - 1
        order = (*range(channel), *problem.axes, channel) if channels_last else tuple(range(len(shape)))
        self._plan = PoolingPlan(problem, order, current_target())
        self._input, self._outputs = Form(self._plan.inputs[0]), [*map(Form, self._plan.outputs)]
        self._fits = self._input.holds(strides)
        self.needs_no_threads = (
            sum(dense.size for dense in (*self._plan.inputs, *self._plan.outputs)) < WORK_FOR_A_THREAD
        )

    def __call__(self, x: Tensor) -> Any:
        x, y = x if self._fits else self._input.adopt(x), self._outputs[0].new()
        if len(self._outputs) == 1:
            self._plan.compute(x.data_ptr(), y.data_ptr())
            return y
        indices = self._outputs[1].new()
        self._plan.compute(x.data_ptr(), y.data_ptr(), indices.data_ptr())
        return y, indices

    @cached_property
    def _gradient(self) -> GradientPlan:
        return GradientPlan(self._plan)

    def forward(self, x: Tensor) -> tuple[Any, list[Tensor]]:
        """The result, and what `backward` needs beside the inputs: for a maximum, its winning taps."""
        if len(self._gradient.inputs) == 1:
            return self(x), []
        plan, x, y = self._gradient.with_winners, self._input.adopt(x), self._outputs[0].new()
        dense = plan.outputs[1]
        winners = torch.empty(dense.size + 2 * dense.margin, dtype=torch.uint8, device=x.device)
        plan.compute(x.data_ptr(), y.data_ptr(), winners.data_ptr() + dense.margin)
        return y if len(self._outputs) == 1 else self(x), [winners]

    def backward(self, grad: Tensor, tensors: Any, saved: Sequence[Tensor], wanted: Any) -> tuple[Tensor]:
        grad, result = self._outputs[0].adopt(grad), self._input.new()
        inputs = [self._outputs[0].view(grad)]
        for winners in saved:
            dense: Dense = self._gradient.with_winners.outputs[1]
            inputs.append(np.ndarray(dense.shape, dense.dtype, view(winners), dense.margin, dense.strides))
        self._gradient.fill(inputs, [self._input.view(result)], False)
        return (result,)


class PreparedUnpooling:
    """It goes through the operation, which checks the indices on every call."""

    needs_no_threads = False

    def __init__(self, op: Unpool, shape: Shape, indices_shape: Shape, dtype: torch.dtype, channels_last: bool) -> None:
        self._op, order = op, order_of(len(shape), planar=not channels_last)
        shapes = shape, op.output_shape(shape, indices_shape)
        self._input, self._output = (Form(Dense.ordered(own, DTYPES[dtype], order)) for own in shapes)

    def __call__(self, x: Tensor, indices: Tensor) -> Tensor:
        y = self._output.new()
        self._op(view(x), view(indices), out=view(y))
        return y

    def forward(self, x: Tensor, indices: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self(x, indices), []

    def backward(self, grad: Tensor, tensors: Any, saved: Any, wanted: Any) -> tuple[Tensor, None]:
        result = self._input.new()
        self._op.backward(view(grad), view(result), view(tensors[1]), out=view(result))  # the values give only a shape
        return result, None
