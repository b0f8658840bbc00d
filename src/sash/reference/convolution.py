"""The three contractions of convolution, in float64 or int64, on arrays in the order that `Convolution` describes.

Each tap visits only the cells that it reaches, so empty padding contributes nothing, even under an infinite weight.
"""

from collections.abc import Iterator
from dataclasses import replace
from types import EllipsisType
from typing import Protocol

import numpy as np

from sash.geometry.axes import Axis, inside
from sash.geometry.borders import Border
from sash.problems import Array, Convolution
from sash.quantisation import QuantisedCall
from sash.reference.borders import border_widths, folded, with_borders
from sash.reference.epilogue import apply_epilogue, apply_to_integers

Selector = tuple[EllipsisType | slice | int, ...]


class Arranged(Protocol):
    """An operation's views between its framework's layouts and the canonical ones."""

    def to_canonical(self, array: Array, problem: Convolution, /) -> Array: ...
    def from_canonical(self, array: Array, ndim: int, /) -> Array: ...
    def canonical_weight(self, weight: Array, problem: Convolution, /) -> Array: ...


@np.errstate(all="ignore")
def convolve(op: Arranged, problem: Convolution, x: Array, weight: Array, bias: Array | None = None) -> Array:
    """The whole operation, in its framework's layouts and rounded once to its type."""
    contract = transposed if problem.transposed else forward
    result = contract(problem, op.to_canonical(x, problem), op.canonical_weight(weight, problem))
    operands = {} if bias is None else {"bias": bias}
    if result.dtype.kind == "i":
        result = apply_to_integers(problem.epilogue, result, operands, problem.types.destination)
    else:
        result = apply_epilogue(problem.epilogue, result, operands)
    return op.from_canonical(result.astype(problem.types.destination), x.ndim)


def convolve_bytes(op: Arranged, call: QuantisedCall) -> Array:
    problem = call.problem
    contract = transposed if problem.transposed else forward
    sums = contract(problem, call.x.astype(np.int64) - call.zero_point, op.canonical_weight(call.weights, problem))
    return apply_to_integers(problem.epilogue, sums, call.operands, problem.types.destination)


@np.errstate(all="ignore")
def forward(problem: Convolution, image: Array, weight: Array) -> Array:
    problem, image = _padded(problem), with_borders(np.asarray(image, _wide(problem)), _bordered_axes(problem))
    image, weight = _grouped(problem, image), np.asarray(weight, _wide(problem))
    features = _grouped(problem, np.zeros(problem.features_shape, _wide(problem)))
    for tap, cells, outputs in _taps(problem):
        features[outputs] += np.einsum("ngc...,gfc->ngf...", image[cells], weight[tap])
    return features.reshape(problem.features_shape)


@np.errstate(all="ignore")
def transposed(problem: Convolution, features: Array, weight: Array) -> Array:
    problem, axes = _padded(problem), _bordered_axes(problem)
    features, weight = _grouped(problem, features), np.asarray(weight, _wide(problem))
    image = _grouped(problem, np.zeros(problem.image_shape, _wide(problem)))
    for tap, cells, outputs in _taps(problem):
        image[cells] += np.einsum("ngf...,gfc->ngc...", features[outputs], weight[tap])
    return folded(image.reshape(problem.image_shape), axes)


@np.errstate(all="ignore")
def weight_gradient(problem: Convolution, image: Array, features: Array) -> Array:
    problem, image = _padded(problem), with_borders(np.asarray(image, np.float64), _bordered_axes(problem))
    image, features = _grouped(problem, image), _grouped(problem, features)
    gradient = np.zeros(problem.weight_shape)
    space = "xyz"[: len(problem.windows)]
    for tap, cells, outputs in _taps(problem):
        gradient[tap] = np.einsum(f"ngc{space},ngf{space}->gfc", image[cells], features[outputs])
    return gradient


def _bordered_axes(problem: Convolution) -> dict[int, Axis]:
    """Beside a border, empty padding is a constant border of zeros, which matters in the corners."""
    if not any(axis.border for axis in problem.windows):
        return {}
    return {2 + n: replace(axis, border=axis.border or Border("constant")) for n, axis in enumerate(problem.windows)}


def _padded(problem: Convolution) -> Convolution:
    """The same problem over an image that includes its borders."""
    windows = [*problem.windows]
    for number, axis in _bordered_axes(problem).items():
        left, right = border_widths(axis)
        sizes = {"size": left + axis.size + right, "left": axis.left - left, "right": axis.right - right}
        windows[number - 2] = replace(axis, **sizes, border=None)
    return replace(problem, windows=tuple(windows))


def _wide(problem: Convolution) -> type:
    return np.int64 if problem.types.accumulator.kind == "i" else np.float64


def _grouped(problem: Convolution, array: Array) -> Array:
    """In the wide type, with the channels split by group."""
    batch, channels, *sizes = array.shape
    return np.ascontiguousarray(array, _wide(problem)).reshape(
        batch, problem.groups, channels // problem.groups, *sizes
    )


def _taps(problem: Convolution) -> Iterator[tuple[Selector, Selector, Selector]]:
    """The selectors of each tap's weights, of the real cells that it reads, and of the outputs that read them."""
    for tap in np.ndindex(*(axis.kernel for axis in problem.windows)):
        cells, outputs = zip(*map(_reach, problem.windows, tap), strict=True)
        yield (..., *tap), (..., *cells), (..., *outputs)


def _reach(axis: Axis, tap: int) -> tuple[slice, slice]:
    start = axis.window(0)[tap]
    cells = inside(range(start, start + axis.outputs * axis.stride, axis.stride), 0, axis.size)
    first = (cells.start - start) // axis.stride
    return slice(cells.start, cells.start + len(cells) * axis.stride, axis.stride), slice(first, first + len(cells))
