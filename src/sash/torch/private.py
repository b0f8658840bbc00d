"""Every private name of PyTorch's that sash uses.

A later PyTorch may rename one. One feature is then lost, and not the import: most have a cautious stand-in.
"""

import pkgutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad, profiler

from sash.errors import SashError

missing: list[str] = []


def _found(name: str, stand_in: Any) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        missing.append(name)
        return stand_in


def _always(answer: object) -> Callable[..., Any]:
    return lambda *_: answer


# Without one of these, sash cannot tell when it may run a single layer, and leaves them all to PyTorch.
tracing_state = _found("torch._C:_get_tracing_state", _always(True))
dispatch_modes = _found("torch._C:_len_torch_dispatch_stack", _always(1))
is_under_functorch = _found("torch._C:_are_functorch_transforms_active", _always(True))
has_storage = _found("torch._C:_has_storage", _always(False))


def is_under_forward_ad() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


# Without these, calls are slower under a function mode, and PyTorch's attention layers lose their fused path.
WithoutFunctionModes = _found("torch._C:DisableTorchFunction", None)
has_function_mode = _found("torch._C:_is_torch_function_mode_enabled", _always(False))
if WithoutFunctionModes is None:
    has_function_mode = _always(False)
current_function_mode = _found("torch.overrides:_get_current_function_mode", _always(None))
without_current_function_mode = _found("torch.overrides:_pop_mode_temporarily", nullcontext)

# Without this, the window functions that a model calls itself stay with PyTorch.
saved_tensors_hooks = _found("torch._C._autograd:_top_saved_tensors_default_hooks", _always(True))

# Without this, the weight that it gives is packed on every call.
WeightNormParametrization = _found("torch.nn.utils.parametrizations:_WeightNorm", None)

# Without this, sash uses threads of its own.
native_library: str | None = _found("torch._C:__file__", None)

_select_conv_backend = _found("torch._C:_select_conv_backend", None)
_conv_memory_format = _found("torch._C:_conv_determine_backend_memory_format", None)


def convolves_channels_last(x: Tensor, weight: Tensor, *arguments: Any) -> bool:
    """The arguments are those of `torch.convolution` after the bias. The stand-in is what most back ends do."""
    if not (_select_conv_backend and _conv_memory_format):
        return True
    backend = _select_conv_backend(x, weight, None, *arguments)
    return bool(_conv_memory_format(x, weight, backend) != torch.contiguous_format)


def is_exporting() -> bool:
    """Dynamo in PyTorch 2.8 takes the public function to be true under `torch.compile` as well."""
    return getattr(torch.compiler, "_is_exporting_flag", None) is not False and torch.compiler.is_exporting()


def is_profiling() -> bool:
    return getattr(profiler, "_is_profiler_enabled", False)


def versions_of(tensors: Sequence[Tensor]) -> list[int]:
    """Each counts a tensor's changes in place. A tensor that was made in inference mode has none."""
    try:
        return [tensor._version for tensor in tensors]
    except RuntimeError:
        return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def has_own_parameter(module: nn.Module, name: str) -> bool:
    return name in getattr(module, "_parameters", (name,))


def forward_pre_hooks(module: nn.Module) -> list[Any]:
    return [*getattr(module, "_forward_pre_hooks", {}).values()]


def noted_padding(convolution: Any) -> tuple[int, ...]:
    """With a padding mode, PyTorch pads by what it noted when the module was made, whatever `padding` says since."""
    noted = getattr(convolution, "_reversed_padding_repeated_twice", None)
    return convolution.padding if noted is None else tuple(noted[-2::-2])


def output_padding(transposed: Any, input: Tensor, output_size: Any, rank: int) -> Any:
    if output_size is None:
        return transposed.output_padding
    window = transposed.stride, transposed.padding, transposed.kernel_size
    return transposed._output_padding(input, output_size, *window, rank, transposed.dilation)


def is_compiled(module: nn.Module) -> bool:
    """By `torch.compile` of the module or of its `forward`, or by its own `compile`."""
    is_wrapped = hasattr(module, "_orig_mod") or hasattr(module.forward, "_torchdynamo_orig_callable")
    return is_wrapped or getattr(module, "_compiled_call_impl", None) is not None


def _needed(name: str) -> Any:
    """Importing Dynamo takes a second, so its names are looked up when they are used."""
    if (found := _found(name, None)) is None:
        raise SashError(f'backend="sash" needs {name}, which PyTorch {torch.__version__} lacks. Use `accelerate`.')
    return found


def functionalising(compiler: Callable[..., Any]) -> Callable[..., Any]:
    """A back end that gives the compiler a graph of ATen operators, with no changes in place."""
    backend: Callable[..., Any] = _needed("torch._dynamo.backends.common:aot_autograd")(fw_compiler=compiler)
    return backend


def unchanging_inputs() -> set[int]:
    """The numbers of the traced graph's inputs that are parameters or buffers, and that it does not change itself."""
    traced = _needed("torch._guards:TracingContext").get().fw_metadata
    changed = {number for number, own in enumerate(traced.input_info) if own.mutates_data or own.mutates_metadata}
    return set(traced.static_input_indices) - changed
