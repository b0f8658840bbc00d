"""The name of the strategy that would run. Planning compiles nothing."""

from math import prod

from sash.convolution import planning as convolution_planning
from sash.geometry.axes import AdaptiveAxis
from sash.jit.target import current_target
from sash.pooling import planning as pooling_planning
from sash.pooling import slabs
from sash.problems import Convolution, Pooling, Unpooling
from sash.programs.factory import numbered
from sash.programs.pooling import result_layouts
from sash.runtime.layout import Layout, order_of

# A plan holds tables of taps and of irregular windows, which a mere explanation should not wait for.
_LARGEST_TABLE = 2**14
_LONGEST_AXIS = 2**24


def strategy(
    problem: Pooling | Unpooling | Convolution, *, channels_last: bool = False, allows_winograd: bool = True
) -> str | None:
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
        return _of_pooling(problem)
    if prod(axis.kernel * axis.stride for axis in problem.windows) > _LARGEST_TABLE:
        return None
    return _of_convolution(problem, channels_last, allows_winograd)


def _of_pooling(problem: Pooling) -> str:
    options, target = pooling_planning.Options(tuple(range(len(problem.shape)))), current_target()
    operands = numbered({"source": Layout.dense(problem.shape, problem.dtype)}, result_layouts(problem, options.order))
    view = pooling_planning.view_of(problem, operands, target, options)
    if slabs.passes(view, operands, options.order, target):
        return "slabs"
    return type(pooling_planning.choose(view, target)).__name__.lower()


def _of_convolution(problem: Convolution, channels_last: bool, allows_winograd: bool) -> str:
    order, types = order_of(2 + len(problem.windows), channels_last=channels_last), problem.types
    inputs = {
        "source": Layout.dense(problem.input_shape, types.source, order),
        "weights": Layout.dense(problem.weight_shape, types.weights),
        "bias": Layout.dense(problem.output_shape[1:2], types.weights),
    }
    operands = numbered(inputs, {"destination": Layout.dense(problem.output_shape, types.destination, order)})
    options = convolution_planning.Options(allows_winograd)
    return convolution_planning.strategy_name(problem, operands, current_target(), options)
