"""`report`: each window operation of a model beside PyTorch's, or the steps that a compiled model became."""

import timeit
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from sash.graph.profile import Profile, ProfiledStep, aligned
from sash.torch import eager, observing, private, stock
from sash.torch.acceleration import layer_name, require_model
from sash.torch.calls import Call, name_of
from sash.torch.guards import OPAQUE, obstacle
from sash.torch.interception import Interceptor
from sash.torch.small import is_too_small


@dataclass(frozen=True)
class ReportRow:
    module: str  # in whose `forward` it ran
    operation: str
    shape: tuple[int, ...]  # of its input
    before: float  # seconds in PyTorch
    after: float
    reason: str | None  # why it is left to PyTorch


@dataclass(frozen=True, repr=False)
class Report:
    rows: tuple[ReportRow, ...]
    steps: tuple[ProfiledStep, ...] = ()  # A model that is compiled for sash has these in place of the rows.
    note: str | None = None  # This says why the precision is not the one that was asked for.

    def __repr__(self) -> str:
        if self.steps:
            return repr(Profile(self.steps, self.note))
        if not self.rows:
            return "No window operation ran, and PyTorch gave sash no graph to compile."
        total = ReportRow(
            "Total", "", (), sum(row.before for row in self.rows), sum(row.after for row in self.rows), None
        )
        table = [("Module", "Operation", "Input", "PyTorch, µs", "sash, µs", "Left to PyTorch because")]
        for row in *self.rows, total:
            times = (f"{seconds * 1e6:,.0f}" for seconds in (row.before, row.after))
            table.append((row.module, row.operation, "x".join(map(str, row.shape)), *times, row.reason or ""))  # type: ignore[arg-type]
        return aligned(table, "<<<>><")


def _seconds(function: Callable[[], Any]) -> float:
    function()  # compiles
    return min(timeit.repeat(function, number=1, repeat=5))


def _look_up(call: Call, tensors: tuple[Any, ...]) -> object:
    return eager.look_up(call, eager.autocast(call, tensors) if torch.is_autocast_enabled("cpu") else tensors)


def _set_evaluating(model: nn.Module, undo: ExitStack) -> None:
    for module in model.modules():
        undo.callback(setattr, module, "training", module.training)
        module.training = False


class _Recorder(TorchFunctionMode):
    """As a mode, it sees the window functions that sash does not have."""

    def __init__(self) -> None:
        self.running: list[str] = []
        self.is_small = False  # This is said of the module that is running.
        self.seen: list[Callable[[], ReportRow]] = []

    def attach(self, model: nn.Module, undo: ExitStack) -> None:
        _set_evaluating(model, undo)
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                undo.enter_context(module.register_forward_pre_hook(partial(self._enter, name or type(model).__name__)))
                undo.enter_context(module.register_forward_hook(self._leave))
        observing.calls.append(self.observe)
        undo.callback(observing.calls.remove, self.observe)

    def _enter(self, name: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        self.running.append(name)
        layer = layer_name(module)
        self.is_small = layer is not None and len(args) == 1 and is_too_small(module, layer, args[0])

    def _leave(self, *_: Any) -> None:
        self.running.pop()
        self.is_small = False

    def observe(self, call: Call, tensors: tuple[Any, ...]) -> None:
        left = "it is too small for any kernel to win" if self.is_small else None

        def measure(module: str) -> ReportRow:
            prepared = None if obstacle(tensors) is OPAQUE else obstacle(tensors) or _look_up(call, tensors)
            dense = tuple(tensor.to_dense() if getattr(tensor, "is_mkldnn", False) else tensor for tensor in tensors)
            times = _seconds(lambda: stock.run(call, dense)), _seconds(lambda: eager.run(call, tensors))
            reason = prepared if isinstance(prepared, str) else left
            return ReportRow(module, name_of(call), tuple(tensors[0].shape), *times, reason)

        self.seen.append(partial(measure, self.running[-1]))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, name = partial(function, *args, **(kwargs or {})), getattr(function, "__name__", "")

        def measure(module: str) -> ReportRow:
            return ReportRow(
                module, name, tuple(args[0].shape), seconds := _seconds(call), seconds, "sash does not have it"
            )

        if name.startswith("fractional_max_pool") or name in ("conv_tbc", "convolution"):
            self.seen.append(partial(measure, self.running[-1]))
        return call()


def _compiled_profiles(model: nn.Module, args: Any, kwargs: Any) -> list[Profile]:
    if not any(map(private.is_compiled, model.modules())):
        return []
    profiles = list[Profile]()
    with ExitStack() as undo:
        _set_evaluating(model, undo)
        observing.networks.append(profiles.append)
        undo.callback(observing.networks.pop)
        model(*args, **kwargs)
    return profiles


def report(model: nn.Module, example: Any) -> Report:
    """Time each window operation of an inference, in PyTorch and on sash. The model is left as it was.

    For a model from `torch.compile(model, backend="sash")`, it times the steps that the network became instead.
    `example` is the input, a tuple of inputs, or a dict of them by name.
    """
    require_model(model)
    recorder, named = _Recorder(), isinstance(example, Mapping)
    args = () if named else example if isinstance(example, tuple) else (example,)
    with torch.no_grad():
        profiles = _compiled_profiles(model, args, example if named else {})
        if steps := tuple(step for profile in profiles for step in profile.steps):
            return Report((), steps, profiles[0].note)
        with ExitStack() as undo, recorder, Interceptor():
            recorder.attach(model, undo)
            model(*args, **(example if named else {}))
        return Report(tuple(measure() for measure in recorder.seen))
