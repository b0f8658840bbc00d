"""The window layers of a PyTorch model. It is run once on zeros, and each call of PyTorch is watched."""

import re
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sash.errors import SashError, require_extra

require_extra("torch", "torch", "ml_dtypes")

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from sash.dialects import torch as dialect
from sash.dialects._pasting import bound
from sash.dialects.torch import _pasted
from sash.geometry.axes import Shape
from sash.porting.models.flows import INPUT, Flow, after_function, merged
from sash.porting.models.graph import Dims, ModelGraph, shortened
from sash.porting.models.layers import printable
from sash.torch import observing

_TRANSPOSES = ("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis")
_READS_ONLY_A_SHAPE = re.compile(r"\w+_like|new_\w+")
_LOW_LEVEL_PAD = re.compile(r"(constant|reflection|replication)_pad(_nd|\dd)")
_CONVOLUTION = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")


class TorchReader:
    framework = "torch"

    def __init__(self, model: Any) -> None:
        self._model = _loaded(model) if isinstance(model, Path) else model
        self.declared: Sequence[Dims | None] | None = None
        if isinstance(self._model, torch.export.ExportedProgram):
            self._model = self._model.module()
            self._examples = [node.meta.get("val") for node in self._model.graph.find_nodes(op="placeholder")]
            tensors = [own for own in self._examples if isinstance(own, Tensor)]
            self.declared = [tuple(size if isinstance(size, int) else None for size in own.shape) for own in tensors]
        elif any(isinstance(module, torch.jit.ScriptModule) for module in self._model.modules()):
            raise SashError("a TorchScript module hides its calls. Pass the nn.Module that it came from, or its ONNX.")

    def read(self, shapes: Sequence[Shape]) -> ModelGraph:
        try:
            return self._read(_Watcher(ModelGraph(shapes)))
        except SashError as error:
            if self.declared is None and any(isinstance(own, nn.Embedding) for own in self._model.modules()):
                with suppress(SashError):  # Its inputs may be the numbers of tokens.
                    return self._read(_Watcher(ModelGraph(shapes), torch.int64))
            raise error

    def _read(self, watcher: "_Watcher") -> ModelGraph:
        shapes = watcher.graph.input_shapes
        try:
            with torch.no_grad(), torch.compiler.set_stance("force_eager"), observing.on_pytorchs_operators():
                outputs = (self._run_module if self.declared is None else self._run_program)(watcher, shapes)
        except SashError:
            raise
        except Exception as error:  # A model may raise anything.
            reason = next(iter(str(error).splitlines()), "")
            raise SashError(
                f"the model does not run on zeros of shape {' and '.join(map(str, shapes))}: "
                f"{type(error).__name__}: {reason:.300}"
            ) from error
        return watcher.graph.finish(map(watcher.flow, _tensors_in(outputs)))

    def _run_module(self, watcher: "_Watcher", shapes: Sequence[Shape]) -> Any:
        like = next((own for own in self._model.parameters() if own.is_floating_point()), torch.zeros(()))
        inputs = [watcher.new_input(shape, like.dtype, like.device) for shape in shapes]
        with _evaluating(self._model), ExitStack() as hooks:
            for name, module in self._model.named_modules():
                place = name, not any(own for own, _ in module.named_children() if own != "parametrizations")
                hooks.callback(
                    module.register_forward_pre_hook(lambda *_, own=place: watcher.places.append(own)).remove
                )
                hooks.callback(module.register_forward_hook(lambda *_: watcher.places.__delitem__(-1)).remove)
            with watcher:
                return self._model(*inputs)

    def _run_program(self, watcher: "_Watcher", shapes: Sequence[Shape]) -> Any:
        class Naming(torch.fx.Interpreter):
            def run_node(self, node: torch.fx.Node) -> Any:
                path, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
                watcher.places[:] = [(path, bool(re.search(r"Conv|Pool|Unpool", str(kind).rpartition(".")[2])))]
                return super().run_node(node)

        sizes = iter(shapes)
        inputs = [
            watcher.new_input(next(sizes), own.dtype, own.device) if isinstance(own, Tensor) else own
            for own in self._examples
        ]
        with watcher:
            return Naming(self._model).run(*inputs, enable_io_processing=False)


