"""Windows over dequantised bytes, as windows over the bytes themselves, and what their epilogues take in."""

from dataclasses import dataclass, replace

import numpy as np

from sash.epilogue import Activation, Epilogue
from sash.geometry.axes import Axis, has_nonzero_border
from sash.geometry.borders import Border
from sash.geometry.policies import Extremum, Total
from sash.graph.arithmetic import add, number_in, per_channel
from sash.graph.conversions import as_bytes, as_constant_integers, constant_in, dequantise
from sash.graph.movement import inverse, permute
from sash.graph.nodes import FLOAT, Node, Windowed, constant, stored
from sash.problems import LARGEST_EXACT_FLOAT32, Array, Convolution, ConvolutionTypes, DType, Pooling
from sash.quantisation import INT32, largest_biased_sum, may_overflow, quantised
from sash.runtime.layout import Order


def convolve(problem: Convolution, x: Node, weights: Node, bias: Node | None) -> Node | None:
    """The weights have the problem's shape. None leaves the convolution to floats."""
    source, found = as_bytes(x), as_constant_integers(weights)
    if source is None or found is None or has_nonzero_border(problem.windows):
        return None
    (integers, scales), written = found, 2 if problem.transposed else 1
    summed = [axis for axis in range(1, scales.ndim) if axis != written]
    if integers.dtype not in (np.int8, np.int16) or any(scales.shape[n] > 1 and scales.strides[n] for n in summed):
        return None
    types = ConvolutionTypes(source.integers.dtype, integers.dtype, INT32, FLOAT)
    problem = replace(problem, types=types, epilogue=Epilogue(scale=True))
    scale = np.float32(source.scale) * scales[tuple(0 if n in summed else slice(None) for n in range(scales.ndim))]
    if may_overflow(problem) or not np.isfinite(scale).all():
        return None
    inputs = source.integers, stored(integers), constant(scale.ravel()), stored(np.array([source.zero_point], INT32))
    sums = Node(Windowed(problem), inputs, problem.output_shape)
    return sums if bias is None else add(sums, per_channel(bias, sums))


def pool(problem: Pooling, x: Node) -> Node | None:
    """A maximum or an average of the bytes has the scale and the zero point that they have."""
    source, policy = as_bytes(x), problem.reduction
    is_regular = all(not isinstance(axis, Axis) or axis.is_occupied for axis in problem.windows)
    if source is None or not is_regular or has_nonzero_border(problem.windows):
        return None
    if policy not in (Extremum(), Extremum(floor="own"), Extremum(floor="float32")) and not _is_average(policy):
        return None
    zeros, dtype = Border("constant", source.zero_point), source.integers.dtype
    counts_padding = isinstance(policy, Total) and policy.counted == "padded" and source.zero_point != 0
    windows = list(problem.windows)
    for number, axis in enumerate(windows):
        if isinstance(axis, Axis) and (axis.left or axis.right):
            is_zero = axis.border == Border("constant") if axis.border else counts_padding
            windows[number] = replace(axis, border=zeros) if is_zero else axis
    result = FLOAT if isinstance(policy, Total) else dtype
    problem = replace(problem, windows=tuple(windows), dtype=dtype, result_dtype=result)
    pooled = Node(Windowed(problem), (source.integers,), problem.output_shape, dtype=result)
    return dequantise(pooled, np.float32(source.scale), np.int32(source.zero_point))


def _is_average(policy: Extremum | Total) -> bool:
    return isinstance(policy, Total) and replace(policy, empty_is_zero=False) in (Total("real"), Total("padded"))


