"""A convolution's programs, for arrays in a framework's own order of axes. Kernels see only addresses."""

import functools

from sash.geometry.axes import Shape
from sash.ops.weights import WeightFormat
from sash.problems import Convolution
from sash.programs import convolution
from sash.programs.arrays import ArrayProgram
from sash.runtime.layout import ArrayForm, Layout, has_channels_last, stand_in
from sash.runtime.program import Program


@functools.lru_cache(maxsize=1024)
def weight_pitches(format: WeightFormat, shape: Shape, pitches: Shape, canonical_shape: Shape) -> Shape:
    """The pitches of a framework's weights, seen as (groups, filters, channels, *kernel)."""
    return format.view(stand_in(shape, pitches), canonical_shape).strides


class ArrangedConvolution:
    """A problem, and how the caller's input and weights lie in memory."""

    def __init__(
        self,
        problem: Convolution,
        strides: Shape,
        format: WeightFormat,
        weights: Layout,
        *,
        channels_last: bool,
        allows_winograd: bool,
    ) -> None:
        """`strides` are the input's. `channels_last` says where the framework puts that axis, whatever the strides."""
        self.problem, self._format, self._weights, rank = problem, format, weights, len(problem.windows)
        self._axes = (0, *range(2, rank + 2), 1) if channels_last else tuple(range(rank + 2 - len(strides), rank + 2))
        by_axis = dict(zip(self._axes, strides, strict=True))
        canonical = tuple([by_axis.get(axis, 0) for axis in range(rank + 2)])
        lies_last = has_channels_last(problem.input_shape, canonical, by_default=channels_last)
        self.arrangement = convolution.Arrangement(lies_last, self._canonical(weights), allows_winograd)

    def _canonical(self, weights: Layout) -> Shape:
        return weight_pitches(self._format, weights.shape, weights.pitches, self.problem.weight_shape)

    def _form(self, layout: Layout) -> ArrayForm:
        return ArrayForm(layout.transposed(self._axes))

    def forward(self, *, is_frozen: bool) -> ArrayProgram[convolution.ForwardProgram]:
        """It takes the input, the weights, perhaps the bias, and the packed weights if it is frozen."""
        arrays = ArrayProgram(convolution.forward, self.problem, self.arrangement, is_frozen)
        arrays.inputs[:2] = self._form(arrays.program.inputs[0]), ArrayForm(self._weights)
        arrays.outputs = [self._form(arrays.program.outputs[0])]
        return arrays

    def backward(self) -> ArrayProgram[Program]:
        """It takes the result's gradient, the input and the weights."""
        gradient = Layout.dense(self._weights.shape, self._weights.dtype)
        wanted = convolution.WantedGradients(True, self._canonical(gradient), self.problem.epilogue.bias)
        arrays = ArrayProgram(convolution.backward, self.problem, self.arrangement, wanted)
        arrays.inputs = [*map(self._form, arrays.program.inputs[:2]), ArrayForm(self._weights)]
        arrays.outputs[:2], arrays.summable = (arrays.inputs[1], ArrayForm(gradient)), 3
        return arrays
