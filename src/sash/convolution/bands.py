"""Running consecutive convolutions band by band, so that the images between them never leave L2.

    input      expanded     depthwise    output
    +-----+    +-------+    +-------+    +-----+     A *band* is some rows of the last layer's output, and the rows of
    |#####| -> |#######| -> |       |    |     |     each layer before it that those need. One task computes it, in
    |#####|    |#######|    |#######| -> |#####|     scratch. Rows in a halo are computed by both neighbours.
    |#####|    |#######|    |       |    |     |

Each layer keeps the strategy that it has for the whole image, so the bands change no bit of the result.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

from sash.codegen.sequences import sequence_step
from sash.codegen.sizes import round_up
from sash.convolution import planning
from sash.geometry.axes import ceil_div, hull, inside
from sash.jit.target import Target
from sash.problems import Convolution
from sash.runtime.layout import Layout
from sash.runtime.steps import Buffer, Operand, Step

_MOST_JOINED = 4
_FEWEST_POSITIONS = 96  # A smaller band would spend much of its time in reading the weights.
_MOST_BANDS = 512  # Each is planned by itself.


class PlannedLayer(NamedTuple):
    """A convolution as it is planned for the whole image. Its operands include the packed weights."""

    problem: Convolution
    operands: Mapping[str, Operand]
    planned: planning.Planned

    @property
    def may_be_cut(self) -> bool:
        """Winograd's squares would move with the bands, and change the rounding."""
        problem, (steps, packing, _) = self.problem, self.planned
        if len(steps) != 1 or steps[0].fallback or not packing or problem.transposed or not problem.windows:
            return False
        return problem.windows[0].border is None and problem.windows[0].is_occupied


def joined(layers: Sequence[PlannedLayer], target: Target) -> Iterator[tuple[range, list[Step]]]:
    """Each layer reads the one before it, and nothing else does. Give ranges of them, each with its steps."""
    first = 0
    while first < len(layers):
        end, steps = first + 1, layers[first].planned.steps
        longest = first
        while longest + 1 < len(layers) and _is_worth_joining(layers[longest], layers[longest + 1], target):
            longest += 1
        for last in range(min(longest, first + _MOST_JOINED - 1), first, -1):
            if step := _in_bands(layers[first : last + 1], target):
                end, steps = last + 1, [step]
                break
        yield range(first, end), steps
        first = end


def _is_worth_joining(first: PlannedLayer, second: PlannedLayer, target: Target) -> bool:
    """A smaller image stays in the cores' caches anyway, because each reads the part that it wrote."""
    is_large = first.operands["destination"].layout.size > target.cores * target.l2_bytes
    return is_large and first.may_be_cut and second.may_be_cut


def _in_bands(layers: Sequence[PlannedLayer], target: Target) -> Step | None:
    last, between = layers[-1].problem, [layer.operands["destination"].layout.size for layer in layers[:-1]]
    if sum(layer.operands["packed"].layout.size for layer in layers) > target.l2_bytes:
        return None
    # Two images are alive at a time, and take at most three quarters of the cache.
    largest, rows = max(map(sum, pairwise([0, *between]))), last.windows[0].outputs
    count = ceil_div(largest, last.batch * (3 * target.l2_bytes // 4))
    count = min(round_up(count, ceil_div(2 * target.cores, last.batch)), rows)
    positions = rows // count * prod(axis.outputs for axis in last.windows[1:])
    if positions < _FEWEST_POSITIONS or last.batch * count > _MOST_BANDS:
        return None
    bands = [_rows_of_each(layers, range(rows * band // count, rows * (band + 1) // count)) for band in range(count)]
    repeating = sum(
        layer.planned.steps[0].cycles
        * (sum(len(band[number + 1]) for band in bands) / layer.problem.windows[0].outputs - 1)
        for number, layer in enumerate(layers)
    )
    if repeating > sum(between) / target.l3_bytes_a_cycle:
        return None
    sequences, private, alone = list[list[Step]](), set[Buffer](), replace(target, cores=1)
    for sample in range(last.batch):
        for band in bands:
            if (steps := _steps_of(layers, sample, band, private, alone)) is None:
                return None
            sequences.append(steps)
    return sequence_step(sequences, private, target)


def _rows_of_each(layers: Sequence[PlannedLayer], outputs: range) -> list[range]:
    """The rows that a band has of the input, and of each layer's output."""
    rows = [outputs]
    for layer in reversed(layers):
        axis = layer.problem.windows[0]
        rows.insert(0, inside(hull(axis, rows[0]), 0, axis.size))
    return rows


def _steps_of(
    layers: Sequence[PlannedLayer], sample: int, rows: Sequence[range], private: set[Buffer], target: Target
) -> list[Step] | None:
    """None says that some layer's strategy declines so few rows."""

    def section(operand: Operand, cells: range) -> Operand:
        _, channels, _, *rest = operand.layout.shape
        return operand.section([range(sample, sample + 1), range(channels), cells, *map(range, rest)])

    steps, source = list[Step](), section(layers[0].operands["source"], rows[0])
    for layer, (cells, outputs) in zip(layers, pairwise(rows), strict=True):
        problem, whole, (_, packing, name) = layer
        axis, operands = problem.windows[0], {**whole, "source": source}
        operands |= {own: section(whole[own], outputs) for own in ("destination", "residual") if own in whole}
        if layer is not layers[-1]:
            shape, order = operands["destination"].layout.shape, whole["destination"].layout.order
            operands["destination"] = Operand.temporary(Layout.dense(shape, whole["destination"].layout.dtype, order))
            assert isinstance(operands["destination"].memory, Buffer)
            private.add(operands["destination"].memory)
        own = axis.section(outputs, cells)
        own = replace(own, right=own.right + own.overhang, overhang=0)
        assert packing
        step = planning.step_like(
            replace(problem, batch=1, windows=(own, *problem.windows[1:])), operands, name, packing, target
        )
        if step is None:
            return None
        steps.append(step)
        source = operands["destination"]
    return steps
