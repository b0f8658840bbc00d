"""Unfolding an image into columns, and folding columns back. Both sum some listed cells into each cell they write."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from sash.codegen.parameters import RunTime
from sash.codegen.records import table
from sash.codegen.schedule import Arguments, Schedule
from sash.codegen.sizes import power_of_two_below
from sash.jit.builder import Builder
from sash.jit.target import Target
from sash.jit.types import I64, Type
from sash.jit.values import Index, constant, pick
from sash.problems import Array, Convolution
from sash.runtime.layout import Layout
from sash.runtime.steps import Operand, Step

_MOST_SCATTERED_LANES = 8
_CYCLES_A_CELL, _CYCLES_A_VECTOR, _CYCLES_AN_ELEMENT = 6, 2.5, 1.5


def cycles(problem: Convolution, weights: Layout, target: Target) -> float:
    """Unless a filter lies with its channels last, those are moved one by one."""
    lanes = target.vector_bytes // problem.types.accumulator.itemsize
    a_channel = _CYCLES_A_VECTOR / lanes if weights.pitches[2] == 1 else _CYCLES_AN_ELEMENT
    cells = problem.batch * prod(axis.outputs * axis.kernel for axis in problem.windows)
    return cells * problem.groups * (_CYCLES_A_CELL + problem.channels * a_channel)


def _links(problem: Convolution, weights: Layout) -> tuple[Array, Array]:
    """For each tap of each window: its offset in the columns, and the number of its cell in the image, or -1."""
    cells = np.arange(problem.batch).reshape(-1, 1)  # The positions go down, and the taps across.
    offsets, is_real = np.zeros(1, np.int64), np.ones((problem.batch, 1), bool)
    for axis, pitch in zip(problem.windows, weights.pitches[3:], strict=True):
        own = np.add.outer(np.arange(axis.outputs) * axis.stride, np.arange(axis.kernel) * axis.dilation - axis.left)
        shape = len(cells) * axis.outputs, -1
        cells = (cells[:, None, :, None] * axis.size + own[:, None, :]).reshape(shape)
        is_real = (is_real[:, None, :, None] & ((own >= 0) & (own < axis.size))[:, None, :]).reshape(shape)
        offsets = np.add.outer(offsets, np.arange(axis.kernel) * pitch).ravel()
    rows = np.arange(len(cells)) * (problem.groups * prod(weights.shape[2:]))
    return np.add.outer(rows, offsets).ravel(), np.where(is_real, cells, -1).ravel()


def column_step(
    problem: Convolution, weights: Layout, image: Operand, columns: Operand, target: Target, *, folds: bool
) -> Step:
    """The image is dense, with its channels last. The columns are (positions, groups, one filter's weights)."""
    (offsets, cells), depth = _links(problem, weights), problem.groups * problem.channels
    in_image, in_columns = (problem.channels, 1), (prod(weights.shape[2:]), weights.pitches[2])
    if folds:
        order = np.argsort(cells, kind="stable")
        numbers = np.arange(prod(image.layout.shape) // depth + 1)
        lists = numbers[:-1] * depth, np.searchsorted(cells[order], numbers), offsets[order]
        operands, pitches = {"source": columns, "destination": image}, (in_columns, in_image)
    else:
        lists = offsets, np.append(0, np.cumsum(cells >= 0)), cells[cells >= 0] * depth
        operands, pitches = {"source": image, "destination": columns}, (in_image, in_columns)
    most_lanes = (
        target.vector_bytes // problem.types.accumulator.itemsize if weights.pitches[2] == 1 else _MOST_SCATTERED_LANES
    )
    read, written = ((RunTime(group), 1 if channel == 1 else RunTime(channel)) for group, channel in pitches)
    places, starts, terms = map(table, lists)
    lanes, sizes = (
        min(most_lanes, power_of_two_below(problem.channels)),
        (RunTime(problem.groups), RunTime(problem.channels)),
    )
    schedule = _SumCells(
        Type.of(problem.types.accumulator), lanes, RunTime(len(lists[0])), *sizes, places, starts, terms, read, written
    )
    return schedule.step(operands, target, cycles(problem, weights, target))


@dataclass(frozen=True)
class _SumCells(Schedule):
    """Cell n is written at `places[n]`. It is the sum of those at `terms[starts[n] : starts[n + 1]]`, in that order."""

    element: Type
    lanes: int
    cells: Index
    groups: Index
    channels: Index
    places: Index
    starts: Index
    terms: Index
    source_pitches: tuple[Index, Index]  # These lead from group to group, and from channel to channel.
    destination_pitches: tuple[Index, Index]

    def tasks(self) -> Sequence[Index]:
        return self.cells, self.groups

    def emit(self, code: Builder, arguments: Arguments) -> None:
        source, destination = (arguments.operands[name].of(self.element) for name in ("source", "destination"))
        places, starts, terms = (code.pointer(own, I64) for own in (self.places, self.starts, self.terms))
        (read_group, read), (written_group, written), lanes = self.source_pitches, self.destination_pitches, self.lanes
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (cell, group):
            first, end, place = (starts + cell).load(), (starts + cell + 1).load(), (places + cell).load()
            for ((channel, _),) in code.sweep(self.channels, lanes):
                total = code.variable(constant(code, self.element.by(lanes), 0))
                with code.loop(first, end) as term:
                    own = source + ((terms + term).load() + group * read_group + channel * read)
                    if isinstance(read, int):
                        total.set(total.get() + own.load(lanes))
                    else:
                        total.set(total.get() + pick([(own + n * read).load(1) for n in range(lanes)], range(lanes)))
                own = destination + (place + group * written_group + channel * written)
                if isinstance(written, int):
                    own.store(total.get())
                else:
                    for lane in range(lanes):
                        (own + lane * written).store(total.get().lane(lane))