@dataclass
class ByteEpilogue:
    """The epilogue of a window over bytes, while it is put together. All that it takes in is constant.

    It stands for quantise(activation((sums + bias) * scale + shift)).
    """

    window: Node
    scale: Array
    bias: Array | None = None
    shift: Array | None = None
    activation: Activation | None = None
    quantisation: tuple[np.float32, int, DType] | None = None

    @staticmethod
    def of(window: Node) -> "ByteEpilogue":
        scale = window.inputs[2].array if window.inputs[2:] else None
        return ByteEpilogue(window, np.ones(1, FLOAT) if scale is None else scale)

    @property
    def _problem(self) -> Convolution | Pooling:
        assert isinstance(self.window.operator, Windowed)
        return self.window.operator.problem

    def absorb(self, node: Node, result: Node, axes: Order) -> bool:
        """Take in an elementwise node if there is room for it. It reads `result`, whose axes are permuted so."""
        function, problem = node.function, self._problem
        if self.quantisation or node.shape != result.shape or self.window.dtype != FLOAT:
            return False
        if function in ("quantise", "dequantise"):
            return self._absorb_conversion(node)
        if self.activation or not isinstance(problem, Convolution):
            return False
        if isinstance(function, Activation):
            self.activation = function
            return True
        if function != "add" or self.bias is not None or self.shift is not None:
            return False
        other = permute(node.inputs[node.inputs[0] is result], inverse(axes))
        if any(size != 1 for axis, size in enumerate(other.shape) if axis != 1):
            return False
        found = as_constant_integers(other)
        if found and (found[1].ravel() == self.scale).all() and not may_overflow(problem, found[0]):
            self.bias = found[0].ravel()
        elif (array := constant_in(other)) is not None:
            self.shift = array.ravel()
        return self.bias is not None or self.shift is not None

    def _absorb_conversion(self, node: Node) -> bool:
        scale, zero_point = map(number_in, node.inputs[1:])
        if scale is None or zero_point is None:
            return False
        if node.function == "dequantise":  # It follows an average of bytes.
            self.scale, self.shift = np.array([scale], FLOAT), np.array([-zero_point * scale])
            return True
        with np.errstate(all="ignore"):
            if not np.isfinite(self.scale / np.float32(scale)).all() or not np.isfinite(1 / np.float32(scale)):
                return False
        self.quantisation = np.float32(scale), int(zero_point), node.dtype
        if self.activation and self.activation.name in ("relu", "clip"):  # Saturation often does the same.
            bounds = (0, np.inf) if self.activation.name == "relu" else (self.activation.alpha, self.activation.beta)
            ends = quantised(np.array(bounds, FLOAT), np.array(scale, FLOAT), np.array(zero_point), node.dtype)
            self.activation = None if int(ends[1]) - int(ends[0]) == 255 else self.activation
        return True

    @property
    def is_worth_fusing(self) -> bool:
        """A pool's kernels take only a whole requantisation."""
        return isinstance(self._problem, Convolution) or self.quantisation is not None

    def fused(self, window: Node) -> Node:
        problem = self._problem
        if isinstance(problem, Convolution):
            return self._fused_convolution(problem)
        assert self.quantisation and self.shift is not None
        scale, zero_point, dtype = self.quantisation
        numbers = constant(np.append(self.scale / scale, self.shift / scale + zero_point))
        problem = replace(problem, result_dtype=dtype, epilogue=Epilogue(quantises="onednn"))
        return Node(Windowed(problem), (window.inputs[0], numbers), window.shape, dtype=dtype)

    def _fused_convolution(self, problem: Convolution) -> Node:
        epilogue = Epilogue(self.bias is not None, True, activation=self.activation, shift=self.shift is not None)
        vectors, dtype = {"bias": self.bias, "scale": self.scale, "shift": self.shift}, FLOAT
        if self.bias is not None:  # In float32 a small bias gives the same bits, and may save two conversions.
            is_small = largest_biased_sum(problem, self.bias) <= LARGEST_EXACT_FLOAT32
            vectors["bias"] = self.bias.astype(FLOAT if is_small else INT32)
        shape = self.window.shape[1:2]
        operands = {name: stored(np.broadcast_to(own, shape)) for name, own in vectors.items() if own is not None}
        if self.quantisation:
            scale, zero_point, dtype = self.quantisation
            is_linear = not self.activation and self.shift is None  # Then it rounds as QLinearConv does.
            epilogue = epilogue._replace(quantises="onnx" if is_linear else "onednn")
            operands["scale"] = constant(self.scale / scale) if is_linear else operands["scale"]
            operands["quantisation"] = constant(np.array([1 / scale, zero_point]))
        source, weights, *_, zero_point_of_source = self.window.inputs
        inputs = source, weights, *map(operands.__getitem__, epilogue.operands), zero_point_of_source
        problem = replace(problem, types=problem.types._replace(destination=dtype), epilogue=epilogue)
        return Node(Windowed(problem), inputs, self.window.shape, dtype=dtype)
