"""Catching the window functions that a model calls itself."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sash.torch import functional, private


def _replacements() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {}
    for name in functional.__all__:
        # Outside `torch.nn.functional`, an adaptive maximum always comes with its indices.
        low_level = getattr(functional, f"{name}_with_indices" if re.fullmatch(r"adaptive_max_pool.d", name) else name)
        if "unpool" not in name and hasattr(packet := getattr(torch.ops.aten, name, None), "default"):
            table[packet] = table[packet.default] = low_level  # type: ignore[union-attr]
        if hasattr(torch, name):
            table[getattr(torch, name)] = low_level
        table[getattr(torch.nn.functional, name)] = getattr(functional, name)
    return table


_REPLACEMENTS = _replacements()
_FOREIGN_KEYWORDS = ("out", "self", "x", "a")  # PyTorch's built-in functions take them, and ours do not


def replacement_for(function: Any, keywords: Iterable[str]) -> Callable[..., Any] | None:
    replacement = _REPLACEMENTS.get(function)
    return None if replacement is None or any(keyword in _FOREIGN_KEYWORDS for keyword in keywords) else replacement


class Interceptor(TorchFunctionMode):
    """It costs microseconds on every call of PyTorch, so `caught` tells whether it was of use."""

    caught = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        replacement = replacement_for(function, kwargs or ())
        if replacement is not None and not torch.compiler.is_compiling():
            self.caught = True
            # A checkpoint is recomputed outside the mode, and must then save the same tensors.
            if private.saved_tensors_hooks(False):
                replacement = None
        return (replacement or function)(*args, **(kwargs or {}))
