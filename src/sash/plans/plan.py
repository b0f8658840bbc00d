"""What every plan does around its kernels."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from math import prod

import numpy as np

from sash.errors import SashError
from sash.jit.binding import lock
from sash.jit.compiler import Library
from sash.jit.target import Target
from sash.kernels.schedule import Schedule, generate, split
from sash.plans.layout import Dense
from sash.problems import Array
from sash.runtime.job import Job
from sash.runtime.lazy import cached_property

_LARGEST_SCRATCH = 2**36  # for each thread; ordinary calls take 2**18
MOST_LOADED = 512
_loaded: OrderedDict[Hashable, Library] = OrderedDict()


def make_job(schedule: Schedule, target: Target, work: int) -> Job:
    """Compile the schedule, unless one that differs in late sizes alone is loaded. `work` is in bytes moved."""
    if (scratch := known(schedule.scratch_bytes())) > _LARGEST_SCRATCH:
        raise SashError(f"these windows need {scratch} bytes of scratch, past the limit of 2**36. Shrink their span.")
    sizes: list[int] = []
    key = target, split(schedule, sizes)
    with lock:  # threads that want the same kernel compile it once
        library = _loaded.pop(key, None) or Library(generate(schedule, target), target, "kernel")
        _loaded[key] = library
        if len(_loaded) > MOST_LOADED:
            _loaded.popitem(last=False)
    return Job(library, sizes, prod(map(known, schedule.tasks())), scratch, work)


def known(size: object) -> int:
    """A schedule's sizes are plain numbers until it is compiled."""
    assert isinstance(size, int)
    return size


class Plan(ABC):
    inputs: Sequence[Dense]
    outputs: Sequence[Dense]
    summable = 1  # how many of the first outputs can be added into; the rest are indices

    @abstractmethod
    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        """All arrays are dense. `accumulate` adds into the first output."""

    def run(self, *inputs: Array) -> list[Array]:
        outputs = [dense.new() for dense in self.outputs]
        self.fill([*map(Dense.adopt, self.inputs, inputs)], outputs, False)
        return outputs

    def run_into(self, inputs: Sequence[Array], given: Sequence[Array | None], accumulate: bool) -> list[Array]:
        """An output that a kernel cannot write, or that overlaps an input, goes through a temporary."""
        used = [*map(Dense.adopt, self.inputs, inputs)]
        outputs = []
        for number, (dense, array) in enumerate(zip(self.outputs, given, strict=True)):
            usable = array is not None and dense.holds(array) and not any(np.may_share_memory(array, x) for x in used)
            usable = usable and not (accumulate and 0 < number < self.summable)
            outputs.append(array if array is not None and usable else dense.new())
        self.fill(used, outputs, accumulate and outputs[0] is given[0])
        for number, (array, result) in enumerate(zip(given, outputs, strict=True)):
            if array is not None and array is not result:
                array[...] = array + result if accumulate and number < self.summable else result
                outputs[number] = array
        return outputs


class KernelPlan(Plan):
    """A plan with one kernel, in variants that are compiled when first used."""

    target: Target

    @abstractmethod
    def schedule(self, *, accumulate: bool = False) -> Schedule: ...

    @cached_property
    def _jobs(self) -> dict[Hashable, Job]:
        return {}

    def job(self, **variant: bool) -> Job:
        key = tuple(variant.items())
        if key not in self._jobs:
            work = sum(dense.size for dense in (*self.inputs, *self.outputs))
            self._jobs[key] = make_job(self.schedule(**variant), self.target, work)
        return self._jobs[key]
