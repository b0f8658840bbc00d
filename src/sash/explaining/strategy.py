"""The name of the strategy that would run. Planning compiles nothing."""

from math import prod

from sash.geometry.axes import AdaptiveAxis
from sash.jit.target import current_target
from sash.plans.convolution.forward import ConvolutionPlan
from sash.plans.pooling.forward import PoolingPlan
from sash.problems import Pooling, Problem, Unpooling

# A plan holds tables of taps and of irregular windows, which a mere explanation should not wait for.
_LARGEST_TABLE = 2**14
_LONGEST_AXIS = 2**24


def strategy(problem: Problem, *, channels_last: bool = False, allows_winograd: bool = True) -> str | None:
    """For C-ordered arrays on this CPU. None if there is nothing to compute, or too much to plan."""
    if 0 in problem.output_shape:
        return None
    if isinstance(problem, Unpooling):
        return "scatter"
    if any(axis.size > _LONGEST_AXIS for axis in problem.windows):
        return None
    if isinstance(problem, Pooling):
        if any(isinstance(axis, AdaptiveAxis) and axis.outputs > _LARGEST_TABLE for axis in problem.windows):
            return None
        chosen: object = PoolingPlan(problem, tuple(range(len(problem.shape))), current_target()).schedule()
    elif prod(axis.kernel * axis.stride for axis in problem.windows) > _LARGEST_TABLE:
        return None
    else:
        options = {"transposed": problem.transposed, "planar": not channels_last, "allows_winograd": allows_winograd}
        chosen = ConvolutionPlan(problem, current_target(), choose=None, **options).choice
    return type(chosen).__name__.removesuffix("Choice").lower()
