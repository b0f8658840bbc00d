"""A shape with sizes left open is translated for an example, and the result must then hold for all."""

from collections.abc import Sequence
from typing import Any

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.viewed import Viewed

# They are primes, so that no adaptive pooling divides them evenly. Longer windows need the later ones.
_EXAMPLES = (251, 4093, 1048573)


def open_axes(shape: object) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size is None] if isinstance(shape, Sequence) else []


def with_examples(op: Viewed, shapes: Sequence[Any]) -> tuple[Shape, ...]:
    """The shapes of all inputs, checked, and with a number for each None in the first."""
    if not shapes or not open_axes(shapes[0]):
        return op.checked_shapes(shapes)
    shape, *parameters = shapes
    known = _channels(op, shape, parameters)
    for example in _EXAMPLES:
        sizes = [known.get(axis, example) if size is None else size for axis, size in enumerate(shape)]
        try:
            op.output_shape(*(checked := op.checked_shapes([sizes, *parameters])))
        except SashError as error:
            failure = error
        else:
            return checked
    raise SashError(f"{failure} That is with {_EXAMPLES[-1]} for each None in {tuple(shape)}.")


def _channels(op: Viewed, shape: Sequence[int | None], parameters: Sequence[Any]) -> dict[int, int]:
    """A convolution's weight gives them."""
    core = op.core
    if not isinstance(core, Convolve):
        return {}
    if not parameters or parameters[0] is None:
        axis = op.own_axis(len(shape) - 1 if core.channels_last else 1, len(shape), len(shape))
        if axis < len(shape) and shape[axis] is None:
            raise SashError(f"{op}: the weight's shape depends on the channels. Give their number in {tuple(shape)}.")
        return {}
    sizes = core.weights.read(core.checked_shapes([(1,) * len(parameters[0]), parameters[0]])[1], None)
    axis = len(shape) - (1 if core.channels_last else 1 + len(sizes.kernel))
    return {op.own_axis(axis, len(shape), len(shape)): sizes.outputs(not core.transposed)}