def _loaded(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except OSError as error:
        raise SashError(f"cannot read {path}: {error.strerror or error}. Name a readable .pt2 file.") from None
    except Exception as error:  # It raises all kinds.
        reason = next(iter(str(error).splitlines()), type(error).__name__)
        raise SashError(f"cannot read {path}: {reason:.200}. Save it again with torch.export.save.") from None


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """In training, a run would change the statistics of each batch norm."""
    states = [(module, module.training) for module in model.modules()]
    for module, _ in states:
        module.training = False
    try:
        yield
    finally:
        for module, is_training in states:
            module.training = is_training


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
        yield value
    elif isinstance(value, list | tuple | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(entry)


class _Watcher(TorchFunctionMode):
    """It follows each tensor back to the layers that it came from."""

    def __init__(self, graph: ModelGraph, input_type: torch.dtype | None = None) -> None:
        super().__init__()
        self.graph, self._input_type = graph, input_type
        self.places = [("", False)]  # These are the modules that are running, and whether each is one layer.
        self._flows: MutableMapping[Tensor, Flow] = WeakIdKeyDictionary()

    def new_input(self, shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
        self._flows[x := torch.zeros(shape, dtype=self._input_type or dtype, device=device)] = INPUT
        return x

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        name, sources = getattr(function, "__name__", "").partition(".")[0], [*_tensors_in([args, kwargs])]
        is_in_place = (
            name == "__setitem__" or (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
        )
        results = [*_tensors_in(result), *sources[:is_in_place]]
        if not results or not sources or _READS_ONLY_A_SHAPE.fullmatch(name):
            return result
        if isinstance(function, torch._ops.OpOverload):  # A decomposed program has indices for every maximum.
            name = name.removesuffix("_with_indices")
        flow = self._flow_of(name.strip("_"), args, kwargs, sources, tuple(results[0].shape))
        for tensor in results:
            self._flows[tensor] = flow
        if is_in_place and (base := sources[0]._base) is not None:
            self._flows[base] = merged([self.flow(base), flow])
        return result

    def flow(self, x: Tensor) -> Flow:
        return self._flows.get(x, Flow())

    def _flow_of(self, name: str, args: Any, kwargs: dict[str, Any], sources: list[Tensor], result: Shape) -> Flow:
        x = kwargs.get("input", sources[0])
        flow, shape, (path, is_layer) = self.flow(x), tuple(x.shape), self.places[-1]
        label = path if is_layer and path else f"{path}.{name}".lstrip(".")
        if name in dialect.__all__ or name == "convolution":
            return self.graph.add(label, *_window(name, args, kwargs), flow)
        if name == "pad" or _LOW_LEVEL_PAD.fullmatch(name):
            with suppress(SashError):
                return _padded(flow, name, args, kwargs, len(shape))
        elif name in ("mean", "amax", "max") and len(sources) == 1:
            axes = kwargs.get("dim", kwargs.get("axis", args[1] if args[1:] else None))
            axes = [axes] if isinstance(axes, int) else axes or ()
            return self.graph.add_reduction(label, shape, axes, flow, is_maximum=name != "mean")
        elif name in ("linear", "matmul", "mm") and len(sources) > 1 and sources[1].dim() == 2 and len(args) > 1:
            if not self.flow(sources[1]).is_data:
                return self.graph.add_dense(label, shape, sources[1].shape[name != "linear"], flow)
        elif name in _TRANSPOSES:
            return flow.rearranged(_order(name, args, kwargs, len(shape)))
        elif name in ("getitem", "narrow", "slice") and (cropped := flow.indexed(_index(name, args, kwargs, x), shape)):
            return cropped
        elif name.endswith("_as"):  # The other tensor gives only a shape or a type.
            sources = sources[:1]
        elif re.search(r"conv(?!ert)|pool", name):
            self.graph.note_unread(label, name)
        elif name in ("unfold", "fold", "im2col", "col2im"):
            self.graph.notes.append(f"{printable(label)} gathers or scatters windows, which sash does not compare.")
        elif name == "hardtanh" and kwargs.get("min_val", [*args, -1][1]) == 0:  # This is how ReLU6 calls.
            name = "relu"
        return after_function(name, [(self.flow(source), tuple(source.shape)) for source in sources], result)


def _order(name: str, args: Any, kwargs: dict[str, Any], rank: int) -> list[int]:
    """The same call on a tensor whose sizes number its axes shows where each goes."""
    probe = torch.zeros(()).expand([*range(1, rank + 1)])
    others = {key: value for key, value in kwargs.items() if key != "input"}
    return [size - 1 for size in getattr(probe, name)(*args[1:], **others).shape]


def _index(name: str, args: Any, kwargs: dict[str, Any], x: Tensor) -> Any:
    """The call as what would stand in square brackets."""
    if name == "getitem":
        return args[1]
    given = bound(("input", "dim", "start", "length" if name == "narrow" else "end", "step"), args, kwargs)
    axis, start, end = given.get("dim", 0) % x.dim(), given.get("start"), given.get("end")
    if name == "narrow":
        end = int(given["start"]) % max(x.shape[axis], 1) + given["length"]
    return (*[slice(None)] * axis, slice(start, end, given.get("step")))


def _window(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, list[Shape]]:
    """The operation of a call, and the shapes of its tensors."""
    names = ("input", "weight", "bias") if "conv" in name else ("input", "indices") if "unpool" in name else ("input",)
    tensors: list[Any] = [*args[: len(names)], *(kwargs.get(key) for key in names[len(args) :])]
    rest, options = [*args[len(names) :]], {key: value for key, value in kwargs.items() if key not in names}
    if name == "convolution":
        options = bound(_CONVOLUTION, rest[: len(_CONVOLUTION)], options)
        is_transposed, extra, rest = options.pop("transposed"), options.pop("output_padding"), []
        name = f"conv{'_transpose' * is_transposed}{tensors[1].dim() - 2}d"
        options |= {"output_padding": extra} if is_transposed else {}
    elif "unpool" in name and rest and "kernel_size" not in options and len(rest) == 1 and not options:
        raise SashError("an unpooling in an exported program has lost its window. Pass the nn.Module.")

    def plain(value: Any) -> Any:
        return None if isinstance(value, list | tuple) and not value else shortened(value)

    options = {
        key: value if key == "output_size" and "unpool" in name else plain(value) for key, value in options.items()
    }
    op = getattr(dialect, name)(*map(plain, rest), **options)
    return op, [tuple(tensor.shape) for tensor in tensors if tensor is not None]


def _padded(flow: Flow, name: str, args: Any, kwargs: dict[str, Any], rank: int) -> Flow:
    if name == "pad":
        given = bound(_pasted.PAD.arguments, args, kwargs)
    else:
        mode = {"constant": "constant", "reflection": "reflect", "replication": "replicate"}[name.partition("_")[0]]
        given = bound(("input", "pad", "value"), args, kwargs) | {"mode": mode}
    crop, pad = (
        _pasted.PAD.make(given | {"pad": tuple(max(sign * int(n), 0) for n in given["pad"])}) for sign in (-1, 1)
    )
    return flow.cropped(crop.transposed(tuple(range(rank))).sides).padded(pad, rank)
