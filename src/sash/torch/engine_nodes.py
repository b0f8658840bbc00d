"""ATen's operators as nodes of sash's graph. Each function has its operator's arguments, and tensors come as nodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
import torch

from sash.dialects import torch as dialect
from sash.epilogue import Activation, ActivationName
from sash.geometry.borders import Border
from sash.graph import arithmetic, movement, windows
from sash.graph.arithmetic import add, apply, divide, multiply, subtract
from sash.graph.movement import axis_of, permute, reshape
from sash.graph.nodes import FLOAT, Node, Reshape, Unsupported
from sash.problems import Array
from sash.torch import compiled
from sash.torch.calls import operation_of, stride_or_kernel

Ints = Sequence[int]


def _convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Node:
    rank = len(weight.shape) - 2
    if transposed:
        op = getattr(dialect, f"conv_transpose{rank}d")(stride, padding, output_padding, groups, dilation)
    else:
        op = getattr(dialect, f"conv{rank}d")(stride, padding, dilation, groups)
    return windows.convolve(op.resolve_shapes(x.shape, weight.shape, bias and bias.shape, FLOAT), x, weight, bias)


def _pool(name: str, x: Node, *arguments: Any) -> Node:
    if not name.startswith("adaptive") and len(arguments) > 1:
        arguments = arguments[0], stride_or_kernel(arguments[1], arguments[0]), *arguments[2:]
    return windows.pool(getattr(dialect, name)(*arguments).resolve_shape(x.shape, FLOAT), x)


def _maximum(name: str, x: Node, *arguments: Any) -> tuple[Node]:
    """The indices would come second."""
    return (_pool(name, x, *arguments),)


def _own_pool(x: Node, text: str, numbers: list[int]) -> tuple[Node]:
    """An accelerated model's pools are traced as this."""
    problem = operation_of(compiled.call_of(text, numbers)).resolve_shape(x.shape, FLOAT)
    return (windows.pool(replace(problem, numbering=None), x),)


def _scaled(x: Node | float, factor: float) -> Node | float:
    return x if factor == 1 else multiply(x, factor)


def _addmm(addend: Node, x: Node, matrix: Node, *, beta: float = 1, alpha: float = 1) -> Node | float:
    product = _scaled(windows.linear(x, matrix), alpha)
    if beta == 0:
        return product
    # The product may be a view of a layer with more axes, whose epilogue can take a vector only before that view.
    if isinstance(product, Node) and isinstance(product.operator, Reshape) and len(addend.shape) == 1:
        return reshape(add(product.inputs[0], _scaled(addend, beta)), product.shape)
    return add(product, _scaled(addend, beta))


def _batch_norm(
    x: Node, weight: Node | None, bias: Node | None, mean: Node, variance: Node, momentum: float, epsilon: float
) -> tuple[Node]:
    return (arithmetic.batch_norm(x, weight, bias, mean, variance, epsilon),)


def _norm_by_own_statistics(
    x: Node, weight: Node | None, bias: Node | None, training: bool, momentum: float, epsilon: float
) -> tuple[Node]:
    """An instance norm comes as this, with the batch folded into the channels."""
    if x.shape[0] != 1:
        raise Unsupported("it takes statistics over the batch")
    return (arithmetic.group_norm(x, x.shape[1], weight, bias, epsilon),)


def _layer_norm(x: Node, shape: Ints, weight: Node | None, bias: Node | None, epsilon: float) -> Sequence[Node]:
    return arithmetic.layer_norm(x, -len(shape), weight, bias, epsilon)


def _group_norm(
    x: Node, weight: Node | None, bias: Node | None, batch: int, channels: int, cells: int, groups: int, epsilon: float
) -> tuple[Node]:
    return (arithmetic.group_norm(x, groups, weight, bias, epsilon),)


def _activation(name: ActivationName, alpha: float = 0.0, beta: float = 0.0) -> Callable[..., Node]:
    return partial(apply, Activation(name, alpha, beta))


