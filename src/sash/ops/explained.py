"""From an operation and shapes alone to its explanation."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from sash.errors import SashError
from sash.explaining.explanation import Explanation, of_convolution, of_pooling, of_unpooling
from sash.explaining.strategy import strategy
from sash.geometry.axes import Shape
from sash.ops.checks import as_shape
from sash.ops.convolution import Convolve, winograd_setting
from sash.ops.operation import Operation, blaming
from sash.ops.pooling import Pool, Unpool
from sash.problems import Unpooling

MOST_AXES = 32  # as in NumPy 1
LARGEST_INPUT = 2**56

_FLOAT32 = np.dtype(np.float32)


def explain(op: Operation, given: Sequence[Sequence[int] | None]) -> Explanation:
    shapes = checked_shapes(op, given)
    if isinstance(op, Pool):
        pooling = op.resolve(np.broadcast_to(np.float32(0), shapes[0]))
        ceil_mode = bool(dict(op.call.arguments).get("ceil_mode"))
        return replace(of_pooling(str(op), pooling, ceil_mode=ceil_mode), strategy=strategy(pooling))
    if isinstance(op, Unpool):
        output_shape = op.output_shape(*shapes)
        unpooling = Unpooling(shapes[0], op.place(shapes[0], None)[0], output_shape, _FLOAT32)
        return replace(of_unpooling(str(op), unpooling), strategy=strategy(unpooling))
    assert isinstance(op, Convolve)
    problem = op.resolve_shapes(shapes[0], shapes[1], shapes[2] if len(shapes) > 2 else None, _FLOAT32)
    first_axis = len(shapes[0]) - len(problem.windows) - op.channels_last
    chosen = strategy(problem, channels_last=op.channels_last, allows_winograd=winograd_setting.allowed)
    return replace(of_convolution(str(op), problem, shapes, op.output_shape(*shapes), first_axis), strategy=chosen)


def checked_shapes(op: Operation, given: Sequence[Sequence[int] | None]) -> tuple[Shape, ...]:
    """One shape an input. A missing bias may be None."""
    if isinstance(op, Convolve):
        given = given[:2] if len(given) == 3 and given[2] is None else given
        counts, wanted = (2, 3), "the shapes of the input, the weight and perhaps the bias"
    elif isinstance(op, Unpool):
        counts, wanted = (2, 2), "the shapes of the values and the indices"
    else:
        counts, wanted = (1, 1), "the input's shape"
    with blaming(op):
        if len(given) not in counts:
            raise SashError(f"it takes {wanted}, not {len(given)} arguments. Pass each as a tuple, such as x.shape.")
        shapes = tuple(as_shape(shape) for shape in given)  # type: ignore[arg-type]  # it refuses None
        for shape in shapes:
            if len(shape) > MOST_AXES or prod(max(size, 1) for size in shape) > LARGEST_INPUT:
                raise SashError(f"the shape {shape!s:.80} is past the limit of {MOST_AXES} axes or 2**56 cells.")
    return shapes
