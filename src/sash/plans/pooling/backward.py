"""The plans of a pooling's gradient."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from sash.geometry.policies import Extremum, Total
from sash.jit.target import Target
from sash.jit.types import F32, F64, Type
from sash.kernels.pooling.backward.frame import Shares
from sash.kernels.pooling.backward.slope import Power, Slope
from sash.kernels.schedule import Late, Schedule
from sash.plans.layout import Dense, Order
from sash.plans.plan import KernelPlan, Plan
from sash.plans.pooling.forward import PoolingPlan
from sash.plans.pooling.gradient_schedules import GradientView, fill, gather, phases, scatter, spans
from sash.plans.pooling.mirrored import MirroredPlan
from sash.plans.pooling.schedules import TASK_BYTES, lanes_of
from sash.plans.pooling.view import LONGEST_FLOAT32_CHAIN, extents_of, needs_float64, overlap, tap_dtype
from sash.plans.sizes import balanced, power_of_two_below
from sash.problems import Array, DType, Pooling
from sash.runtime.lazy import cached_property

Strategy = Callable[[GradientView, Target], Schedule | None]


def gather_if_wide(view: GradientView, target: Target) -> Schedule | None:
    few = view.reducer.winner is None or view.sharing <= 27
    return gather(view, target) if few and view.inner >= lanes_of(view.reducer, target) else None


def phases_if_sparse(view: GradientView, target: Target) -> Schedule | None:
    return phases(view, target) if view.reducer.winner is None or view.sharing <= 9 else None


# Tried in order. The last takes everything.
STRATEGIES: tuple[Strategy, ...] = (gather_if_wide, fill, phases_if_sparse, scatter, spans, gather)


class SharingPlan(KernelPlan):
    """Hands each window's gradient to its cells: evenly for a sum or an average, or to the saved winner."""

    def __init__(
        self, problem: Pooling, order: Order, target: Target, strategies: Sequence[Strategy] = STRATEGIES
    ) -> None:
        self.problem, self.order, self.target, self.strategies = problem, order, target, strategies
        dtypes = [problem.result_dtype] + ([tap_dtype(problem)] if isinstance(problem.reduction, Extremum) else [])
        self.inputs = [Dense.ordered(problem.output_shape, dtype, order) for dtype in dtypes]
        self.outputs = [Dense.ordered(problem.shape, problem.dtype, order)]

    def schedule(self, *, accumulate: bool = False) -> Schedule:
        problem, total = self.problem, self.problem.reduction
        source, result = Type.of(problem.result_dtype), Type.of(problem.dtype)
        long = prod(min(overlap(axis), axis.outputs) for axis in problem.windows) > LONGEST_FLOAT32_CHAIN
        working = F64 if long or F64 in (source, result) else F32
        if isinstance(total, Total):
            reducer = Shares(source, working, result, total.counted is not None, total.divisor, None)
        else:
            reducer = Shares(source, working, result, False, 1.0, Type.of(self.inputs[1].dtype))
        extents = extents_of(problem, self.order, taps=reducer.winner is not None)
        view = GradientView(*extents, reducer, accumulate)
        return next(filter(None, (strategy(view, self.target) for strategy in self.strategies)))

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        if self.inputs[0].size:
            self.job(accumulate=accumulate)(inputs[0], outputs[0], *inputs[1:])
        elif not accumulate:
            outputs[0][...] = 0


