"""How the blocks of one task lie in scratch, and the routines that move them there and back."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from sash.codegen.schedule import link
from sash.codegen.sizes import round_up
from sash.convolution.blocking import Blocking, even_blocks
from sash.convolution.contraction import Contraction
from sash.convolution.factors import Factors
from sash.convolution.staging import SpanKind, Stager, StageSheet, Transfer
from sash.jit.target import Target
from sash.jit.types import Type

MOST_FILTERS = 128  # Each further block of filters stages the patch again, which at this width costs a few percent.
_MOST_GROUP_CHANNELS = 256
_MOST_TAPS_OF_WIDE_CELLS = 64


class Cells(NamedTuple):
    """The planner's view of a `CellLayout`, which holds for all the blocks of a layer."""

    narrowest: int
    planes: int
    plane_pitch: int

    @property
    def pitch(self) -> int:
        return self.planes * self.plane_pitch

    def transfer(self, element: Type, target: Target, *, channels_last: bool) -> Transfer:
        lanes = target.vector_bytes // element.bytes
        narrow_width = self.narrowest if self.narrowest < lanes else 0
        return Transfer(element, channels_last, lanes, narrow_width, self.planes, self.pitch == 1)

    def stager(self, factors: Factors, kinds: Sequence[SpanKind], target: Target, *, channels_last: bool) -> Stager:
        transfer = self.transfer(factors.products.accumulator, target, channels_last=channels_last)
        return Stager(link(StageSheet(factors, transfer, *kinds[-2:]), target), factors, tuple(kinds[:-2]))


class TaskBlock(NamedTuple):
    """What one task computes of a tile: some filters, or some groups if those are in the lanes, and their panels."""

    lanes: range
    panels: range


class TaskBlocks(NamedTuple):
    blocks: list[TaskBlock]
    input: Cells
    output: Cells
    # For each panel, these say where its lanes lie within a cell of the input, and within one of the output.
    panel_offsets: list[tuple[int, int]]


def task_blocks(contraction: Contraction, blocking: Blocking, most_filters: int = MOST_FILTERS) -> TaskBlocks:
    """Share the panels out among tasks. This may differ between sizes, since packing does not depend on it."""
    if blocking.lanes_hold == "groups":
        return _of_groups(contraction, blocking)
    panels, blocks, offsets = blocking.panels, list[TaskBlock](), list[tuple[int, int]]()
    together = 1 if blocking.lanes_hold == "cells" else max(1, most_filters // panels[0].width)
    count = -(-len(panels) // together)
    edges = [len(panels) * number // count for number in range(count + 1)]
    # A last panel that is not even a vector wide joins its neighbour, because a transfer moves whole vectors.
    if count > 1 and edges[-2] == len(panels) - 1 and panels[-1].used < min(blocking.lanes, panels[0].used):
        del edges[-2]
    for numbers in map(range, edges, edges[1:]):
        first, last = panels[numbers[0]], panels[numbers[-1]]
        blocks.append(TaskBlock(range(first.filter, last.filter + last.used), numbers))
        offsets += [(0, panels[number].filter - first.filter) for number in numbers]
    widest = max(sum(panels[number].width for number in block.panels) for block in blocks)
    input = Cells(min(map(len, blocking.channel_blocks)), 1, blocking.most_channels)
    return TaskBlocks(blocks, input, Cells(min(len(block.lanes) for block in blocks), 1, widest), offsets)


def _of_groups(contraction: Contraction, blocking: Blocking) -> TaskBlocks:
    filters, channels, lanes = contraction.filters, contraction.channels, blocking.lanes
    # With channels last, a wide block reads whole cache lines. With channels first, each channel is its own stream.
    # The cells under a large window stay in L1 only if they are narrow, since wide ones fall into few of its sets.
    is_wide = contraction.source_channels_last and prod(contraction.kernel) <= _MOST_TAPS_OF_WIDE_CELLS
    most = max(16, _MOST_GROUP_CHANNELS // max(filters, channels)) if is_wide else 16
    groups = even_blocks(contraction.groups, most, lanes)
    narrowest, pitch = min(map(len, groups)), round_up(max(map(len, groups)), lanes)
    blocks = [TaskBlock(own, range(own.start // lanes * filters, -(-own.stop // lanes) * filters)) for own in groups]
    offsets = [
        (panel.group - block.lanes.start, panel.filter * pitch + panel.group - block.lanes.start)
        for block in blocks
        for panel in blocking.panels[block.panels.start : block.panels.stop]
    ]
    return TaskBlocks(blocks, Cells(narrowest, channels, pitch), Cells(narrowest, filters, pitch), offsets)
