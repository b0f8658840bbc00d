"""The plan of a convolution or a transposed convolution, on arrays of (batch, channels, *spatial)."""

from collections.abc import Callable, Sequence

import numpy as np

from sash.jit.target import Target
from sash.kernels.convolution.winograd import NOT_FINITE
from sash.plans.convolution import depthwise, groups, pointwise, rows, winograd
from sash.plans.convolution.blocking import dense, has_thin_groups
from sash.plans.convolution.choice import Choice, cheapest
from sash.plans.convolution.contraction import Contraction
from sash.plans.convolution.direct import DirectChoice
from sash.plans.convolution.weights import Weights, element_pitches
from sash.plans.layout import Dense, order_of
from sash.plans.plan import make_job
from sash.problems import Array, Convolution
from sash.runtime.job import BYTES_A_CYCLE, Job
from sash.runtime.lazy import cached_property
from sash.runtime.memory import Memory


def direct_choices(contraction: Contraction, target: Target) -> Sequence[Choice]:
    """All but Winograd's."""
    if found := depthwise.choices(contraction, target):
        return found
    if has_thin_groups(contraction, target):
        return groups.choices(contraction, target) + rows.choices(contraction, target)
    general = DirectChoice(contraction, dense(contraction, target), target)
    return [general, *rows.choices(contraction, target), *pointwise.choices(contraction, target)]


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
        self.target, self.transposed, self._working = target, transposed, problem.working_dtype
        shapes = (problem.image_shape, problem.features_shape)[:: -1 if transposed else 1]
        self.input, self.output = (
            Dense.ordered(shape, problem.dtype, order_of(len(shape), planar=planar)) for shape in shapes
        )
        self._jobs: dict[tuple[Choice, bool], Job] = {}
        if self.output.size:
            contraction = Contraction.of(problem, transposed=transposed, planar=planar)
            self._direct_choices = direct_choices(contraction, target)
            others = winograd.choices(contraction, target) if allows_winograd else []
            self.choice = choose(contraction, target) if choose else cheapest([*self._direct_choices, *others])

    @cached_property
    def direct(self) -> Choice:
        return cheapest(self._direct_choices)

    def weights(self, weight: Array) -> Weights:
        """From those of the forward convolution."""
        weight = weight if weight.dtype.isnative and weight.flags.aligned else weight.astype(weight.dtype.name)
        return Weights(weight, element_pitches(weight.swapaxes(1, 2) if self.transposed else weight))

    def bias(self, bias: Array | None) -> Array:
        return np.zeros(self.output.shape[1], self._working) if bias is None else np.array(bias, self._working)

    def fill(self, x: Memory, weights: Weights, bias: Memory, output: Memory, accumulate: bool) -> None:
        # Winograd may have to be undone, and what was added cannot be taken back.
        arrays = x, weights, bias, output
        if self.output.size and self._run(self.direct if accumulate else self.choice, *arrays, accumulate):
            self._run(self.direct, *arrays, accumulate)

    def _run(self, choice: Choice, x: Memory, weights: Weights, bias: Memory, output: Memory, accumulate: bool) -> bool:
        key = choice, accumulate
        if key not in self._jobs:
            work = int(choice.cycles * BYTES_A_CYCLE)
            self._jobs[key] = make_job(choice.schedule(accumulate=accumulate), self.target, work)
        return self._jobs[key](x, weights.packed(choice.packing, self.target), bias, output) == NOT_FINITE
