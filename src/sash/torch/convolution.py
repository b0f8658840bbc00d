"""Convolution, prepared for tensors of given shapes and strides."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sash.geometry.axes import Shape
from sash.ops.arranging import weight_pitches
from sash.ops.weights import WeightFormat
from sash.problems import Convolution
from sash.programs import convolution
from sash.programs.factory import program_for
from sash.runtime.layout import Layout
from sash.runtime.lazy import cached_property
from sash.torch.freezing import is_frozen, packed_weights
from sash.torch.tensors import TensorForm


class PreparedConvolution:
    """Its programs are made when first needed, because frozen weights and training need different ones."""

    needs_no_threads = False

    def __init__(
        self, problem: Convolution, strides: Shape, format: WeightFormat, arrangement: convolution.Arrangement
    ) -> None:
        self._problem, self._format, self._arrangement = problem, format, arrangement
        order, dtype = arrangement.order(problem), problem.types.source
        self._input = TensorForm(Layout.dense(problem.input_shape, dtype, order), len(strides))
        self._output = TensorForm(Layout.dense(problem.output_shape, dtype, order), len(strides))
        self._fits, changed = self._input.holds(strides), arrangement._replace(changes_order=True)
        if not self._fits and TensorForm(changed.source(problem), len(strides)).holds(strides):
            self._fits, self._arrangement = True, changed

    @cached_property
    def _frozen(self) -> convolution.ForwardProgram:
        return program_for(convolution.forward, self._problem, self._arrangement, True)

    @cached_property
    def _packing_each_time(self) -> convolution.ForwardProgram:
        return program_for(convolution.forward, self._problem, self._arrangement, False)

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, y = x if self._fits else self._input.adopt(x), self._output.new()
        inputs = [x.data_ptr(), weight.data_ptr()]
        if bias is not None:
            bias = bias if bias.is_contiguous() else bias.detach().contiguous()
            inputs.append(bias.data_ptr())
        if is_frozen(weight):
            program = self._frozen
            assert program.packing
            program(*inputs, packed_weights(weight, program.inputs[1]).packed(program.packing), y.data_ptr())
        else:
            self._packing_each_time(*inputs, y.data_ptr())
        return y

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        return self(x, weight, bias), []

    def backward(self, grad: Tensor, tensors: Any, saved: Any, wanted: Sequence[bool]) -> list[Tensor | None]:
        grad, x, weight = self._output.adopt(grad), self._input.adopt(tensors[0]), tensors[1]
        results = [
            self._input.new() if wanted[0] else None,
            torch.empty_like(weight) if wanted[1] else None,
            weight.new_empty(self._problem.output_shape[1]) if wanted[2] else None,
        ]
        # A hook on saved tensors may hand the weight back with other strides.
        arrangement = self._arrangement._replace(weight_pitches=self._canonical(weight), changes_order=False)
        request = convolution.WantedGradients(
            wanted[0], None if results[1] is None else self._canonical(results[1]), wanted[2]
        )
        program = program_for(convolution.backward, self._problem, arrangement, request)
        program(*(tensor.data_ptr() for tensor in (grad, x, weight, *results) if tensor is not None))
        return results

    def _canonical(self, weight: Tensor) -> Shape:
        return weight_pitches(self._format, weight.shape, weight.stride(), self._problem.weight_shape)
