"""One guarded call, outside `torch.compile`."""

from typing import Any

import torch
from torch import Tensor, is_autocast_enabled, is_grad_enabled

from sash.errors import SashError
from sash.ops.convolution import winograd_setting
from sash.torch import observing, private, stock
from sash.torch.autograd import Windowed
from sash.torch.calls import Call, goes_beyond_pytorch, name_of, padding_mode
from sash.torch.freezing import derived
from sash.torch.guards import OPAQUE, obstacle
from sash.torch.preparing import Prepared, prepare
from sash.torch.threads import on_pytorchs_threads


def run(call: Call, tensors: tuple[Any, ...]) -> Any:
    if private.has_function_mode():  # a mode would see, and slow, every attribute that is read here
        if observing.is_being_read():
            return stock.run(call, tensors)
        with private.WithoutFunctionModes():
            if not obstacle(tensors):
                return run(call, tensors)
    if observing.calls:
        observing.calls[-1](call, tensors)
    if reason := obstacle(tensors):
        return _through_dense(call, tensors) if reason is OPAQUE else stock.run(call, tensors)
    if is_autocast_enabled("cpu"):
        tensors = autocast(call, tensors)
    prepared = look_up(call, tensors)
    if isinstance(prepared, str):
        return stock.run(call, tensors)
    if private.is_profiling():
        return observing.profiled(f"sash::{name_of(call)}", _run_prepared, call, prepared, tensors)
    return _run_prepared(call, prepared, tensors)


def _run_prepared(call: Call, prepared: Prepared, tensors: tuple[Any, ...]) -> Any:
    try:
        if is_grad_enabled():
            for tensor in tensors:
                if tensor is not None and tensor.requires_grad:
                    return on_pytorchs_threads(Windowed.apply, call, prepared, *tensors)
        return prepared(*tensors) if prepared.needs_no_threads else on_pytorchs_threads(prepared, *tensors)
    except SashError:  # an index outside the output
        if goes_beyond_pytorch(call):
            raise
        return stock.run(call, tensors)


def look_up(call: Call, tensors: tuple[Any, ...]) -> Prepared | str:
    x = tensors[0]
    described: list[Any] = [(x.shape, x.stride(), x.dtype)]
    for tensor in tensors[1:]:
        described.append(None if tensor is None else (tensor.shape, tensor.stride(), tensor.dtype))
    try:
        try:
            return prepare(call, winograd_setting.allowed, *described)
        except TypeError:  # a list among the arguments
            return prepare(_hashable(call), winograd_setting.allowed, *described)
    except SashError as error:  # never cached: a refused 2.0 has the same key as a valid 2
        if goes_beyond_pytorch(call) and padding_mode(call) == "zeros":
            raise
        return str(error)  # PyTorch then refuses it in its own words


def _hashable(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def autocast(call: Call, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
    """Cast as PyTorch does: convolutions down, unpooling and most 3-D pools up to float32."""
    family, rank, arguments = call
    if family.startswith("conv"):
        dtype = torch.get_autocast_dtype("cpu")
    elif family == "max_unpool" or (rank == 3 and not (family == "max_pool" and arguments[-1])):
        dtype = torch.float32
    else:
        return tensors
    castable = {torch.float32, torch.float16, torch.bfloat16} - {dtype}
    return tuple(_cast(own, dtype) if own is not None and own.dtype in castable else own for own in tensors)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    kept = derived([tensor], dtype, lambda: tensor.to(dtype))
    return tensor.to(dtype) if kept is None else kept


def _through_dense(call: Call, tensors: tuple[Any, ...]) -> Any:
    """oneDNN's layout is hidden, so it takes a copy each way."""
    result = run(call, tuple(tensor.to_dense() if isinstance(tensor, Tensor) else tensor for tensor in tensors))
    if not tensors[0].is_mkldnn:
        return result
    return (result[0].to_mkldnn(), result[1]) if isinstance(result, tuple) else result.to_mkldnn()
