"""What each of PyTorch's window modules does, on sash."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized
from torch.nn.utils.weight_norm import WeightNorm

from sash.errors import SashError
from sash.torch import functional, private
from sash.torch.calls import is_paired
from sash.torch.freezing import derived

Forward = Callable[..., Any]


def _passing(name: str, *attributes: str) -> Forward:
    function = getattr(functional, name)

    def forward(module: Any, input: Tensor) -> Any:
        return function(input, *[getattr(module, attribute) for attribute in attributes])

    return forward


def _average(rank: int) -> Forward:
    function = getattr(functional, f"avg_pool{rank}d")

    def forward(module: Any, input: Tensor) -> Any:
        window = module.kernel_size, module.stride, module.padding, module.ceil_mode, module.count_include_pad
        divisor = (module.divisor_override,) if rank > 1 else ()
        return function(input, *window, *divisor, dilation=module.__dict__.get("dilation", 1))

    return forward


def _unpooling(rank: int) -> Forward:
    function = getattr(functional, f"max_unpool{rank}d")

    def forward(module: Any, input: Tensor, indices: Tensor, output_size: Any = None) -> Any:
        return function(input, indices, module.kernel_size, module.stride, module.padding, output_size)

    return forward


def convolve(module: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    padding, mode = module.padding, () if module.padding_mode == "zeros" else (module.padding_mode,)
    if mode and not isinstance(padding, str) and not is_paired(padding):
        padding = private.noted_padding(module)
    arguments = module.stride, padding, module.dilation, module.groups
    return functional.run_call(("conv", len(module.kernel_size), arguments + mode), input, weight, bias)


def _weight_of(module: Any) -> Any:
    """Both of PyTorch's weight norms give a new tensor on every call, which would be packed again."""
    if private.has_own_parameter(module, "weight") or torch.compiler.is_compiling():
        return module.weight
    kept, hooks = None, private.forward_pre_hooks(module)
    if is_parametrized(module, "weight"):
        steps = module.parametrizations.weight
        if [*map(type, steps)] == [private.WeightNormParametrization]:
            kept = derived([steps.original0, steps.original1], "weight norm", steps)
    elif [*map(type, hooks)] == [WeightNorm] and hooks[0].name == "weight":
        kept = derived([module.weight_g, module.weight_v], "weight norm", lambda: hooks[0].compute_weight(module))
    return module.weight if kept is None else kept


def _convolution(module: Any, input: Tensor) -> Any:
    return convolve(module, input, _weight_of(module), module.bias)


def _transposed(rank: int) -> Forward:
    function = getattr(functional, f"conv_transpose{rank}d")

    def forward(module: Any, input: Tensor, output_size: Any = None) -> Any:
        window = module.stride, module.padding
        if output_size is not None and (isinstance(module.padding, str) or is_paired(module.padding)):
            raise SashError(f"output_size excludes padding={module.padding!r}. Use pairs and output_padding alone.")
        extra = private.output_padding(module, input, output_size, rank)
        return function(input, _weight_of(module), module.bias, *window, extra, module.groups, module.dilation)

    return forward


def _of_rank(rank: int) -> dict[str, Forward]:
    window = "kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices"
    return {
        "MaxPool": _passing(f"max_pool{rank}d", *window),
        "AvgPool": _average(rank),
        "LPPool": _passing(f"lp_pool{rank}d", "norm_type", "kernel_size", "stride", "ceil_mode"),
        "AdaptiveAvgPool": _passing(f"adaptive_avg_pool{rank}d", "output_size"),
        "AdaptiveMaxPool": _passing(f"adaptive_max_pool{rank}d", "output_size", "return_indices"),
        "MaxUnpool": _unpooling(rank),
        "Conv": _convolution,
        "ConvTranspose": _transposed(rank),
    }


FORWARDS = {f"{family}{rank}d": forward for rank in (1, 2, 3) for family, forward in _of_rank(rank).items()}


def stock_name(module: nn.Module) -> str | None:
    """The class of `torch.nn` whose behaviour the module has unchanged, if it is one of those above."""
    for name in FORWARDS:
        stock = getattr(nn, name)
        if isinstance(module, stock):
            methods = [method for method in ("forward", "_conv_forward") if hasattr(stock, method)]
            unchanged = all(getattr(type(module), m) is getattr(stock, m) and m not in vars(module) for m in methods)
            return name if unchanged else None
    return None
