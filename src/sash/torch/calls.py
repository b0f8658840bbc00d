"""A call of a window function without its tensors, and the sash operation that it means."""

from dataclasses import replace
from typing import Any

from sash.dialects import plain
from sash.dialects import torch as dialect
from sash.dialects._arguments import nonzero
from sash.geometry.policies import Total

# The family ("max_pool", "conv", …), the number of dimensions, and the arguments in PyTorch's order. Averages end with
# divisor_override and dilation in every dimension, and a module's convolution may end with its padding_mode. It is a
# plain tuple, as one is made and hashed on every call.
Call = tuple[str, int, tuple[Any, ...]]

_PADDING_AT = {"max_pool": 2, "avg_pool": 2, "max_unpool": 2, "conv": 1, "conv_transpose": 1}


def name_of(call: Call) -> str:
    return f"{call[0]}{call[1]}d"


def per_axis(value: Any, rank: int) -> list[Any]:
    # Dynamo traces this file, and in PyTorch 2.8 it cannot follow `list | tuple`.
    entries = list(value) if isinstance(value, (list, tuple)) else [value]
    return entries * rank if len(entries) == 1 else entries


def stride_or_kernel(stride: Any, kernel: Any) -> Any:
    return kernel if stride is None or (isinstance(stride, (list, tuple)) and not stride) else stride


def is_paired(padding: Any) -> bool:
    return any(isinstance(entry, (list, tuple)) for entry in per_axis(padding, 1))


def padding_mode(call: Call) -> Any:
    return call[2][4] if call[0] == "conv" and len(call[2]) > 4 else "zeros"


def goes_beyond_pytorch(call: Call) -> bool:
    family, rank, arguments = call
    if family not in _PADDING_AT:
        return False
    padding = arguments[_PADDING_AT[family]]
    if isinstance(padding, str):
        strided = family == "conv" and any(step != 1 for step in per_axis(arguments[0], rank))
        return family != "conv" or (strided and padding == "same")
    dilated = family == "avg_pool" and any(gap != 1 for gap in per_axis(arguments[-1], rank))
    return dilated or is_paired(padding)


def operation_of(call: Call) -> Any:
    """The operation leaves any padding mode out."""
    family, rank, arguments = call
    arguments = arguments[:4] if family == "conv" else arguments
    if not goes_beyond_pytorch(call):
        own = arguments[: 5 if rank == 1 else 6] if family == "avg_pool" else arguments
        return getattr(dialect, name_of(call))(*own)
    padding = arguments[_PADDING_AT[family]]
    options: dict[str, Any] = {"padding": padding if isinstance(padding, str) else per_axis(padding, rank)}
    if family.startswith("conv"):
        names = ("dilation", "groups") if family == "conv" else ("output_padding", "groups", "dilation")
        options |= {"stride": arguments[0], **dict(zip(names, arguments[2:], strict=True))}
        return getattr(plain, family)(**{key: _spread(key, value, rank) for key, value in options.items()})
    kernel, stride, _, *rest = arguments
    options |= {"stride": per_axis(stride_or_kernel(stride, kernel), rank), "axes": range(-rank, 0)}
    window = per_axis(kernel, rank)
    if family == "max_unpool":
        (size,) = rest
        return plain.max_unpool(window, **options, size=size and size[-rank:])
    if family == "max_pool":
        dilation, ceil_mode, indices = rest
        return plain.max_pool(
            window, **options, dilation=per_axis(dilation, rank), ceil_mode=ceil_mode, return_indices=indices
        )
    ceil_mode, inclusive, divisor, dilation = rest
    op = plain.avg_pool(
        window, **options, dilation=per_axis(dilation, rank), ceil_mode=ceil_mode, count_include_pad=inclusive
    )
    return op if divisor is None else replace(op, reduction=Total(divisor=nonzero("divisor_override", divisor)))


def _spread(name: str, value: Any, rank: int) -> Any:
    return value if name in ("groups", "padding") else per_axis(value, rank)