class SlopePlan(KernelPlan):
    """gradient * point ** exponent, for arrays of one shape and order."""

    def __init__(self, gradient: Dense, result: Dense, point: Dense, target: Target, power: Power) -> None:
        self.inputs, self.outputs, self.target, self._power = [gradient, point], [result], target, power

    def schedule(self, *, accumulate: bool = False) -> Schedule:
        gradient, point, result = (Type.of(dense.dtype) for dense in (*self.inputs, *self.outputs))
        working, size = F64 if F64 in (gradient, point, result) else F32, prod(self.outputs[0].shape)
        lanes = min(self.target.vector_bytes // working.bytes, power_of_two_below(size))
        sizes = Late(size), Late(balanced(size, TASK_BYTES // working.bytes))
        return Slope((gradient, result, point), working, self._power, accumulate, lanes, *sizes)

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        if self.outputs[0].size:
            self.job(accumulate=accumulate)(inputs[0], outputs[0], inputs[1])


def working_dtype(problem: Pooling) -> DType:
    return np.dtype(np.float64 if needs_float64(problem) else np.float32)


class GradientPlan(Plan):
    """A whole gradient. Its inputs are the output's gradient and then what `forward` saved.

    A maximum saves its winning taps, and a sum or an average nothing. A norm is a sum between two powers, so it saves
    its result and its input, and takes the slope of each power. Skipping NaN and absolute values go the same way.
    """

    def __init__(self, forward: PoolingPlan) -> None:
        problem, order, target, policy = forward.problem, forward.order, forward.target, forward.problem.reduction
        self._forward, self._before, self._after = forward, None, None
        (x,), y = forward.inputs, forward.outputs[0]
        exponent = policy.power if isinstance(policy, Total) else 1.0
        skips = isinstance(policy, Total) and policy.skip_nan
        self._missing = self._missing_plan() if isinstance(policy, Total) and skips and policy.counted else None
        working = working_dtype(problem)
        if isinstance(policy, Total) and (exponent != 1 or policy.flat_at_zero or self._missing):
            problem = replace(problem, result_dtype=working)
            point, outer = (self._missing.outputs[0], -1.0) if self._missing else (y, 1 - exponent)
            scaled = Dense.ordered(y.shape, working, order)
            self._before = SlopePlan(y, scaled, point, target, Power(outer, flat_at_zero=policy.flat_at_zero or skips))
        if exponent != 1 or policy.absolute or skips:
            problem = replace(problem, dtype=working)
            slope = Power(exponent - 1, policy.absolute, flat_at_zero=policy.absolute, flat_at_nan=skips)
            self._after = SlopePlan(Dense.ordered(x.shape, working, order), x, x, target, slope)
        self._share = (MirroredPlan if MirroredPlan.suits(problem) else SharingPlan)(problem, order, target)
        slopes = [plan.inputs[1] for plan in (self._before, self._after) if plan]
        self.inputs, self.outputs = [y, *self._share.inputs[1:], *slopes], [x]

    def _missing_plan(self) -> PoolingPlan:
        """The share of each window's divisor that NaNs take away."""
        problem = self._forward.problem
        assert isinstance(problem.reduction, Total)
        shares = replace(problem, reduction=Total(problem.reduction.counted), dtype=np.dtype(bool))
        return PoolingPlan(
            replace(shares, result_dtype=np.dtype(np.float64)), self._forward.order, self._forward.target
        )

    @cached_property
    def with_winners(self) -> PoolingPlan:
        return PoolingPlan(self._forward.problem, self._forward.order, self._forward.target, saves_winners=True)

    def forward(self, x: Array, *, results: bool = True) -> tuple[list[Array], list[Array]]:
        """The pooling's results, if they are wanted or cost nothing more, and what its gradient needs."""
        outputs: list[Array] = []
        saved: list[Array] = []
        if len(self._share.inputs) > 1:
            *outputs, winners = self.with_winners.run(x)
            saved.append(winners)
        if len(outputs) < len(self._forward.outputs) and (results or (self._before and not self._missing)):
            outputs = self._forward.run(x)
        if self._missing:
            saved.append(1 - self._missing.run(np.isnan(x))[0])
        elif self._before:
            saved.append(outputs[0].copy("K"))  # the caller may change the result in place
        return outputs, saved + [x] * bool(self._after)

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        gradient, *saved = inputs
        x = saved.pop() if self._after else None
        if self._before:
            (gradient,) = self._before.run(gradient, saved.pop())
        if self._after and x is not None:
            self._after.fill([*self._share.run(gradient, *saved), x], outputs, accumulate)
        else:
            self._share.fill([gradient, *saved], outputs, accumulate)
