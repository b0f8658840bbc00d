"""Catching the window functions that a model calls itself."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sash.torch import functional


def _replacements() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {}
    for name in functional.__all__:
        # Outside `torch.nn.functional`, an adaptive maximum always comes with its indices.
        low_level = getattr(functional, name + "_with_indices" * (name.startswith("adaptive_max") and name[-1] == "d"))
        if "unpool" not in name and hasattr(packet := getattr(torch.ops.aten, name, None), "default"):
            table[packet] = table[packet.default] = low_level  # type: ignore[union-attr]
        if hasattr(torch, name):
            table[getattr(torch, name)] = low_level
        table[getattr(torch.nn.functional, name)] = getattr(functional, name)
    return table


_REPLACEMENTS = _replacements()


class Interceptor(TorchFunctionMode):
    """It costs microseconds on every call of PyTorch, so `caught` tells whether it was of use."""

    caught = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        replacement = _REPLACEMENTS.get(function)
        if replacement is not None and not torch.compiler.is_compiling():
            self.caught = True
            # A checkpoint is recomputed outside the mode, and must then save the same tensors.
            if torch._C._autograd._top_saved_tensors_default_hooks(False):
                replacement = None
        return (replacement or function)(*args, **(kwargs or {}))