def _clamp(x: Node, min: float | None = None, max: float | None = None) -> Node:
    return arithmetic.clip(x, -inf if min is None else min, inf if max is None else max)


def _elu(x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node | float:
    if input_scale != 1:
        raise Unsupported("it scales its input")
    return _scaled(apply(Activation("elu", float(alpha)), x), scale)


def _reduction(
    function: Callable[[Node, Ints], Node],
    x: Node,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Node:
    axes = dim or range(len(x.shape))
    return function(x, axes) if keepdim else arithmetic.without_axes(function(x, axes), axes)


def _pad(border: Border, x: Node, amounts: Ints) -> Node:
    """PyTorch lists the last axis first."""
    sides = [*zip(amounts[::2], amounts[1::2], strict=True)]
    if border.repeats_cells and any(min(pair) < 0 < max(pair) for pair in sides):  # PyTorch may repeat cropped cells.
        raise Unsupported("it crops one side of an axis, and repeats cells on the other")
    return movement.pad(x, [*[(0, 0)] * (len(x.shape) - len(sides)), *sides[::-1]], border)


def _squeeze(x: Node, dim: int | Ints | None = None) -> Node:
    axes = range(len(x.shape)) if dim is None else [dim] if isinstance(dim, int) else dim
    return arithmetic.without_axes(x, [axis for axis in axes if x.shape and x.shape[axis] == 1])


def _unsqueeze(x: Node, dim: int) -> Node:
    axis = axis_of(dim, len(x.shape) + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _expand(x: Node, sizes: Ints, *, implicit: bool = False) -> Node:
    return movement.broadcast(x, [1 if size == -1 else size for size in sizes])


def _slice(x: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Node:
    return movement.slice_axis(x, dim, slice(start, end, step))


def _split(x: Node, length: int, dim: int = 0) -> list[Node]:
    return [_slice(x, dim, start, start + length) for start in range(0, x.shape[dim] or 1, length or 1)]


def _index(x: Node, indices: Sequence[Array | None]) -> Node:
    """Interpolation is traced as this. It is taken where neighbouring axes each have a list of cells of their own."""
    used = {axis: own for axis, own in enumerate(indices) if own is not None}
    if max(used) - min(used) >= len(used) or max(own.ndim for own in used.values()) != len(used):
        raise Unsupported("its indices are not one list for each axis")
    for axis, own in used.items():
        lined_up = (own.size, *[1] * (max(used) - axis))
        if own.dtype.kind != "i" or (1,) * len(lined_up) + own.shape != (1,) * own.ndim + lined_up:
            raise Unsupported("its indices are not one list for each axis")
        x = movement.take(x, axis, own.ravel())
    return x


def _same(x: Node, **_: Any) -> Node:
    """No node changes an array, and the front end has checked the type, so a copy or a conversion does nothing."""
    return x


def _of_rank(rank: int) -> dict[str, Callable[..., Any]]:
    pads: dict[str, Callable[..., Any]] = {
        f"reflection_pad{rank}d": partial(_pad, Border("reflect")),
        f"replication_pad{rank}d": partial(_pad, Border("edge")),
    }
    pools: dict[str, Callable[..., Any]] = {  # PyTorch traces a pool of one axis as one of two.
        f"max_pool{rank}d_with_indices": partial(_maximum, f"max_pool{rank}d"),
        f"adaptive_max_pool{rank}d": partial(_maximum, f"adaptive_max_pool{rank}d"),
        f"avg_pool{rank}d": partial(_pool, f"avg_pool{rank}d"),
        f"_adaptive_avg_pool{rank}d": partial(_pool, f"adaptive_avg_pool{rank}d"),
    }
    return pads | pools if rank > 1 else pads


_BY_NAME: dict[str, Callable[..., Any]] = {
    **_of_rank(1),
    **_of_rank(2),
    **_of_rank(3),
    "convolution": _convolution,
    "addmm": _addmm,
    "mm": windows.linear,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_native_batch_norm_legit.no_stats": _norm_by_own_statistics,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "relu": _activation("relu"),
    "sigmoid": _activation("sigmoid"),
    "tanh": _activation("tanh"),
    "silu": _activation("silu"),
    "hardswish": _activation("hard_swish"),
    "hardsigmoid": _activation("hard_sigmoid", 1 / 6, 0.5),
    "leaky_relu": lambda x, slope=0.01: apply(Activation("leaky_relu", float(slope)), x),
    "gelu": lambda x, approximate="none": apply(Activation("gelu" if approximate == "none" else "gelu_tanh"), x),
    "hardtanh": lambda x, low=-1.0, high=1.0: _clamp(x, low, high),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "elu": _elu,
    "_prelu_kernel": partial(apply, "prelu"),
    **dict.fromkeys(("add.Tensor", "add.Scalar"), lambda a, b, alpha=1: add(a, _scaled(b, alpha))),
    **dict.fromkeys(("sub.Tensor", "sub.Scalar"), lambda a, b, alpha=1: subtract(a, _scaled(b, alpha))),
    **dict.fromkeys(("rsub.Tensor", "rsub.Scalar"), lambda a, b, alpha=1: subtract(b, _scaled(a, alpha))),
    **dict.fromkeys(("mul.Tensor", "mul.Scalar"), multiply),
    **dict.fromkeys(("div.Tensor", "div.Scalar"), divide),
    "neg": lambda x: multiply(x, -1.0),
    "reciprocal": partial(divide, 1.0),
    "sqrt": partial(apply, "sqrt"),
    "rsqrt": lambda x: divide(1.0, apply("sqrt", x)),
    "exp": partial(apply, "exp"),
    "erf": partial(apply, "erf"),
    "pow.Tensor_Scalar": arithmetic.power,
    **dict.fromkeys(("mean", "mean.dim"), partial(_reduction, arithmetic.mean)),
    **dict.fromkeys(("sum", "sum.dim_IntList"), partial(_reduction, partial(arithmetic.reduce, "sum"))),
    "_softmax": lambda x, dim, half_to_float: arithmetic.softmax(x, [dim]),
    "constant_pad_nd": lambda x, amounts, value=0: _pad(Border("constant", float(value)), x, amounts),
    "cat": lambda parts, dim=0: movement.concatenate(parts, dim),
    "split.Tensor": _split,
    "split_with_sizes": lambda x, lengths, dim=0: movement.split(x, dim, lengths),
    "slice.Tensor": _slice,
    "select.int": lambda x, dim, index: arithmetic.without_axes(movement.take(x, dim, np.array([index])), [dim]),
    **dict.fromkeys(("index.Tensor", "_unsafe_index.Tensor"), _index),
    **dict.fromkeys(("view", "_unsafe_view"), reshape),
    "permute": permute,
    **dict.fromkeys(("t", "transpose.int"), movement.swap_axes),
    **dict.fromkeys(("squeeze", "squeeze.dim", "squeeze.dims"), _squeeze),
    "unsqueeze": _unsqueeze,
    "expand": _expand,
    **dict.fromkeys(("clone", "detach", "alias", "_to_copy"), _same),
    "pixel_shuffle": movement.depth_to_space,
    "pixel_unshuffle": movement.space_to_depth,
}


def _overload(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


TRANSLATORS = {_overload(name): translator for name, translator in _BY_NAME.items()}
TRANSLATORS[torch.ops.sash.pool.default] = _own_pool
WINDOWS = frozenset(op for op in TRANSLATORS if "pool" in op.name() or op.name() == "aten::convolution")
POWER = _overload("pow.Tensor_Scalar")
PRODUCTS = frozenset(map(_overload, ("addmm", "mm")))
INDEXING = frozenset(map(_overload, ("index.Tensor", "_unsafe_index.Tensor")))
