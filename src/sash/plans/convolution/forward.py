"""The plan of a convolution or a transposed convolution, on arrays of (batch, channels, *spatial)."""

import functools
from collections.abc import Callable

import numpy as np

from sash.geometry.axes import Shape
from sash.jit.target import Target
from sash.kernels.convolution.winograd import NOT_FINITE
from sash.plans.convolution import depthwise, winograd
from sash.plans.convolution.blocking import dense, prefers_depthwise
from sash.plans.convolution.contraction import Contraction
from sash.plans.convolution.direct import DirectChoice
from sash.plans.convolution.packing import Packing
from sash.plans.layout import Dense, Order
from sash.plans.plan import make_job
from sash.problems import Array, Convolution
from sash.runtime.job import BYTES_A_CYCLE, Job
from sash.runtime.memory import allocate_bytes

Choice = DirectChoice | winograd.WinogradChoice


def is_planar(shape: Shape, strides: Shape) -> bool:
    """Whether to treat an array as channels first. With a single channel it is both, and is taken as first."""
    spatial = [abs(stride) for size, stride in zip(shape[2:], strides[2:], strict=True) if size > 1]
    return shape[1] == 1 or not spatial or abs(strides[1]) >= min(spatial)


def order_of(rank: int, *, planar: bool) -> Order:
    return tuple(range(rank)) if planar else (0, *range(2, rank), 1)


def direct_choice(contraction: Contraction, target: Target) -> DirectChoice:
    if prefers_depthwise(contraction, target):
        return min(depthwise.choices(contraction, target), key=lambda choice: choice.cycles)
    return DirectChoice(contraction, dense(contraction, target), target)


def element_pitches(weight: Array) -> Shape:
    return tuple(stride // weight.itemsize for stride in weight.strides)


@functools.lru_cache(maxsize=1024)
def _packing_job(packing: Packing, pitches: Shape, target: Target) -> Job:
    return make_job(packing.pack(pitches), target, packing.size * BYTES_A_CYCLE)


class Weights:
    """Weights of (groups, filters, channels, *kernel) and a bias, packed when a plan first needs them so."""

    def __init__(self, weight: Array, bias: Array | None) -> None:
        self._weight = weight if weight.dtype.isnative and weight.flags.aligned else weight.astype(weight.dtype.name)
        working = np.float64 if weight.itemsize == 8 else np.float32
        filters = weight.shape[0] * weight.shape[1]
        self.bias = np.zeros(filters, working) if bias is None else np.array(bias, working)
        self._packed: dict[Packing, Array] = {}

    def packed(self, packing: Packing, target: Target) -> Array:
        packed = self._packed.get(packing)
        if packed is None:
            packed = allocate_bytes(packing.size * packing.working.bytes)
            _packing_job(packing, element_pitches(self._weight), target)(self._weight, packed)
            self._packed[packing] = packed
        return packed


class ConvolutionPlan:
    def __init__(
        self,
        problem: Convolution,
        target: Target,
        *,
        transposed: bool,
        planar: bool,
        allows_winograd: bool,
        choose: Callable[[Contraction, Target], Choice] | None = None,
    ) -> None:
        self.target, self.transposed = target, transposed
        shapes = (problem.image_shape, problem.features_shape)[:: -1 if transposed else 1]
        self.input, self.output = (
            Dense.ordered(shape, problem.dtype, order_of(len(shape), planar=planar)) for shape in shapes
        )
        self._jobs: dict[tuple[bool, bool], Job] = {}
        if self.output.size:
            contraction = Contraction.of(problem, transposed=transposed, planar=planar)
            self.direct = direct_choice(contraction, target)
            choices: list[Choice] = [self.direct, *(winograd.choices(contraction, target) if allows_winograd else ())]
            cheapest = min(choices, key=lambda choice: choice.cycles)
            self.choice = choose(contraction, target) if choose else cheapest

    def weights(self, weight: Array, bias: Array | None) -> Weights:
        """From those of the forward convolution."""
        return Weights(weight.swapaxes(1, 2) if self.transposed else weight, bias)

    def fill(self, x: Array, weights: Weights, output: Array, accumulate: bool) -> None:
        # Winograd may have to be undone, and what was added cannot be taken back.
        if self.output.size and self._run(self.direct if accumulate else self.choice, x, weights, output, accumulate):
            self._run(self.direct, x, weights, output, accumulate)

    def _run(self, choice: Choice, x: Array, weights: Weights, output: Array, accumulate: bool) -> bool:
        key = choice is self.direct, accumulate
        if key not in self._jobs:
            work = int(choice.cycles * BYTES_A_CYCLE)
            self._jobs[key] = make_job(choice.schedule(accumulate=accumulate), self.target, work)
        return self._jobs[key](x, weights.packed(choice.packing, self.target), weights.bias, output) == NOT_FINITE
