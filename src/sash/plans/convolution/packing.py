"""The order of packed weights, and the kernels that put weights into it and take gradients out."""

from dataclasses import dataclass
from itertools import pairwise, product
from math import prod

import numpy as np

from sash.geometry.axes import Shape
from sash.jit.types import Type
from sash.kernels.convolution.packing import Pack, PackTransformed, Squares, Unpack
from sash.kernels.schedule import Late, Table
from sash.plans.convolution.blocking import Blocking
from sash.plans.convolution.contraction import Contraction
from sash.plans.convolution.tiling import outer_sum
from sash.problems import Array
from sash.runtime.lazy import cached_property

LineTaps = tuple[int, tuple[tuple[int, ...], ...]]  # an axis of the kernel, and the taps of each of its phases


@dataclass(frozen=True)
class Packing:
    """Plans that have the same one share packed weights."""

    blocking: Blocking
    lines: tuple[LineTaps, ...]  # slowest first
    element: Type
    working: Type
    outputs: int = 0  # Winograd's m; 0 if the weights are not transformed
    axes: int = 0  # how many of the first lines are transformed

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """It is looked up on every call."""
        return hash((self.blocking, self.lines, self.element, self.outputs))

    @staticmethod
    def of(contraction: Contraction, blocking: Blocking, transformed: Shape = (), outputs: int = 0) -> "Packing":
        order = [*transformed, *(axis for axis in range(len(contraction.lines)) if axis not in transformed)]
        lines = [contraction.lines[axis] for axis in order]
        taps = tuple((line.axis, tuple(tuple(link.tap for link in phase) for phase in line.phases)) for line in lines)
        return Packing(blocking, taps, contraction.element, contraction.working, outputs, len(transformed))

    @property
    def taps(self) -> int:
        """That are stored for each filter and channel."""
        return int((self.outputs + 2) ** self.axes) * prod(
            sum(map(len, phases)) for _, phases in self.lines[self.axes :]
        )

    @property
    def size(self) -> int:
        return self.blocking.packed_size(self.taps) * prod(self.blocking.counts)

    def _plain(self, pitches: Shape) -> Pack:
        """For weights (groups, filters, channels, *kernel) with so many elements between entries."""
        blocking, rows, panels, place = self.blocking, [], [], 0
        first = 0
        for phase in product(*(phases for _, phases in self.lines)):
            taps = [np.multiply(own, pitches[3 + axis]) for own, (axis, _) in zip(phase, self.lines, strict=True)]
            rows.append(outer_sum([*taps, np.arange(blocking.steps) * pitches[2]]))
            end = first + len(rows[-1])
            for panel in blocking.panels:
                panels.append((panel.group * pitches[0] + panel.filter * pitches[1], panel.used, place, first, end))
                place += (end - first) // 3**self.axes * blocking.tile.width
            first = end
        lane_pitch = 0 if blocking.lane_axis is None else pitches[blocking.lane_axis]
        # With several phases, each has only some of the taps, and they are seldom next to each other.
        transposes = len(rows) == 1 and lane_pitch != 1 and blocking.tile.width > 2
        return Pack(
            self.element, self.working, blocking.tile.width, blocking.blocks(self.taps), tuple(map(Late, pitches[:3])),
            1 if lane_pitch == 1 else Late(lane_pitch), Table(panels), Late(len(panels)), Table(np.concatenate(rows)),
            _squares(rows[0], 32 // self.working.bytes) if transposes else None,
        )  # fmt: skip

    def pack(self, pitches: Shape) -> Pack:
        if not self.axes:
            return self._plain(pitches)
        panel_size = (
            self.blocking.packed_size(self.taps) // len(self.blocking.panels) // (self.outputs + 2) ** self.axes
        )
        return PackTransformed(
            **vars(self._plain(pitches)),
            outputs=self.outputs,
            axes=self.axes,
            lanes=self.blocking.tile.lanes,
            panel_size=Late(panel_size),
        )

    def unpack(self, pitches: Shape, slabs: int) -> Unpack:
        return Unpack(**vars(self._plain(pitches)), slabs=Late(slabs))


def _squares(offsets: Array, side: int) -> Squares | None:
    """Cover the runs of consecutive offsets, if each is at least a side long."""
    rows = np.argsort(offsets, kind="stable")
    edges = [0, *np.flatnonzero(np.diff(offsets[rows]) != 1) + 1, len(rows)]
    if np.diff(edges).min() < side:
        return None
    starts = np.array([min(start, end - side) for begin, end in pairwise(edges) for start in range(begin, end, side)])
    covered = rows[starts[:, np.newaxis] + np.arange(side)]
    return Squares(side, Table(np.column_stack([offsets[covered[:, 0]], covered])), Late(len(starts)))
