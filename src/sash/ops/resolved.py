"""A convolution resolved for its inputs: the plans for its result and its gradients, and the views around them."""

from collections.abc import Sequence
from typing import Protocol

from sash.geometry.axes import Shape, adaptive
from sash.geometry.policies import Total
from sash.jit.target import current_target
from sash.plans.convolution.forward import ConvolutionPlan
from sash.plans.convolution.weight_gradient import WeightGradientPlan
from sash.plans.convolution.weights import Weights
from sash.plans.layout import Dense, order_of, stand_in
from sash.plans.plan import Plan
from sash.plans.pooling.forward import PoolingPlan
from sash.problems import Array, Convolution, Pooling
from sash.runtime.lazy import cached_property


class Views(Protocol):
    """Between a framework's layouts and the canonical ones."""

    def from_canonical(self, array: Array, ndim: int) -> Array: ...
    def canonical_weight(self, weight: Array, problem: Convolution) -> Array: ...


class Resolved:
    """Kernels see only addresses, so `input` and `output` describe the arrays in the framework's own layout."""

    def __init__(self, views: Views, problem: Convolution, ndim: int, planar: bool, allows_winograd: bool) -> None:
        self.views, self.problem, self._planar, self._allows_winograd = views, problem, planar, allows_winograd
        self.weight_shape = problem.weight_shape
        self.forward = self._plan(transposed=problem.transposed)
        self.input, self.output = (self._arranged(dense, ndim) for dense in (self.forward.input, self.forward.output))

    def _arranged(self, dense: Dense, ndim: int) -> Dense:
        view = self.views.from_canonical(stand_in(dense.shape, dense.strides), ndim)
        return Dense(view.shape, dense.dtype, view.strides, dense.size)

    def _plan(self, *, transposed: bool) -> ConvolutionPlan:
        return ConvolutionPlan(
            self.problem,
            current_target(),
            transposed=transposed,
            planar=self._planar,
            allows_winograd=self._allows_winograd,
        )

    def parameters(self, weight: Array, bias: Array | None) -> tuple[Weights, Array]:
        return self.forward.weights(self.views.canonical_weight(weight, self.problem)), self.forward.bias(bias)

    def bound(self, parameters: tuple[Weights, Array]) -> "Forward":
        return Forward(self, parameters)

    def backward(self, weight_shape: Shape) -> "Backward":
        return Backward(self, weight_shape)

    def input_gradient(self, grad: Array, weight: Array, result: Array, accumulate: bool) -> None:
        plan, weight = self._backward, self.views.canonical_weight(weight, self.problem)
        plan.fill(grad, plan.weights(weight), plan.bias(None), result, accumulate)

    def weight_gradient(self, grad: Array, x: Array, result: Array) -> None:
        image, features = (grad, x) if self.problem.transposed else (x, grad)
        self._weight_gradient.fill(image, features, self.views.canonical_weight(result, self.problem))

    def bias_gradient(self, grad: Array, result: Array) -> None:
        if grad.size:
            self._bias_gradient.compute(grad, result)
        else:
            result[...] = 0

    @cached_property
    def _backward(self) -> ConvolutionPlan:
        return self._plan(transposed=not self.problem.transposed)

    @cached_property
    def _weight_gradient(self) -> WeightGradientPlan:
        return WeightGradientPlan(self.problem, current_target(), planar=self._planar)

    @cached_property
    def _bias_gradient(self) -> PoolingPlan:
        shape, dtype = self.problem.output_shape, self.problem.dtype
        axes = (0, *range(2, len(shape)))
        sums = Pooling(shape, axes, tuple(adaptive(shape[axis], 1) for axis in axes), Total(), None, dtype, dtype)
        return PoolingPlan(sums, order_of(len(shape), planar=self._planar), current_target())


class Forward(Plan):
    def __init__(self, resolved: Resolved, parameters: tuple[Weights, Array]) -> None:
        self.inputs, self.outputs = [resolved.input], [resolved.output]
        self._plan, self._parameters = resolved.forward, parameters

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        self._plan.fill(inputs[0], *self._parameters, outputs[0], accumulate)

    def values(self, x: Array) -> Array:
        """`run`, in fewer steps."""
        y = self.outputs[0].new()
        self._plan.fill(self.inputs[0].adopt(x), *self._parameters, y, False)
        return y


class Backward(Plan):
    """From the result's gradient, the input and the weight, to the gradients of the input, the weight and the bias."""

    summable = 3

    def __init__(self, resolved: Resolved, weight_shape: Shape) -> None:
        self._resolved, problem = resolved, resolved.problem
        shapes = [weight_shape] + [problem.output_shape[1:2]] * problem.has_bias
        parameters = [Dense.ordered(shape, problem.dtype, tuple(range(len(shape)))) for shape in shapes]
        self.inputs, self.outputs = [resolved.output, resolved.input, parameters[0]], [resolved.input, *parameters]

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        grad, x, weight = inputs
        self._resolved.input_gradient(grad, weight, outputs[0], accumulate)
        self._resolved.weight_gradient(grad, x, outputs[1])
        for result in outputs[2:]:
            self._resolved.bias_gradient(grad, result)
