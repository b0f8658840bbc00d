"""Pooling and unpooling, prepared for tensors of given shapes and strides."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sash.geometry.axes import Shape
from sash.geometry.policies import Extremum
from sash.ops.pooling import Unpool
from sash.pooling.planning import Options
from sash.pooling.view import WINNERS_MARGIN
from sash.problems import Pooling
from sash.programs import pooling
from sash.programs.factory import program_for
from sash.runtime.layout import Layout, order_of
from sash.runtime.lazy import cached_property
from sash.runtime.program import Program
from sash.torch.tensors import DTYPES, TensorForm, view


class PreparedPooling:
    """Its programs are made when first needed, because inference and training need different ones."""

    def __init__(self, problem: Pooling, strides: Shape, channels_last: bool) -> None:
        self._problem, channel = problem, problem.axes[0] - 1
        last = *range(channel), *problem.axes, channel
        self._order = last if channels_last else tuple(range(len(strides)))  # The results and the gradient have it.
        self._outputs = [*map(TensorForm, pooling.result_layouts(problem, self._order).values())]
        self._image = TensorForm(Layout.dense(problem.shape, problem.dtype, self._order))
        # The input is read where it lies if it has that order, or its channels last. Any other is copied.
        is_in_order = self._image.holds(strides)
        lies_last = not is_in_order and TensorForm(Layout.dense(problem.shape, problem.dtype, last)).holds(strides)
        self._source_order, self._fits = last if lies_last else self._order, is_in_order or lies_last
        # Saving the winners needs the input and the results in one order, unless a result is a single cell.
        self._saves_in_place = lies_last and all(axis.outputs == 1 for axis in problem.windows)

    @cached_property
    def _forward(self) -> Program:
        return program_for(pooling.forward, self._problem, Options(self._source_order), self._order)

    @cached_property
    def _saving(self) -> Program:
        order = self._source_order if self._saves_in_place else self._order
        return program_for(pooling.saving, self._problem, order, True)

    @cached_property
    def _backward(self) -> Program:
        return program_for(pooling.backward, self._problem, self._order)

    @cached_property
    def needs_no_threads(self) -> bool:
        return not self._forward.wants_threads

    def __call__(self, x: Tensor) -> Any:
        x, y = x if self._fits else self._image.adopt(x), self._outputs[0].new()
        if len(self._outputs) == 1:
            self._forward(x.data_ptr(), y.data_ptr())
            return y
        indices = self._outputs[1].new()
        self._forward(x.data_ptr(), y.data_ptr(), indices.data_ptr())
        return y, indices

    def forward(self, x: Tensor) -> tuple[Any, list[Tensor]]:
        """Give the result, and what `backward` needs beside the inputs: for a maximum, its winning taps."""
        if not isinstance(self._problem.reduction, Extremum):
            return self(x), []
        x, results = x if self._saves_in_place else self._image.adopt(x), [form.new() for form in self._outputs]
        winners = torch.empty(self._saving.outputs[-1].size + 2 * WINNERS_MARGIN, dtype=torch.uint8, device=x.device)
        self._saving(x.data_ptr(), *map(Tensor.data_ptr, results), winners.data_ptr() + WINNERS_MARGIN)
        return results[0] if len(results) == 1 else tuple(results), [winners]

    def backward(self, grad: Tensor, tensors: Any, saved: Sequence[Tensor], wanted: Any) -> tuple[Tensor]:
        grad, result = self._outputs[0].adopt(grad), self._image.new()
        self._backward(grad.data_ptr(), *(winners.data_ptr() + WINNERS_MARGIN for winners in saved), result.data_ptr())
        return (result,)


class PreparedUnpooling:
    """It goes through the operation, which checks the indices on every call."""

    needs_no_threads = False

    def __init__(self, op: Unpool, shape: Shape, indices_shape: Shape, dtype: torch.dtype, channels_last: bool) -> None:
        self._op, order = op, order_of(len(shape), channels_last=channels_last)
        shapes = shape, op.output_shape(shape, indices_shape)
        self._input, self._output = (TensorForm(Layout.dense(own, DTYPES[dtype], order)) for own in shapes)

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
