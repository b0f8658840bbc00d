"""When the unfolded strategy applies, and its steps."""

from collections.abc import Mapping
from math import inf, prod

from sash.convolution.strategies.unfolded import columns
from sash.convolution.strategies.unfolded.products import Shapes, times, times_transposed
from sash.copying.reorder import reorder_steps
from sash.epilogue import PLAIN
from sash.jit.target import Target
from sash.problems import Convolution
from sash.runtime.layout import Layout, order_of
from sash.runtime.steps import Operand, Step

_FEWEST_WEIGHTS = 2**14  # Packing fewer takes no longer than this strategy's further steps.
_MOST_POSITIONS = 256
_LONG_VECTORS = 640
_MOST_LINKS = 2**17  # The planner lists every tap of every window.


def cycles(problem: Convolution, weights: Layout, target: Target) -> float:
    """Estimate the time on one thread, for any of the three products. Infinity declines."""
    positions = problem.batch * prod([axis.outputs for axis in problem.windows])
    if positions > min(_MOST_POSITIONS, problem.filters) or prod(weights.shape) < _FEWEST_WEIGHTS:
        return inf
    itemsize = problem.types.accumulator.itemsize
    lanes, length = target.vector_bytes // itemsize, prod(weights.shape[2:])
    a_filter = Layout(weights.shape[2:], weights.dtype, weights.pitches[2:])
    dense = Layout.dense(a_filter.shape, a_filter.dtype, a_filter.order)
    applies = (
        not problem.types.has_zero_point
        and a_filter.has_pitches(dense.pitches)
        and length >= lanes
        # Every few filters read all the columns again, so long ones must stay near the core.
        and (length <= _LONG_VECTORS * lanes or positions * length * itemsize <= 2 * target.l2_bytes)
        and positions * length // problem.channels <= _MOST_LINKS
        and prod(problem.image_shape) // (problem.groups * problem.channels) <= _MOST_LINKS
        and not any(axis.border for axis in problem.windows)
    )
    if not applies:
        return inf
    shapes = Shapes(problem.groups, positions, problem.filters, length + 4 * lanes)  # A sum over lanes ends each.
    unfolding = 0 if _is_pointwise(problem) else columns.cycles(problem, weights, target)
    return shapes.cycles(lanes, target) + unfolding + weights.size / target.l3_bytes_a_cycle


def _is_pointwise(problem: Convolution) -> bool:
    """Then an image with its channels last is its own columns."""
    return all(axis.kernel == axis.stride == 1 and axis.left == axis.right == 0 for axis in problem.windows)


class _Plan:
    def __init__(self, problem: Convolution, weights: Operand, target: Target) -> None:
        self.problem, self.target, self.steps = problem, target, list[Step]()
        self._weights, (shape, dtype, pitches), self._dtype = weights.layout, weights.layout, problem.types.accumulator
        self._positions = prod(problem.features_shape) // (problem.groups * problem.filters)
        self._length = prod(shape[2:])
        self.weights = weights.viewed(Layout((*shape[:2], self._length), dtype, (*pitches[:2], 1)))

    def like(self, array: Operand, *, may_be_itself: bool = True) -> Operand:
        """The array if it is dense, with its channels last and in the sums' type. Otherwise a buffer that is."""
        shape, dtype, _ = array.layout
        wanted = Layout.dense(shape, self._dtype, order_of(len(shape), channels_last=True))
        will_do = may_be_itself and dtype == wanted.dtype and array.layout.has_pitches(wanted.pitches)
        return array if will_do else Operand.temporary(wanted)

    def read(self, array: Operand) -> Operand:
        if (copy := self.like(array)) is not array:
            self.steps += reorder_steps({"source": array, "destination": copy}, self.target)
        return copy

    def _by_group(self, array: Operand, length: int) -> Operand:
        groups = self.problem.groups
        return array.viewed(Layout((groups, self._positions, length), self._dtype, (length, groups * length, 1)))

    def features(self, array: Operand) -> Operand:
        return self._by_group(array, self.problem.filters)

    def columns_of(self, image: Operand, *, folds: bool) -> tuple[Operand, list[Step]]:
        """The columns, and the steps that lead to them from the image, or with `folds` from them to the image."""
        if _is_pointwise(self.problem):
            return self._by_group(image, self._length), []
        shape = self._positions, self.problem.groups, self._length
        own = Operand.temporary(Layout.dense(shape, self._dtype))
        step = columns.column_step(self.problem, self._weights, image, own, self.target, folds=folds)
        return self._by_group(own, self._length), [step]


def steps(problem: Convolution, operands: Mapping[str, Operand], target: Target) -> list[Step]:
    plan, destination = _Plan(problem, operands["weights"], target), operands["destination"]
    source, sums = plan.read(operands["source"]), plan.like(destination, may_be_itself=problem.epilogue == PLAIN)
    own, moving = plan.columns_of(sums if problem.transposed else source, folds=problem.transposed)
    if problem.transposed:
        plan.steps += times(plan.features(source), plan.weights, own, target), *moving
    else:
        plan.steps += *moving, times_transposed(own, plan.weights, plan.features(sums), target)
    if sums is not destination:
        plan.steps += reorder_steps({**operands, "source": sums}, target, problem.epilogue)
    return plan.steps


def weight_gradient_steps(
    problem: Convolution, image: Operand, features: Operand, gradient: Operand, target: Target
) -> list[Step]:
    plan = _Plan(problem, gradient, target)
    rows, (own, unfolding) = plan.features(plan.read(features)), plan.columns_of(plan.read(image), folds=False)
    return [*plan.steps, *unfolding, times(rows.viewed(rows.layout.transposed((0, 2, 1))), own, plan.weights, target)]
