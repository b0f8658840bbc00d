"""ONNX's operators, from opset 9 on, as nodes of sash's graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from math import inf, prod
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from sash.epilogue import Activation, ActivationName
from sash.errors import SashError
from sash.geometry.borders import Border
from sash.graph import arithmetic, conversions, movement, windows
from sash.graph.arithmetic import apply
from sash.graph.movement import axis_of, permute, reshape
from sash.graph.nodes import FLOAT, Function, Node, Reshape, Unsupported, stored
from sash.onnx.arguments import Arguments, ReadNode
from sash.onnx.corrections import python_slice
from sash.onnx.graphs import label
from sash.onnx.nodes import WINDOW_OPS
from sash.onnx.resizing import resize
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.problems import Array, DType
from sash.quantisation import BYTES, checked_scale, checked_zero_point

Translator = Callable[[Arguments], Node | Sequence[Node]]

# These inputs say what an operator does, and so must be known before a program is built. The others are data.
SETTINGS = {
    "Clip": (1, 2), "Dropout": (1, 2), "Expand": (1,), "Gather": (1,), "Pad": (1, 2, 3), "Pow": (1,),
    "ReduceMean": (1,), "ReduceSum": (1,), "Reshape": (1,), "Resize": (1, 2, 3), "Slice": (1, 2, 3, 4), "Split": (1,),
    "Squeeze": (1,), "Unsqueeze": (1,), "Upsample": (1,), "DequantizeLinear": (1, 2), "QuantizeLinear": (1, 2),
}  # fmt: skip


def _window(given: Arguments) -> Node:
    operation, x = given.operation, given.tensor(0)
    if isinstance(operation, Convolve):
        weights, bias = given.tensor(1), given.optional_tensor(2)
        problem = operation.resolve_shapes(x.shape, weights.shape, bias.shape if bias else None, FLOAT)
        return windows.convolve(problem, x, weights, bias)
    assert isinstance(operation, Pool)
    return windows.pool(operation.resolve_shape(x.shape, x.dtype), x)


def _gemm(given: Arguments) -> Node:
    a = movement.swap_axes(given.tensor(0)) if given.get("transA") else given.tensor(0)
    b = movement.swap_axes(given.tensor(1)) if given.get("transB") else given.tensor(1)
    alpha, beta, addend = given.get("alpha", 1.0), given.get("beta", 1.0), given.optional_tensor(2)
    product = windows.linear(a, b)
    product = product if alpha == 1 else arithmetic.multiply(product, alpha)
    if addend is None or beta == 0:
        return product
    return arithmetic.add(product, addend if beta == 1 else arithmetic.multiply(addend, beta))


def _batch_norm(given: Arguments) -> Node:
    if given.get("training_mode"):
        raise Unsupported("it is in training mode")
    x, scale, shift, centre, variance = map(given.tensor, range(5))
    return arithmetic.batch_norm(x, scale, shift, centre, variance, given.get("epsilon", 1e-5))


def _layer_norm(given: Arguments) -> Sequence[Node]:
    x, scale, shift = given.tensor(0), given.tensor(1), given.optional_tensor(2)
    return arithmetic.layer_norm(x, given.get("axis", -1), scale, shift, given.get("epsilon", 1e-5))


def _group_norm(given: Arguments) -> Node:
    """An instance norm has a group for each channel. Before opset 21, a group norm has a scale for each group."""
    x, scale, shift = map(given.tensor, range(3))
    if len(x.shape) < 2:
        raise Unsupported("its input has no channels")
    groups = given.get("num_groups", x.shape[1])
    if groups < 1:
        raise Unsupported("it has no groups")
    # Exporters spell a group norm as an instance norm between reshapes, which would copy a channels-last array.
    source = x.inputs[0] if isinstance(x.operator, Reshape) and x.shape[1:2] == scale.shape == (groups,) else x
    if len(source.shape) < 3 or source.shape[0] != x.shape[0] or source.shape[1] % groups:
        source = x
    if scale.shape == (groups,):
        members = groups, source.shape[1] // groups
        scale, shift = (movement.broadcast(reshape(own, (groups, 1)), members) for own in (scale, shift))
    return reshape(arithmetic.group_norm(source, groups, scale, shift, given.get("epsilon", 1e-5)), x.shape)


def _activation(name: ActivationName, alpha: float = 0.0, beta: float = 0.0) -> Translator:
    return lambda given: apply(Activation(name, given.get("alpha", alpha), given.get("beta", beta)), given.tensor(0))


def _clip(given: Arguments) -> Node:
    return arithmetic.clip(given.tensor(0), given.number(1, "min", -inf), given.number(2, "max", inf))


def _gelu(given: Arguments) -> Node:
    return apply(Activation("gelu_tanh" if given.get("approximate") == "tanh" else "gelu"), given.tensor(0))


def _swish(given: Arguments) -> Node:
    x, alpha = given.tensor(0), given.get("alpha", 1.0)
    return arithmetic.multiply(x, apply(Activation("sigmoid"), x if alpha == 1 else arithmetic.multiply(x, alpha)))


def _elementwise(function: Function) -> Translator:
    return lambda given: apply(function, *given.tensors())


def _sum(given: Arguments) -> Node:
    return reduce(arithmetic.add, given.tensors())


def _reduction(function: Callable[[Node, Sequence[int]], Node], given: Arguments) -> Node:
    x = given.tensor(0)
    axes = given.integers(1, "axes") or ([] if given.get("noop_with_empty_axes") else range(len(x.shape)))
    return function(x, axes) if given.get("keepdims", 1) else arithmetic.without_axes(function(x, axes), axes)


def _softmax(given: Arguments) -> Node:
    """Before opset 13, it runs over all the axes from the given one on."""
    x = given.tensor(0)
    if given.opset >= 13:
        return arithmetic.softmax(x, [given.get("axis", -1)])
    return arithmetic.softmax(x, range(axis_of(given.get("axis", 1), len(x.shape)), len(x.shape)))


def _pad(given: Arguments) -> Node:
    x, pads, mode = given.tensor(0), given.integers(1, "pads") or [], given.get("mode", "constant")
    axes = given.integers(3) or range(len(x.shape))
    if len(pads) != 2 * len(axes) or mode not in ("constant", "reflect", "edge", "wrap"):
        raise Unsupported(f"it has pads={pads} and mode={mode!r}")
    sides = {axis_of(axis, len(x.shape)): (pads[n], pads[n + len(axes)]) for n, axis in enumerate(axes)}
    border = Border(mode, given.number(2, "value", 0.0) if mode == "constant" else 0.0)
    return movement.pad(x, [sides.get(axis, (0, 0)) for axis in range(len(x.shape))], border)


def _split(given: Arguments) -> Sequence[Node]:
    x, count = given.tensor(0), len(given.node.output)
    axis = axis_of(given.get("axis", 0), len(x.shape))
    length = -(-x.shape[axis] // count)
    even = [*[length] * (count - 1), x.shape[axis] - length * (count - 1)]
    return movement.split(x, axis, given.integers(1, "split") or even)


def _slice(given: Arguments) -> Node:
    x, starts, ends = given.tensor(0), given.integers(1, "starts") or [], given.integers(2, "ends") or []
    axes, steps = given.integers(3, "axes") or range(len(starts)), given.integers(4) or [1] * len(starts)
    if 0 in steps or len({len(starts), len(ends), len(axes), len(steps)}) > 1:
        raise Unsupported("its starts, ends, axes and steps do not agree")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = movement.slice_axis(x, axis, python_slice(start, end, step, x.shape[axis_of(axis, len(x.shape))]))
    return x


def _gather(given: Arguments) -> Node:
    x, indices = given.tensor(0), np.asarray(given.setting(1))
    axis = axis_of(given.get("axis", 0), len(x.shape))
    return reshape(movement.take(x, axis, indices.ravel()), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _reshape(given: Arguments) -> Node:
    x, sizes = given.tensor(0), given.integers(1) or []
    if not given.get("allowzero"):
        sizes = [size or x.shape[axis_of(axis, len(x.shape))] for axis, size in enumerate(sizes)]
    return reshape(x, sizes)


def _flatten(given: Arguments) -> Node:
    x, axis = given.tensor(0), given.get("axis", 1)
    return reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


def _squeeze(given: Arguments) -> Node:
    x = given.tensor(0)
    return arithmetic.without_axes(x, given.integers(1, "axes") or [n for n, size in enumerate(x.shape) if size == 1])


def _unsqueeze(given: Arguments) -> Node:
    x, axes = given.tensor(0), given.integers(1, "axes") or []
    shape = [*x.shape]
    for axis in sorted(axis_of(own, len(x.shape) + len(axes)) for own in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def _transpose(given: Arguments) -> Node:
    x = given.tensor(0)
    return permute(x, given.get("perm", range(len(x.shape))[::-1]))


def _blocks(function: Callable[..., Node], given: Arguments) -> Node:
    x, factor = given.tensor(0), given.get("blocksize", 0)
    if len(x.shape) != 4 or factor < 1:
        raise Unsupported(f"it has blocksize={factor} and an input of shape {x.shape}")
    return function(x, factor, blocks_first=given.get("mode", "DCR") == "DCR")


def _dropout(given: Arguments) -> Node:
    if given.number(2, "training_mode", 0):
        raise Unsupported("it is in training mode")
    return given.tensor(0)


def _cast(given: Arguments) -> Node:
    if given.get("to") != given.FLOAT_TYPE:
        raise Unsupported("its result is not float32")
    return given.tensor(0)


def _quantisation(given: Arguments, x: Node, dtype: DType) -> tuple[Array, Array]:
    """The scale and the zero point, in a shape that broadcasts."""
    scale, zero_point = np.asarray(given.setting(1)), given.setting(2)
    if scale.dtype != FLOAT or scale.ndim > 1 or given.get("block_size") or given.get("precision") not in (None, 0, 1):
        raise Unsupported("it works in blocks, or not in float32")
    zero_point = np.zeros(scale.shape, dtype) if zero_point is None else np.asarray(zero_point)
    names = [*given.node.input, "its zero point"]
    scale, zero_point = checked_scale(repr(names[1]), scale), checked_zero_point(repr(names[2]), zero_point, dtype)
    if scale.size == zero_point.size == 1:
        return scale.reshape(()), zero_point.reshape(())
    axis = axis_of(given.get("axis", 1), len(x.shape))
    if not {scale.size, zero_point.size} <= {1, x.shape[axis]}:
        raise SashError(f"{names[1]!r} and its zero point take 1 or {x.shape[axis]} entries each, as axis {axis} has.")
    shape = x.shape[axis], *[1] * (len(x.shape) - 1 - axis)
    return np.resize(scale, shape), np.resize(zero_point, shape)


def _quantise(given: Arguments) -> Node:
    x, zero_point, stated = given.tensor(0), given.setting(2), given.get("output_dtype") or TensorProto.UINT8
    dtype = helper.tensor_dtype_to_np_dtype(stated) if zero_point is None else zero_point.dtype
    if x.dtype != FLOAT or dtype not in BYTES:
        raise Unsupported("it does not turn float32 into bytes")
    return conversions.quantise(x, *_quantisation(given, x, dtype), dtype)


def _dequantise(given: Arguments) -> Node:
    x = given.tensor(0)
    if x.dtype == FLOAT or given.get("output_dtype") not in (None, 0, TensorProto.FLOAT):
        raise Unsupported("it does not turn integers into float32")
    scale, zero_point = _quantisation(given, x, x.dtype)
    if x.array is not None and x.dtype in BYTES:
        x, zero_point = stored(given.centred(x.array, zero_point)), np.array(0)
    return conversions.dequantise(x, scale, zero_point)


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(WINDOW_OPS - {"MaxUnpool"}, _window),
    "Gemm": _gemm,
    "MatMul": lambda given: windows.linear(*given.tensors()),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "Relu": _activation("relu"),
    "LeakyRelu": _activation("leaky_relu", 0.01),
    "Elu": _activation("elu", 1.0),
    "Sigmoid": _activation("sigmoid"),
    "Tanh": _activation("tanh"),
    "HardSwish": _activation("hard_swish"),
    "HardSigmoid": _activation("hard_sigmoid", 0.2, 0.5),
    "Clip": _clip,
    "Gelu": _gelu,
    "Swish": _swish,
    "PRelu": _elementwise("prelu"),
    "Add": _elementwise("add"),
    "Sub": _elementwise("subtract"),
    "Mul": _elementwise("multiply"),
    "Div": _elementwise("divide"),
    "Sqrt": _elementwise("sqrt"),
    "Exp": _elementwise("exp"),
    "Erf": _elementwise("erf"),
    "Neg": lambda given: arithmetic.multiply(given.tensor(0), -1.0),
    "Reciprocal": lambda given: arithmetic.divide(1.0, given.tensor(0)),
    "Pow": lambda given: arithmetic.power(given.tensor(0), given.number(1, "", 1.0)),
    "Sum": _sum,
    "Mean": lambda given: arithmetic.divide(_sum(given), len(given.node.input)),
    "ReduceMean": partial(_reduction, arithmetic.mean),
    "ReduceSum": partial(_reduction, partial(arithmetic.reduce, "sum")),
    "Softmax": _softmax,
    "Pad": _pad,
    "Concat": lambda given: movement.concatenate(given.tensors(), given.get("axis", 1)),
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Expand": lambda given: movement.broadcast(given.tensor(0), given.integers(1) or []),
    "Identity": lambda given: given.tensor(0),
    "Dropout": _dropout,
    "Cast": _cast,
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    "Resize": resize,
    "Upsample": resize,
    "DepthToSpace": partial(_blocks, movement.depth_to_space),
    "SpaceToDepth": partial(_blocks, movement.space_to_depth),
}


def translated(node: ReadNode, opset: int, values: Mapping[str, Any]) -> Any:
    try:
        return TRANSLATORS[node.proto.op_type](Arguments(node, opset, values))
    except SashError as error:
        raise SashError(f"node {label(node.proto)!r}: {error}") from None
