"""The depthwise strategy, for one small filter on each channel."""

from dataclasses import dataclass, replace
from math import prod

from sash.geometry.axes import Axis
from sash.jit.target import Target
from sash.kernels.convolution.depthwise import Depthwise, Slide
from sash.kernels.rows import Row
from sash.kernels.schedule import Late
from sash.plans import rows
from sash.plans.convolution.blocking import single_panel
from sash.plans.convolution.choice import Choice
from sash.plans.convolution.contraction import Contraction, Line
from sash.plans.convolution.direct import LONGEST_CHAIN
from sash.plans.convolution.packing import Packing
from sash.plans.sizes import balanced

_WIDEST = 11  # taps along the row, which are unrolled
_SUMS = 8  # in registers; or 7, which divides the planes of most networks
_TASK_ELEMENTS = 8 * 1024

# Rough costs, in cycles.
_STARTING_A_ROW = 5
_WRITING_A_VECTOR = 4


def choices(contraction: Contraction, target: Target) -> list["DepthwiseChoice"]:
    lines, lanes = contraction.lines[1:], target.vector_bytes // contraction.working.bytes
    if contraction.filters * contraction.channels > 1 or any(len(line.phases) > 1 for line in lines):
        return []
    if not 1 <= contraction.taps <= LONGEST_CHAIN or lines[-1].taps > _WIDEST:
        return []
    axes = [Axis(1, 1)] * (len(lines) == 1) + [_axis(line) for line in lines]
    across, groups = axes[-1], contraction.groups
    if not across.is_occupied:
        return []
    if contraction.planar or groups == 1:
        found = rows.along_lanes(across, 1, lanes, _SUMS // 2)
        mostly_edge = groups >= lanes and 2 * across.kernel >= across.size  # then groups in the lanes shuffle less
        if found is None or mostly_edge or across.stride not in (1, 2, 4) or across.stride > found[1]:
            return []
        return [DepthwiseChoice(contraction, axes, *found, depth=1, width=1)]
    if groups < lanes:
        return []
    # Two vectors use a whole cache line at once, but a wide filter gains more from a long block.
    vectors = 2 if groups >= 2 * lanes and across.kernel <= 3 else 1
    outputs = 7 if vectors == 1 and across.outputs % 7 == 0 else _SUMS // vectors
    free = target.registers - across.kernel - (1 if target.fuses else 3)  # beside the weights, a cell and a product
    row = rows.across_lanes(across, groups, min(outputs, free))
    return [DepthwiseChoice(contraction, axes, row, lanes, groups, vectors * lanes)] if row else []


def _axis(line: Line) -> Axis:
    shifts = [link.shift for link in line.phases[0]]
    axis = Axis(line.inputs, len(shifts), line.stride, shifts[1] - shifts[0] if shifts[1:] else 1, -shifts[0])
    return replace(axis, right=rows.reach(axis, line.outputs) - axis.left - axis.size)


@dataclass(eq=False)
class DepthwiseChoice(Choice):
    contraction: Contraction
    axes: list[Axis]
    row: Row
    lanes: int
    depth: int
    width: int

    def __post_init__(self) -> None:
        self.packing = Packing.of(self.contraction, single_panel(self.contraction, (self.width, 1, 1), 0))

    @property
    def cycles(self) -> float:
        contraction, across, block = self.contraction, self.axes[-1], self.row.blocks[0]
        vectors = len(block.vectors(self.width, self.lanes))
        a_row = _STARTING_A_ROW + vectors * across.kernel * (0.5 if self.depth > 1 else 0.6 * across.stride)
        a_block = contraction.taps // across.kernel * a_row + vectors * _WRITING_A_VECTOR
        outputs = contraction.groups * prod(line.outputs for line in contraction.lines)
        return a_block * outputs / (block.outputs * self.width)

    def schedule(self, *, accumulate: bool = False) -> Depthwise:
        contraction, (*_, down, across) = self.contraction, self.axes
        slides = tuple(
            Slide(Late(axis.size), Late(axis.outputs), Late(axis.left), axis.kernel, axis.stride, axis.dilation)
            for axis in self.axes
        )
        slides = (*slides[:-1], replace(slides[-1], left=across.left))
        return Depthwise(
            contraction.element, contraction.working, self.lanes, Late(contraction.lines[0].outputs),
            Late(contraction.groups // self.depth), self.depth, self.width, slides,
            Late(balanced(down.outputs, _TASK_ELEMENTS // (across.outputs * self.depth))), self.row, accumulate,
        )  # fmt: skip
