"""A convolution resolved for its inputs: the plans for its result and its gradients, and the views around them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from sash.geometry.axes import Shape, adaptive
from sash.geometry.policies import Total
from sash.jit.target import current_target
from sash.plans.convolution.forward import ConvolutionPlan, Weights, is_planar, order_of
from sash.plans.convolution.weight_gradient import WeightGradientPlan
from sash.plans.layout import Dense
from sash.plans.plan import Plan
from sash.plans.pooling.forward import PoolingPlan
from sash.problems import Array, Convolution, Pooling


class Views(Protocol):
    """Between a framework's layouts and the canonical ones."""

    def to_canonical(self, array: Array, problem: Convolution) -> Array: ...
    def from_canonical(self, array: Array, ndim: int) -> Array: ...
    def canonical_weight(self, weight: Array, problem: Convolution) -> Array: ...


def _stand_in(shape: Shape, strides: Shape) -> Array:
    """An array with no memory behind it, only to see what a view does to its shape and strides."""
    return np.lib.stride_tricks.as_strided(np.empty(0, np.uint8), shape, strides, writeable=False)


class Resolved:
    """Kernels see only addresses, so `input` and `output` describe the arrays in the framework's own layout."""

    def __init__(self, views: Views, problem: Convolution, shape: Shape, strides: Shape, allows_winograd: bool) -> None:
        self.views, self.problem, self._allows_winograd = views, problem, allows_winograd
        self.weight_shape = problem.weight_shape
        canonical = views.to_canonical(_stand_in(shape, strides), problem)
        self._planar = is_planar(canonical.shape, canonical.strides)
        self.forward = self._plan(transposed=problem.transposed)
        self.input, self.output = (
            self._arranged(dense, len(shape)) for dense in (self.forward.input, self.forward.output)
        )

    def _arranged(self, dense: Dense, ndim: int) -> Dense:
        view = self.views.from_canonical(_stand_in(dense.shape, dense.strides), ndim)
        return Dense(view.shape, dense.dtype, view.strides, dense.size)

    def _plan(self, *, transposed: bool) -> ConvolutionPlan:
        return ConvolutionPlan(
            self.problem,
            current_target(),
            transposed=transposed,
            planar=self._planar,
            allows_winograd=self._allows_winograd,
        )

    def weights(self, weight: Array, bias: Array | None) -> Weights:
        return self.forward.weights(self.views.canonical_weight(weight, self.problem), bias)

    @cached_property
    def backward(self) -> ConvolutionPlan:
        return self._plan(transposed=not self.problem.transposed)

    @cached_property
    def weight_gradient(self) -> WeightGradientPlan:
        return WeightGradientPlan(self.problem, current_target(), planar=self._planar)

    @cached_property
    def bias_gradient(self) -> PoolingPlan:
        shape, dtype = self.problem.output_shape, self.problem.dtype
        axes = (0, *range(2, len(shape)))
        sums = Pooling(shape, axes, tuple(adaptive(shape[axis], 1) for axis in axes), Total(), None, dtype, dtype)
        return PoolingPlan(sums, order_of(len(shape), planar=self._planar), current_target())


class Forward(Plan):
    def __init__(self, resolved: Resolved, weights: Weights) -> None:
        self.inputs, self.outputs = [resolved.input], [resolved.output]
        self._plan, self._weights = resolved.forward, weights

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        self._plan.fill(inputs[0], self._weights, outputs[0], accumulate)


class Backward(Plan):
    """From the result's gradient, the input and the weight, to the gradients of the input, the weight and the bias."""

    summable = 3

    def __init__(self, resolved: Resolved, weight_shape: Shape) -> None:
        self._resolved, problem = resolved, resolved.problem
        shapes = [weight_shape] + [problem.output_shape[1:2]] * problem.has_bias
        parameters = [Dense.ordered(shape, problem.dtype, tuple(range(len(shape)))) for shape in shapes]
        self.inputs, self.outputs = [resolved.output, resolved.input, parameters[0]], [resolved.input, *parameters]

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        resolved, problem, (grad, x, weight) = self._resolved, self._resolved.problem, inputs
        canonical = resolved.views.canonical_weight(weight, problem)
        resolved.backward.fill(grad, resolved.backward.weights(canonical, None), outputs[0], accumulate)
        image, features = (grad, x) if problem.transposed else (x, grad)
        resolved.weight_gradient.fill(image, features, resolved.views.canonical_weight(outputs[1], problem))
        if problem.has_bias and grad.size:
            resolved.bias_gradient.fill([grad], outputs[2:], False)
        elif problem.has_bias:
            outputs[2][...] = 0
