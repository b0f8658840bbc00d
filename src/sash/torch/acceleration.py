"""Putting a model on sash, and taking it off.

Each module's `forward` becomes a partial of a function here. Pickles of accelerated models name the `run_`
functions and `Settings`, so those keep their names and arguments.
"""

import inspect
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from sash.errors import SashError
from sash.torch import observing, private
from sash.torch.forwards import FORWARDS, stock_name
from sash.torch.freezing import freeze, thaw
from sash.torch.interception import Interceptor
from sash.torch.small import is_too_small

Model = TypeVar("Model", bound=nn.Module)

# These take a fused path only where no function mode is on.
_FUSED = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)
_WATCHED_CALLS = 2


class Settings:
    """What was asked for. What is learnt while running is not copied or pickled."""

    def __init__(self, frozen: bool) -> None:
        self.frozen, self.needs_freezing = frozen, frozen
        self.quiet_calls = {False: 0, True: 0}  # that caught no function, by `training`
        self.calls_functions = False

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return Settings, (self.frozen,)

    def freeze_once(self, module: nn.Module) -> None:
        """A copy of a model has new parameters, which do not exist yet while its settings are unpickled."""
        if self.needs_freezing and not torch.compiler.is_compiling():
            self.needs_freezing = False
            freeze(module.parameters())


def run_layer(module: nn.Module, name: str, /, *args: Any, **kwargs: Any) -> Any:
    # `report` times even the smallest calls on sash.
    may_leave = not is_dynamo_compiling() and not observing.calls and len(args) == 1 and not kwargs
    if may_leave and is_too_small(module, name, args[0]):
        return _own_forward(module, *args) if private.has_function_mode() else type(module).forward(module, args[0])
    unchanged = type(module).forward is getattr(nn, name).forward  # its class may have been swapped since
    return (FORWARDS[name] if unchanged else type(module).forward)(module, *args, **kwargs)


def run_frozen_layer(module: nn.Module, name: str, settings: Settings, /, *args: Any, **kwargs: Any) -> Any:
    """It may be reached through another method of the model than `forward`."""
    settings.freeze_once(module)
    return run_layer(module, name, *args, **kwargs)


def run_fused(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return _own_forward(module, *args, **kwargs)


def _own_forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Run the module's own `forward`, out of the interceptor's sight."""
    if not torch.compiler.is_compiling() and isinstance(private.current_function_mode(), Interceptor):
        with private.without_current_function_mode():
            return type(module).forward(module, *args, **kwargs)
    return type(module).forward(module, *args, **kwargs)


def run_model(model: nn.Module, settings: Settings, previous: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`previous` is the `forward` that the model had as an attribute of its own, if any."""
    if previous is None:
        previous, args = type(model).forward, (model, *args)
    if torch.compiler.is_compiling():
        with Interceptor():
            return previous(*args, **kwargs)
    settings.freeze_once(model)
    if not settings.calls_functions and settings.quiet_calls[model.training] >= _WATCHED_CALLS:
        return previous(*args, **kwargs)
    with Interceptor() as interceptor:
        result = previous(*args, **kwargs)
    settings.calls_functions |= interceptor.caught
    settings.quiet_calls[model.training] += not interceptor.caught
    return result


_RUNNERS = run_layer, run_frozen_layer, run_fused, run_model


def _install(module: nn.Module, function: Any, *args: Any) -> None:
    forward = partial(function, module, *args)
    forward.__signature__ = inspect.signature(module.forward)  # type: ignore[attr-defined]
    module.forward = forward


def require_model(model: object) -> None:
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise SashError(f"the model is a {type(model).__name__}. Pass a torch.nn.Module that is not scripted.")


def layer_name(module: nn.Module) -> str | None:
    """The stock class as which `accelerate` runs the module, or would."""
    if isinstance(forward := vars(module).get("forward"), partial) and forward.func in (run_layer, run_frozen_layer):
        return str(forward.args[1])
    return stock_name(module)


def accelerate(model: Model, *, frozen: bool = False) -> Model:
    """Run the model's pooling and convolution on sash. It is changed in place, and returned.

    `frozen=True` promises that no parameter will change, so that weights are packed once and not on every call.
    """
    is_a_layer = stock_name(restore(model)) is not None
    for module in model.modules():
        if (name := stock_name(module)) and frozen and name.startswith("Conv"):
            _install(module, run_frozen_layer, name, Settings(True))
        elif name:
            _install(module, run_layer, name)
        elif type(module) in _FUSED and "forward" not in vars(module):
            _install(module, run_fused)
    if not is_a_layer:  # A layer alone calls no function that would have to be caught.
        _install(model, run_model, Settings(bool(frozen)), vars(model).get("forward"))
    if frozen:
        freeze(model.parameters())
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate`, in place."""
    require_model(model)
    thaw(model.parameters())
    for module in model.modules():
        while isinstance(forward := vars(module).get("forward"), partial) and forward.func in _RUNNERS:
            del module.forward
            if forward.func is run_model and forward.args[2] is not None:
                module.forward = forward.args[2]
    return model
