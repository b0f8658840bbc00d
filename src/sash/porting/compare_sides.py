"""The two sides of a comparison, both seen in the first one's order of axes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sash.dialects._placing import resized
from sash.errors import SashError
from sash.geometry.axes import Shape, Windows
from sash.geometry.pads import AxisPad, InputPad
from sash.geometry.policies import Numbering
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation, blaming
from sash.ops.pooling import Pool, Unpool
from sash.ops.weights import WeightSizes
from sash.porting.input_pad import is_neutral, without_zeros

_ROOMY = 2**12  # cells, so that a window fits


@dataclass(frozen=True, slots=True)
class Placement:
    """An operation on one shape."""

    output_shape: Shape  # for a convolution, with the input's channels: its weights tell the output's
    windows: dict[int, Windows]  # none for an unpooling
    index_steps: Shape | None = None  # what a step along each axis adds to an index
    pads: dict[int, AxisPad] = field(default_factory=dict)  # The windows lie over the axes as these have padded them.
    pads_of_features: dict[int, AxisPad] = field(default_factory=dict)  # A transposed convolution has these instead.


@dataclass(frozen=True, slots=True)
class Side:
    op: Operation
    parameters: tuple[Shape, ...]  # of the weight and the bias
    order: tuple[int, ...]  # for each of its own axes, the first side's
    pad: InputPad | None = None

    def own(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.order)

    def padded(self, shape: Shape) -> Shape:
        """What the operation itself is given."""
        return self.pad.applied_to(self.own(shape)) if self.pad else self.own(shape)

    def shared(self, shape: Shape) -> Shape:
        return tuple(shape[self.order.index(axis)] for axis in range(len(shape)))

    def output_shape(self, shape: Shape) -> Shape:
        """In its own layout, after all of the operation's checks."""
        assert isinstance(self.op, Pool | Unpool | Convolve)
        return self.op.output_shape(*[self.padded(shape)] * (1 + isinstance(self.op, Unpool)), *self.parameters)

    def place(self, shape: Shape) -> Placement:
        """This checks the sizes of the sliding axes alone, and knows no limits."""
        op, shape = self.op, self.padded(shape)
        steps = None
        if isinstance(op, Convolve):
            with blaming(op):
                placed = op.place(shape, op.weights.read(self.parameters[0], None).kernel)
            own: Mapping[int, Windows] = dict(enumerate(placed, len(shape) - len(placed) - op.channels_last))
            sizes = [axis.size if op.transposed else axis.outputs for axis in placed]
            output_shape = resized(shape, list(own), sizes)
        elif isinstance(op, Pool):
            with blaming(op):
                own = op.place(shape)
            output_shape = resized(shape, list(own), [axis.outputs for axis in own.values()])
            steps = op.numbering.steps(shape, tuple(sorted(own))) if op.numbering else None
        else:
            assert isinstance(op, Unpool)
            with blaming(op):
                axes, output_shape = op.place(shape, None)
            own, steps = {}, Numbering().steps(output_shape, axes)
        if steps:  # no step is ever taken along an axis of one cell
            numbered = output_shape if isinstance(op, Unpool) else shape
            steps = self.shared(tuple(step * (size > 1) for step, size in zip(steps, numbered, strict=True)))
        pads = {self.order[number]: pad for number, pad in self.pad.by_axis(len(shape)).items()} if self.pad else {}
        windows, output_shape = {self.order[number]: own[number] for number in own}, self.shared(output_shape)
        if not (self.pad and isinstance(op, Convolve) and op.transposed):
            return Placement(output_shape, windows, steps, pads)
        if not is_neutral(self.pad, op):
            return Placement(output_shape, windows, pads_of_features=pads)
        shortened = map(without_zeros, placed, [pads.get(number, AxisPad()) for number in windows])
        return Placement(output_shape, dict(zip(windows, shortened, strict=True)))

    def weight_sizes(self, shape: Shape) -> WeightSizes | None:
        if not isinstance(self.op, Convolve):
            return None
        with blaming(self.op):
            rank = len(self.op.weights.read(self.parameters[0], None).kernel)
            channels = self.own(shape)[-1 if self.op.channels_last else -1 - rank] if len(shape) > rank else None
            return self.op.weights.read(self.parameters[0], channels)


def sliding_axes(side: Side, shape: Shape) -> tuple[int, ...]:
    """In the side's own order. It is asked on other sizes too, as it may refuse these."""
    op = side.op
    if isinstance(op, Convolve):
        rank = op.rank or (
            len(weight_sizes.kernel)
            if side.parameters and (weight_sizes := side.weight_sizes(shape))
            else len(shape) - 2
        )
        return tuple(range(len(shape))[slice(1, -1) if op.channels_last else slice(-rank, None)])
    for trial in (shape, _moved(shape, last=True), _moved(shape, last=False), (1, *[_ROOMY] * (len(shape) - 1))):
        try:
            if isinstance(op, Pool):
                return tuple(sorted(op.place(trial)))
            assert isinstance(op, Unpool)
            return op.place(trial, None)[0][2 * op.takes_shape :]  # ONNX counts indices in the batch and channels too
        except SashError:
            continue
    return ()


def paired(first: Side, second: Side, shape: Shape) -> tuple[Side, Side]:
    """Give the second side its own layout, and its own arrangement of the first's weights if it has none."""
    axes = tuple(range(len(shape)))
    layouts = sliding_axes(first, shape), sliding_axes(second, shape)
    if len(shape) > 2 and set(layouts) == {axes[2:], axes[1:-1]}:
        second = replace(second, order=_moved(axes, last=layouts[1] == axes[1:-1]))
    if isinstance(second.op, Convolve) and not second.parameters and (weight_sizes := first.weight_sizes(shape)):
        second = replace(second, parameters=parameters_for(second.op, weight_sizes, has_bias=len(first.parameters) > 1))
    return first, second


def parameters_for(op: Convolve, weight_sizes: WeightSizes, *, has_bias: bool) -> tuple[Shape, ...]:
    """The shapes in which `op` takes these weights. A layer has its own, and another call may refuse a bias."""
    if op.implied:
        with suppress(SashError):  # The comparison reports the refusal.
            return op.implied(weight_sizes.outputs(not op.transposed))
    return op.shapes_of(weight_sizes, has_bias=has_bias and op.takes_bias)


def _moved(entries: Shape, *, last: bool) -> Shape:
    """With the channels moved to the end, or back from there."""
    return (*entries[:1], *entries[2:], *entries[1:2]) if last else (*entries[:1], *entries[1:][-1:], *entries[1:-1])
