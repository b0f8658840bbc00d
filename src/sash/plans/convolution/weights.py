"""Weights that are packed when first needed."""

import functools

from sash.geometry.axes import Shape
from sash.jit.target import Target
from sash.plans.convolution.packing import Packing
from sash.plans.plan import make_job
from sash.problems import Array
from sash.runtime.job import BYTES_A_CYCLE, Job
from sash.runtime.memory import Memory, allocate_bytes


def element_pitches(weight: Array) -> Shape:
    return tuple(stride // weight.itemsize for stride in weight.strides)


@functools.lru_cache(maxsize=1024)
def _packing_job(packing: Packing, pitches: Shape, target: Target) -> tuple[Job, int]:
    return make_job(packing.pack(pitches), target, packing.size * BYTES_A_CYCLE), packing.size * packing.working.bytes


class Weights:
    """Weights of (groups, filters, channels, *kernel), packed when a plan first needs them so."""

    def __init__(self, memory: Memory, pitches: Shape) -> None:
        self._memory, self._pitches = memory, pitches
        self._packed: dict[Packing, Array] = {}

    def packed(self, packing: Packing, target: Target) -> Array:
        packed = self._packed.get(packing)
        if packed is None:
            job, size = _packing_job(packing, self._pitches, target)
            packed = allocate_bytes(size)
            job(self._memory, packed)
            self._packed[packing] = packed
        return packed
