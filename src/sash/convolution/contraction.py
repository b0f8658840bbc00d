"""A convolution or its transpose as one thing, a contraction, with the sizes of the image kept apart.

Along an axis, each *position* has one output for each *phase*, and each phase sums some shifted inputs:

    output[position * phases + phase] = sum over the phase's taps of input[position * input stride + shift] * weight

A forward convolution has one phase. A transposed one has as many as its stride, and an input stride of 1. So no zeros
are inserted between its inputs, and no two positions write the same output.
"""

import functools
from collections.abc import Mapping
from math import gcd, prod
from typing import NamedTuple

from sash.codegen.epilogue import TypedEpilogue
from sash.errors import SashError
from sash.geometry.axes import Shape, has_nonzero_border
from sash.geometry.borders import Border
from sash.jit.products import Products
from sash.jit.types import BF16, Type
from sash.problems import LARGEST_EXACT_FLOAT32, Convolution
from sash.runtime.layout import Layout
from sash.runtime.steps import Operand

MOST_PHASES = 2**16  # Planning lists them one by one.


class Tap(NamedTuple):
    shift: int
    number: int  # This counts in the packed kernel, which is flipped if it is transposed, so it grows with the shift.


class AxisTaps(NamedTuple):
    """What one axis of a contraction does, whatever its size. The defaults are those of the batch."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    left: int = 0
    border: Border | None = None
    transposed: bool = False
    phases: int = 1  # An output that is shorter than the stride has fewer phases.

    @property
    def input_stride(self) -> int:
        return 1 if self.transposed else self.stride

    @property
    def has_one_phase(self) -> bool:
        """Whether every output sums all the taps."""
        return not self.transposed or self.stride == 1

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == self.stride == 1 and self.left == 0

    @property
    def taps(self) -> list[list[Tap]]:
        """The taps of each phase, in order of shift."""
        return _taps(self)

    @property
    def first_and_gap(self) -> tuple[int, int]:
        """Every tap's shift is the first plus a multiple of the gap. With one shift, the gap is 0."""
        shifts = [tap.shift for phase in self.taps for tap in phase] or [0]
        first = min(shifts)
        return first, gcd(*(shift - first for shift in shifts))

    @property
    def gaps(self) -> list[list[Tap]]:
        """The taps again, with each shift as that multiple."""
        first, gap = self.first_and_gap
        return [[Tap((shift - first) // (gap or 1), number) for shift, number in phase] for phase in self.taps]


@functools.lru_cache(maxsize=64)
def _taps(axis: AxisTaps) -> list[list[Tap]]:
    if not axis.transposed:
        return [[Tap(tap * axis.dilation - axis.left, tap) for tap in range(axis.kernel)]]
    phases: list[list[Tap]] = [[] for _ in range(axis.phases)]
    for number in range(axis.kernel):
        steps, phase = divmod((axis.kernel - 1 - number) * axis.dilation - axis.left, axis.stride)
        if phase < axis.phases:
            phases[phase].append(Tap(-steps, number))
    return phases


class Contraction(NamedTuple):
    """All that the kernels of a layer and the packing of its weights depend on."""

    groups: int
    filters: int  # A group writes so many channels,
    channels: int  # and reads so many.
    axes: tuple[AxisTaps, ...]  # The batch comes first.
    source: Type
    products: Products
    epilogue: TypedEpilogue
    source_channels_last: bool
    destination_channels_last: bool  # The residual is laid out in the same way.
    factors: Type | None = None  # The weights fit in this type, or may be rounded to it. So a dot product may serve.
    sums_exactly_in_float32: bool = False  # Integers may then take any strategy of floats but Winograd's.

    @property
    def accumulator(self) -> Type:
        return self.products.accumulator

    @property
    def words(self) -> int:
        """A group's channels fill so many. Without a dot product, each is a word by itself."""
        return -(-self.channels // self.products.k)

    @property
    def has_zero_point(self) -> bool:
        return self.source.bytes == 1

    @property
    def kernel(self) -> Shape:
        return tuple(axis.kernel for axis in self.axes[1:])

    @property
    def transposed(self) -> bool:
        return self.axes[-1].transposed


class AxisSizes(NamedTuple):
    inputs: int
    outputs: int
    source_pitch: int
    destination_pitch: int
    residual_pitch: int


class ImageSizes(NamedTuple):
    """What a call adds to its contraction."""

    axes: list[AxisSizes]
    source_channel_pitch: int
    destination_channel_pitch: int
    residual_channel_pitch: int


def channels_last_in(layout: Layout) -> bool | None:
    """Kernels put either the channels or the last axis in the lanes. None says that neither is contiguous."""
    shape, _, pitches = layout
    if shape[1] > 1 and pitches[1] == 1:
        return True
    if shape[-1] == 1 or pitches[-1] == 1:
        return False
    return True if shape[1] == 1 else None


def describe(problem: Convolution, operands: Mapping[str, Operand]) -> tuple[Contraction, ImageSizes]:
    """The operands are (batch, channels, *spatial). Transposed, any border is taken to be empty."""
    source, destination = operands["source"].layout, operands["destination"].layout
    residual = operands["residual"].layout if problem.epilogue.residual else destination
    axes = [_BATCH]
    if problem.transposed:
        written, read = problem.channels, problem.filters
        for axis in problem.windows:
            phases = min(axis.stride, axis.size)
            axes.append(AxisTaps(axis.kernel, axis.stride, axis.dilation, axis.left, None, True, phases))
        if (phases := prod([axis.phases for axis in axes])) > MOST_PHASES:
            raise SashError(
                f"strides that multiply to {phases} are past the limit of 2**16 for a transposed convolution or an "
                "input's gradient. Shrink them."
            )
    else:
        written, read = problem.filters, problem.channels
        axes += [AxisTaps(axis.kernel, axis.stride, axis.dilation, axis.left, axis.border) for axis in problem.windows]

    columns = source.shape, destination.shape, source.pitches, destination.pitches, residual.pitches
    sizes = [*map(AxisSizes, *columns)]
    channels = sizes.pop(1)
    source_last, destination_last = bool(channels_last_in(source)), bool(channels_last_in(destination))
    # With channels first a row has no gaps. A row of one cell may state any pitch, which a joined row must not inherit.
    if not source_last and sizes[-1].inputs == 1:
        sizes[-1] = sizes[-1]._replace(source_pitch=1)
    if not destination_last and sizes[-1].outputs == 1:
        sizes[-1] = sizes[-1]._replace(destination_pitch=1, residual_pitch=1)
    for number in range(1, len(axes)):
        if axes[number].is_pointwise and axes[number - 1].is_pointwise:
            _join(sizes, number)

    products, epilogue = (
        Products.plain(Type.of(problem.types.accumulator)),
        TypedEpilogue.of(problem.epilogue, operands),
    )
    types, orders = (Type.of(source.dtype), products, epilogue), (source_last, destination_last)
    contraction = Contraction(problem.groups, written, read, tuple(axes), *types, *orders)
    if problem.types.has_zero_point:
        is_exact = problem.largest_sum <= LARGEST_EXACT_FLOAT32
        contraction = contraction._replace(factors=Type.of(problem.types.weights), sums_exactly_in_float32=is_exact)
    elif problem.types.rounds_to_bfloat16 and not has_nonzero_border(problem.windows):
        contraction = contraction._replace(factors=BF16)
    return contraction, ImageSizes(sizes, *channels[2:])


_BATCH = AxisTaps()


def _join(sizes: list[AxisSizes], number: int) -> None:
    """Make one long row of a pointwise axis and the one before it, if every operand has no gap between them."""
    outer, (cells, outputs, *pitches) = sizes[number - 1], sizes[number]
    if outer.inputs == outer.outputs and cells == outputs and [*outer[2:]] == [cells * pitch for pitch in pitches]:
        sizes[number - 1] = AxisSizes(1, 1, 0, 0, 0)
        sizes[number] = AxisSizes(cells * outer.inputs, cells * outer.inputs, *pitches)
