"""From a call and a description of its tensors to something that runs it, or the reason why sash will not."""

import functools
from dataclasses import replace
from math import inf
from typing import Any

import torch

from sash.errors import SashError
from sash.geometry.axes import Axis
from sash.geometry.borders import Border
from sash.jit.target import current_target
from sash.ops.arranging import weight_pitches
from sash.ops.convolution import Convolve
from sash.programs.convolution import Arrangement
from sash.programs.factory import MOST_PROGRAMS
from sash.runtime.layout import Layout
from sash.torch import private
from sash.torch.calls import Call, goes_beyond_pytorch, name_of, operation_of, padding_mode, per_axis
from sash.torch.convolution import PreparedConvolution
from sash.torch.pooling import PreparedPooling, PreparedUnpooling
from sash.torch.tensors import DTYPES, FLOATS, is_channels_last

Prepared = PreparedPooling | PreparedUnpooling | PreparedConvolution

# PyTorch answers these in channels last when asked in it, and all others contiguously. Code that calls `view` on the
# result depends on that. PyTorch also does so for `max_pool1d` with indices, where sash has always been contiguous.
_KEEP_CHANNELS_LAST = {
    **dict.fromkeys(("avg_pool", "lp_pool", "adaptive_avg_pool", "adaptive_max_pool"), (1, 2)),
    "max_pool": (2, 3),
    "max_unpool": (2,),
}

_BORDERS = {"reflect": Border("reflect"), "replicate": Border("edge"), "circular": Border("wrap")}


def answers_channels_last(call: Call, shape: Any, strides: Any) -> bool:
    family, rank, _ = call
    if (family, rank, len(shape)) == ("max_pool", 3, 4):  # the only one that does so without a batch
        shape, strides = (1, *shape), (shape[1] * strides[1], *strides)
    return rank in _KEEP_CHANNELS_LAST.get(family, ()) and len(shape) == rank + 2 and is_channels_last(shape, strides)


def _convolves_channels_last(call: Call, *described: Any) -> bool:
    """That depends on the back end that PyTorch would pick, so ask it. In 1-D it is nearly always not."""
    family, rank, arguments = call
    if rank == 1 or not any([is_channels_last(shape, strides) for shape, strides, _ in described]):
        return False
    x, weight = (torch.empty_strided(shape, strides, dtype=dtype, device="cpu") for shape, strides, dtype in described)
    dilation, groups = arguments[2:4] if family == "conv" else arguments[:2:-1]
    stride, dilation, none = per_axis(arguments[0], rank), per_axis(dilation, rank), [0] * rank
    padding = [size * gap for size, gap in zip(weight.shape[2:], dilation, strict=True)] if family == "conv" else none
    return private.convolves_channels_last(x, weight, stride, padding, dilation, family != "conv", none, groups)


def _holds_tensor(values: tuple[Any, ...]) -> bool:
    others = [own for own in values if type(own) is not int]  # Asking whether something is a tensor is slow.
    return any([_holds_tensor(own) if isinstance(own, tuple) else isinstance(own, torch.Tensor) for own in others])


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def prepare(call: Call, allows_winograd: bool, *described: Any) -> Prepared | str:
    """Each tensor is described by (shape, strides, dtype), or None."""
    (family, rank, arguments), given = call, [tensor for tensor in described if tensor]
    shape, strides, dtype = described[0]
    integers = name_of(call) in ("max_pool2d", "max_pool3d") or (family == "avg_pool" and dtype == torch.int64)
    for _, _, own in given[: 1 if family == "max_unpool" else None]:
        if own not in (DTYPES if integers and not goes_beyond_pytorch(call) else FLOATS):
            return f"a tensor is {own}"
    if _holds_tensor(arguments):
        return "an argument is a tensor"
    op = operation_of(call)
    if not rank < len(shape) <= rank + 2 or (family.startswith("conv") and len(described[1][0]) != rank + 2):
        raise SashError(f"{name_of(call)} cannot take tensors of shapes {[tuple(own[0]) for own in given]}.")
    if 0 in shape:
        return "a tensor is empty"
    if family.startswith("conv"):
        if dtype == torch.bfloat16 and current_target().has("amx-bf16") and not goes_beyond_pytorch(call):
            return "PyTorch is faster in bfloat16 on a CPU with AMX"
        return _convolution(call, op, allows_winograd, *described)
    last = answers_channels_last(call, shape, strides)
    if family != "max_unpool":
        problem = op.resolve_shape(tuple(shape), DTYPES[dtype])
        return "a tensor is empty" if 0 in problem.output_shape else PreparedPooling(problem, strides, last)
    if 0 in op.output_shape(shape, described[1][0]):
        return "a tensor is empty"
    if described[1][2] != torch.int64:
        return f"the indices are {described[1][2]}"
    return PreparedUnpooling(op, tuple(shape), described[1][0], dtype, last)


def _convolution(call: Call, op: Convolve, allows_winograd: bool, x: Any, weight: Any, bias: Any) -> Prepared | str:
    (shape, strides, dtype), (weight_shape, weight_strides, weight_dtype) = x, weight
    common = op.common_type(DTYPES[dtype], DTYPES[weight_dtype], bias and DTYPES[bias[2]])
    problem = op.resolve_shapes(tuple(shape), tuple(weight_shape), bias and tuple(bias[0]), common)
    if 0 in problem.output_shape:
        return "a tensor is empty"
    if (mode := padding_mode(call)) != "zeros":
        problem = replace(problem, windows=tuple([_with_border(axis, mode) for axis in problem.windows]))
        if mode == "circular":  # PyTorch's padded copy would be contiguous.
            x = shape, Layout.dense(shape, common).pitches, dtype
    last = len(shape) == call[1] + 2 and _convolves_channels_last(call, x, weight)
    pitches = weight_pitches(op.weights, weight_shape, weight_strides, problem.weight_shape)
    return PreparedConvolution(problem, strides, op.weights, Arrangement(last, pitches, allows_winograd))


def _with_border(axis: Axis, mode: str) -> Axis:
    """PyTorch mirrors or wraps an axis at most once."""
    widest = {"reflect": axis.size - 1, "circular": axis.size}.get(mode, inf)
    if mode not in _BORDERS or max(axis.left, axis.right) > widest:
        raise SashError(f"padding_mode={mode!r} cannot pad {axis.size} cells by {max(axis.left, axis.right)}.")
    return replace(axis, border=_BORDERS[mode]) if axis.left or axis.right else axis
