"""Which cache lines a block of an array takes."""

import numpy as np

from sash.geometry.axes import ceil_div
from sash.kernels.convolution.fetching import Lines
from sash.kernels.convolution.multiply import Multiply
from sash.kernels.convolution.transfer import Block
from sash.kernels.schedule import Late, Table
from sash.plans.convolution.tiling import outer_sum
from sash.plans.plan import known
from sash.problems import Array
from sash.runtime.memory import CACHE_LINE

_MOST_LINES = 8192  # what fits into L2
_MOST_AT_ONCE = 64  # more would only wait for each other


def lines_of(block: Block, multiply: Multiply) -> Lines:
    extents = [(block.width * block.planes, known(block.channel_pitch))]
    for axis in block.axes:
        pitch = known(axis.pitch)
        extents += [(known(axis.pieces), known(axis.gap) * pitch), (known(axis.length), known(axis.step) * pitch)]
    run, outer = block.element.bytes, list[Array]()  # what lies in a row is one run
    for step, count in sorted((step * block.element.bytes, count) for count, step in extents if count > 1):
        if step <= max(run, CACHE_LINE) and not outer:
            run += (count - 1) * step
        else:
            outer.insert(0, np.arange(min(count, _MOST_LINES)) * step)
    terms = [*outer, np.arange(0, min(run + CACHE_LINE // 2, _MOST_LINES * CACHE_LINE), CACHE_LINE)]
    offsets = outer_sum(terms) if np.prod([len(term) for term in terms]) <= _MOST_LINES else np.zeros(1)
    tiles = known(multiply.panel_count) * ceil_div(known(multiply.row_ends[-1]), multiply.tile.rows)
    return Lines(Table(offsets), Late(len(offsets)), Late(min(ceil_div(len(offsets), tiles), _MOST_AT_ONCE)))
