"""Nodes for convolutions, pools and linear layers. A pad before a window becomes part of its geometry."""

from dataclasses import replace

from sash.epilogue import Epilogue
from sash.geometry.axes import Axis, Windows
from sash.geometry.borders import Border
from sash.graph import byte_windows
from sash.graph.movement import broadcast, permute, reshape
from sash.graph.nodes import FLOAT, Node, Reshape, Unsupported, Windowed, constant
from sash.problems import Convolution, ConvolutionTypes, Pooling

_ZEROS = Border("constant")
_MOST_SPATIAL_AXES = 3


def convolve(problem: Convolution, x: Node, weights: Node, bias: Node | None) -> Node:
    """The weights are the problem's, with the groups and the filters as one axis."""
    if x.padding and not problem.transposed:
        windows = _with_padding(x, dict(enumerate(problem.windows, 2)), zeros_are_empty=True)
        if windows is not None:
            x, problem = x.padding.source, replace(problem, windows=windows)
    return _convolved(problem, x, reshape(weights, problem.weight_shape), bias)


def _convolved(problem: Convolution, x: Node, weights: Node, bias: Node | None) -> Node:
    problem = replace(problem, epilogue=Epilogue(bias=bias is not None))
    inputs = x, weights, *([] if bias is None else [bias])
    _require_cells(problem, inputs)
    return byte_windows.convolve(problem, x, weights, bias) or _windowed(problem, inputs)


def pool(problem: Pooling, x: Node) -> Node:
    if padding := x.padding:
        windows = _with_padding(x, dict(zip(problem.axes, problem.windows, strict=True)), zeros_are_empty=False)
        if windows is not None:
            x, problem = padding.source, replace(problem, shape=padding.source.shape, windows=windows)
    _require_cells(problem, (x,))
    return byte_windows.pool(problem, x) or _windowed(problem, (x,))


def _require_cells(problem: Convolution | Pooling, inputs: tuple[Node, ...]) -> None:
    if 0 not in problem.output_shape and any(0 in node.shape for node in inputs):
        raise Unsupported("an input is empty")


def _windowed(problem: Convolution | Pooling, inputs: tuple[Node, ...]) -> Node:
    return Node(Windowed(problem), inputs, problem.output_shape, dtype=inputs[0].dtype)


def _with_padding(x: Node, windows: dict[int, Windows], *, zeros_are_empty: bool) -> tuple[Axis, ...] | None:
    """The windows over the pad's source, if one border for each axis can say what they see."""
    assert x.padding
    source, sides, border = x.padding
    found, is_empty = [], zeros_are_empty and border == _ZEROS
    if (
        zeros_are_empty
        and border.value
        and any(isinstance(own, Axis) and (own.left or own.right) for own in windows.values())
    ):
        return None  # A convolution would fill the corners with the border, where its own padding has zeros.
    for number, (left, right) in enumerate(sides):
        axis = windows.get(number)
        if axis is None and not left and not right:
            continue
        if not isinstance(axis, Axis) or min(axis.left, axis.right) < 0:
            return None
        if left or right:
            if not is_empty and (axis.left or axis.right):
                return None
            sizes = {"size": source.shape[number], "left": axis.left + left, "right": axis.right + right}
            axis = replace(axis, **sizes, border=None if is_empty else border)
        found.append(axis)
    return tuple(found)


def linear(x: Node, matrix: Node) -> Node:
    """x @ matrix, as a 1x1 convolution."""
    if len(matrix.shape) != 2 or x.shape[-1:] != matrix.shape[:1]:
        raise Unsupported(f"it multiplies the shapes {x.shape} and {matrix.shape}")
    channels, filters = matrix.shape
    if not channels:
        return broadcast(constant(0.0), (*x.shape[:-1], filters))
    rows = x
    if isinstance(x.operator, Reshape) and _is_rows_of(x.inputs[0], channels):
        rows = x.inputs[0]  # What follows is usually reshaped back, and can then be fused.
    elif not _is_rows_of(x, channels):
        rows = reshape(x, (-1, channels))
    last = len(rows.shape) - 1
    windows = tuple([Axis(size, 1) for size in rows.shape[1:-1]])
    problem = Convolution(rows.shape[0], 1, channels, filters, windows, False, ConvolutionTypes.uniform(FLOAT))
    weights = reshape(permute(matrix, (1, 0)), problem.weight_shape)
    product = _convolved(problem, permute(rows, (0, last, *range(1, last))), weights, None)
    return reshape(permute(product, (0, *range(2, last + 1), 1)), (*x.shape[:-1], filters))


def _is_rows_of(x: Node, length: int) -> bool:
    return 2 <= len(x.shape) <= 2 + _MOST_SPATIAL_AXES and x.shape[-1] == length
