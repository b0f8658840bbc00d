"""Under `torch.compile`, pools are an operator of our own: Inductor's are slower. Convolution stays with Inductor."""

import ast
import functools
from typing import Any

import torch
from torch import Tensor

from sash.torch import eager, private, stock
from sash.torch.calls import Call
from sash.torch.preparing import answers_channels_last
from sash.torch.tensors import FLOATS
from sash.torch.threads import on_pytorchs_threads

_MAXIMA = ("max_pool", "adaptive_max_pool")
_POOLS = (*_MAXIMA, "avg_pool", "adaptive_avg_pool")


def run(call: Call, tensors: tuple[Any, ...]) -> Any:
    x = tensors[0]
    foreign = private.is_exporting() or private.is_under_functorch()
    if call[0] not in _POOLS or foreign or type(x) not in (Tensor, torch.nn.Parameter):
        return stock.run(call, tensors)
    if x.device.type != "cpu" or x.dtype not in FLOATS or x.numel() == 0:
        return stock.run(call, tensors)
    if torch.is_autocast_enabled("cpu"):
        (x,) = eager.autocast(call, tensors)
    numbers: list[int] = []
    results = _pool(x, _encoded(call, numbers), numbers)
    return results[0] if len(results) == 1 else tuple(results)


def _encoded(value: Any, numbers: list[int]) -> str:
    """A literal in which each integer, which may be symbolic, is its place in `numbers`."""
    if isinstance(value, (list, tuple)):
        return "(" + "".join([_encoded(entry, numbers) + "," for entry in value]) + ")"
    if value is None or isinstance(value, (bool, str)):
        return repr(value)
    numbers.append(value)
    return str(len(numbers) - 1)


_parsed = functools.lru_cache(maxsize=256)(ast.literal_eval)


def _decoded(value: Any, numbers: list[int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_decoded(entry, numbers) for entry in value)
    return numbers[value] if type(value) is int else value


def call_of(text: str, numbers: list[int]) -> Call:
    family, rank, arguments = _decoded(_parsed(text), numbers)
    return family, int(rank), arguments


def _arranged(call: Call, x: Tensor, result: Tensor) -> Tensor:
    """In the strides that both the real and the fake operator promise."""
    if not answers_channels_last(call, x.shape, x.stride()):
        return result.contiguous()
    channel = -1 - call[1]
    return result.movedim(channel, -1).contiguous().movedim(-1, channel)


def _listed(call: Call, x: Tensor, result: Any) -> list[Tensor]:
    return [_arranged(call, x, tensor) for tensor in (result if isinstance(result, tuple) else [result])]


@torch.library.custom_op("sash::pool", mutates_args=(), device_types="cpu")
def _pool(x: Tensor, text: str, numbers: list[int]) -> list[Tensor]:
    call = call_of(text, numbers)
    return _listed(call, x, eager.run(call, (x.detach(),)))


@_pool.register_fake
def _(x: Tensor, text: str, numbers: list[int]) -> list[Tensor]:
    call = call_of(text, numbers)
    return _listed(call, x, stock.run(call, (x,)))


@torch.library.custom_op("sash::pool_backward", mutates_args=(), device_types="cpu")
def _pool_backward(grad: Tensor, x: Tensor, text: str, numbers: list[int]) -> Tensor:
    call = call_of(text, numbers)
    prepared: Any = eager.look_up(call, (x,))
    if isinstance(prepared, str):  # the output is empty
        return _arranged(call, x, torch.zeros_like(x))
    saved = on_pytorchs_threads(prepared.forward, x)[1] if call[0] in _MAXIMA else []
    return _arranged(call, x, on_pytorchs_threads(prepared.backward, grad, (x,), saved, (True,))[0])


@_pool_backward.register_fake
def _(grad: Tensor, x: Tensor, text: str, numbers: list[int]) -> Tensor:
    return _arranged(call_of(text, numbers), x, torch.empty_like(x))


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    x, ctx.text, ctx.numbers = inputs
    ctx.save_for_backward(x)


def _differentiate(ctx: Any, grads: list[Tensor]) -> Any:
    return _pool_backward(grads[0], *ctx.saved_tensors, ctx.text, ctx.numbers), None, None


_pool.register_autograd(_differentiate, setup_context=_remember)
