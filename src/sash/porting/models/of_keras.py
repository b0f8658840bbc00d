"""The window layers of a Keras model, from its configuration. So a file needs no Keras, and runs no code."""

import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sash.dialects import keras as dialect
from sash.dialects._arguments import entries
from sash.dialects._pasting import NUMPY_PAD
from sash.dialects.keras._pasted import LAYERS, zero_padding
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.operation import blaming
from sash.porting.models.flows import INPUT, Flow, after_function, merged
from sash.porting.models.graph import Dims, ModelGraph, shortened
from sash.porting.models.keras_shapes import index_of, is_worked_out, order_of, shape_after
from sash.porting.models.layers import printable

LARGEST_CONFIG = 2**27  # bytes
_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError, ArithmeticError)
_OF_WINDOWS = (
    "filters", "kernel_size", "pool_size", "output_size", "strides", "padding", "output_padding", "depth_multiplier",
    "data_format", "dilation_rate", "groups", "use_bias", "keepdims",
)  # fmt: skip
_OWN_MODULE = re.compile(r"(tf_)?keras(\.|$)")

Entry = Mapping[str, Any]  # This is a layer as Keras stores it: its class, its configuration and its inputs.


class _Tensor(NamedTuple):
    shape: Shape
    flow: Flow
    doubt: str | None = None  # This layer was assumed to keep sizes that the model leaves open.

    def as_recorded(self, dims: Any) -> "_Tensor":
        """Keras's own record counts, wherever it has a number."""
        if not isinstance(dims, tuple) or not all(isinstance(size, int | None) for size in dims):
            return self
        guess = self.shape if len(dims) == len(self.shape) else (*self.shape[:1], *[0] * len(dims))
        shape = tuple(own if size is None else size for size, own in zip(dims, guess, strict=False))
        return _Tensor(
            shape,
            self.flow if len(shape) == len(self.shape) else merged([self.flow]),
            self.doubt if None in dims[1:] else None,
        )


class KerasReader:
    framework = "keras"

    def __init__(self, entry: Any, name: object, model: Any = None, keras: Any = None) -> None:
        self._name, self._model, self._keras = name, model, keras
        try:
            self._entry = _with_tuples(entry)
            self.declared: Sequence[Dims | None] | None = _declared(self._entry)
        except _DAMAGE:
            raise self._damaged() from None

    @staticmethod
    def of_file(path: Path) -> "KerasReader":
        try:
            if path.is_dir():  # Keras saves a folder when told not to zip.
                return KerasReader(json.loads((path / "config.json").read_bytes()), path)
            with zipfile.ZipFile(path) as archive:
                if (size := archive.getinfo("config.json").file_size) > LARGEST_CONFIG:
                    raise SashError(f"cannot read {path}: its configuration has {size} bytes, past the limit of 2**27.")
                return KerasReader(json.loads(archive.read("config.json")), path)
        except SashError:
            raise
        except OSError as error:
            raise SashError(f"cannot read {path}: {error.strerror or error}. Name a readable .keras file.") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, *_DAMAGE):
            raise SashError(
                f"cannot read {path}: it is not a zip archive with a model's configuration, or is cut short. "
                "Before Keras 3 such a name could hold HDF5. Save it again with model.save."
            ) from None

    @staticmethod
    def of_model(model: Any, keras: Any) -> "KerasReader":
        return KerasReader(_serialised(model, keras), "the model", model, keras)

    def _damaged(self) -> SashError:
        return SashError(f"cannot read {self._name}: its configuration is not as Keras writes one. Save it again.")

    def read(self, shapes: Sequence[Shape]) -> ModelGraph:
        self._graph = ModelGraph(shapes)
        inputs = [_Tensor(shape, INPUT) for shape in shapes]
        try:
            if not _is_model(self._entry) and not _is_keras_own(self._entry) and self._keras is None:
                raise SashError(f"{self._name} is of a class of its own, whose layers are in its code. Pass the model.")
            outputs = self._call(self._entry, "", inputs, self._model, {})
        except SashError:
            raise
        except _DAMAGE:
            raise self._damaged() from None
        return self._graph.finish(x.flow for x in outputs)

    def _call(self, entry: Entry, name: str, inputs: list[_Tensor], live: Any, given: Entry) -> list[_Tensor]:
        """`live` is the layer itself, if there is one, and `given` the keywords of this call."""
        kind, config, x = entry["class_name"], entry["config"], inputs[0]
        if _is_model(entry):
            return (self._functional if "input_layers" in config else self._sequential)(config, name, inputs, live)
        if not _is_keras_own(entry) or kind == "Lambda":
            return self._of_own_class(entry, name, inputs, live)
        name = name or config["name"]
        if kind in ("MaxPool", "AveragePool"):  # These are the functions of keras.ops.
            kind = f"{kind}ing{len(x.shape) - 2}D"
        if kind in LAYERS or kind.startswith("SeparableConv"):
            return [self._window(kind, config, name, x)]
        if kind == "SpectralNormalization":
            return self._call(config["layer"], name, inputs, live and live.layer, {})
        if kind == "TimeDistributed":
            frames = x._replace(shape=(x.shape[0] * x.shape[1], *x.shape[2:]), flow=merged([x.flow]))
            y = self._call(config["layer"], name, [frames], live and live.layer, {})[0]
            return [_Tensor((*x.shape[:2], *y.shape[1:]), merged([y.flow]), y.doubt)]
        if kind.startswith("ZeroPadding") or kind == "Pad":
            pad = NUMPY_PAD.make({**config, **given}) if kind == "Pad" else zero_padding(int(kind[-2]), config)
            return [_Tensor(pad.applied_to(x.shape), x.flow.padded(pad, len(x.shape)), x.doubt)]
        if kind in ("Mean", "Max", "Amax") and config.get("axis") is not None:
            return [self._reduction(config, name, x, is_maximum=kind != "Mean")]
        if kind == "Dense":
            flow = self._graph.add_dense(name, x.shape, config["units"], x.flow)
            return [_Tensor((*x.shape[:-1], config["units"]), flow, x.doubt)]
        if re.search(r"Conv(?!ert)|Pool", inner := config.get("layer", entry)["class_name"]):
            self._graph.note_unread(name, inner)
        elif kind in ("TorchModuleWrapper", "JaxLayer", "FlaxLayer", "TFSMLayer", "ExtractPatches", "Unfold"):
            self._graph.note_closed(name, kind)
        return [_after_other(entry, name, inputs, given)]

    def _reduction(self, config: Entry, name: str, x: _Tensor, *, is_maximum: bool) -> _Tensor:
        axes = [axis % len(x.shape) for axis in entries(config["axis"])]
        flow = self._graph.add_reduction(name, x.shape, axes, x.flow, is_maximum=is_maximum)
        kept = [axis for axis in range(len(x.shape)) if config["keepdims"] or axis not in axes]
        return _Tensor(tuple(1 if axis in axes else x.shape[axis] for axis in kept), flow, x.doubt)

    def _window(self, kind: str, config: Entry, name: str, x: _Tensor) -> _Tensor:
        if x.doubt:
            self._graph.notes.append(f"{printable(x.doubt)} is taken to keep the sizes that the model leaves open.")
        given = {key: shortened(config[key]) for key in _OF_WINDOWS if key in config}
        given = {key: value for key, value in given.items() if value != "channels_last"}
        with blaming(f"layer {name!r:.80}"):
            if kind.startswith("Separable"):
                rank, filters, bias = kind[-2:], given.pop("filters"), given.pop("use_bias")
                given.pop("groups", None)
                pointwise = getattr(dialect, f"Conv{rank}")(
                    filters, 1, data_format=given.get("data_format"), use_bias=bias
                )
                depthwise = getattr(dialect, f"DepthwiseConv{rank}")(**given, use_bias=False)
                ops = {f"{name}/depthwise": depthwise, f"{name}/pointwise": pointwise}
            else:
                if "Depthwise" in kind or "Transpose" in kind:  # Keras 2 records this for them too.
                    given.pop("groups", None)
                ops = {name: LAYERS[kind](**given)}
        for own, op in ops.items():
            flow = self._graph.add(own, op, [x.shape], x.flow)
            x = _Tensor(op.output_shape(*op.checked_shapes([x.shape])), flow, x.doubt)
        return x._replace(flow=x.flow.mapped(_function_of("Activation", config)))

    def _sequential(self, config: Entry, name: str, inputs: list[_Tensor], live: Any) -> list[_Tensor]:
        for entry in config["layers"]:
            if entry["class_name"] != "InputLayer":
                own, recorded = entry["config"]["name"], (entry.get("build_config") or {}).get("input_shape")
                inputs = [inputs[0].as_recorded(recorded), *inputs[1:]]
                inputs = self._call(entry, f"{name}/{own}".lstrip("/"), inputs, live and live.get_layer(own), {})
        return inputs

    def _functional(self, config: Entry, name: str, inputs: list[_Tensor], live: Any) -> list[_Tensor]:
        """A layer that is used several times is listed once, so a use may have to wait for later layers."""
        by_name = {entry["name"]: entry for entry in config["layers"]}
        results = {(own[0], 0): [x] for own, x in zip(_references(config["input_layers"]), inputs, strict=False)}
        uses = [(own, *use) for own, entry in by_name.items() for use in enumerate(entry["inbound_nodes"])]
        layers = {layer.name: layer for layer in live.layers} if live else {}

        def tensor(source: str, use: int, index: int, dims: Any) -> _Tensor:
            found = results[source, use]
            return found[min(index, len(found) - 1)].as_recorded(dims)

        while uses:
            waiting = []
            for own, number, node in uses:
                sources = [_renumbered(by_name, source, node) for source in _references(node)]
                if any(source[:2] not in results for source in sources):
                    waiting.append((own, number, node))
                    continue
                given, tensors = _given(by_name[own]["class_name"], node), [tensor(*source) for source in sources]
                results[own, number] = self._call(
                    by_name[own], f"{name}/{own}".lstrip("/"), tensors, layers.get(own), given
                )
            if len(waiting) == len(uses):
                raise self._damaged()
            uses = waiting
        return [tensor(*_renumbered(by_name, source, ())) for source in _references(config["output_layers"])]

    def _of_own_class(self, entry: Entry, name: str, inputs: list[_Tensor], live: Any) -> list[_Tensor]:
        """Its layers are in its code. With the layer at hand, that is called on symbolic tensors."""
        base: Any = next((own for own in type(live).__mro__ if _OWN_MODULE.match(own.__module__)), None)
        if base and base.__name__ in LAYERS and type(live).call is base.call:  # It inherits all that matters.
            return [self._window(base.__name__, _with_tuples(base.get_config(live)), name or live.name, inputs[0])]
        traced = description = None
        with suppress(Exception):  # Code that calls a back end itself cannot be traced, and may raise anything.
            symbols = [self._keras.Input(batch_shape=x.shape) for x in inputs]
            listed = len(symbols) > 1 and live.call.__code__.co_argcount - len(live.call.__defaults__ or ()) <= 2
            traced = self._keras.Model(symbols, live.call(symbols) if listed else live.call(*symbols))
            description = _with_tuples(_serialised(traced, self._keras))
        if description:
            return self._call(description, name, inputs, traced, {})
        if not name:
            raise SashError(
                "the model's call does not take Keras's symbolic tensors. Export it to ONNX, and pass that."
            )
        is_window = entry["config"].keys() >= {"strides", "padding"}
        (self._graph.note_unread if is_window else self._graph.note_closed)(name, entry["class_name"])
        return [_Tensor(inputs[0].shape, merged(x.flow for x in inputs), name)]


def _after_other(entry: Entry, name: str, inputs: list[_Tensor], given: Entry) -> _Tensor:
    """The result of one of Keras's layers that has no windows."""
    kind, config, x = entry["class_name"], {**entry["config"], **given}, inputs[0]
    shape = shape_after(kind, config, [own.shape for own in inputs])
    if order := order_of(kind, config, len(x.shape)):
        flow = x.flow.rearranged(order)
    elif cropped := x.flow.indexed(index_of(kind, config, x.shape), x.shape):
        flow = cropped
    elif is_worked_out(entry, config):
        flow = after_function(_function_of(kind, config), [(own.flow, own.shape) for own in inputs], shape)
    else:
        return _Tensor(shape, merged(own.flow for own in inputs), name)
    return _Tensor(shape, flow, next((own.doubt for own in inputs if own.doubt), None))


def _function_of(kind: str, config: Entry) -> str:
    if kind == "Activation":
        return "identity" if config.get("activation") in (None, "linear") else str(config["activation"])
    return "leaky_relu" if config.get("negative_slope") else kind


def _given(kind: str, node: Any) -> Entry:
    """The arguments of one call of a layer, by name."""
    if not isinstance(node, Mapping):
        return {}
    names = {"GetItem": ["key"], "Pad": ["constant_values"]}.get(kind, [])
    return {**dict(zip(names, node.get("args", ())[1:], strict=False)), **node.get("kwargs", {})}


def _serialised(model: Any, keras: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about loading it again.
            return keras.saving.serialize_keras_object(model)
    except Exception as error:  # A layer's own get_config may raise anything.
        if not hasattr(model, "inputs"):  # Its class is its own, and its code is traced instead.
            return {"class_name": type(model).__name__, "module": "", "config": {}}
        raise SashError(f"Keras cannot describe the model: {' '.join(str(error).split()):.300}") from error


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        if value.get("class_name") == "__tuple__":
            return _with_tuples(value["config"]["value"] if isinstance(value["config"], Mapping) else value["config"])
        if value.get("class_name") == "__slice__":
            return slice(*(value["config"][key] for key in ("start", "stop", "step")))
        if value.get("class_name") == "__ellipsis__":
            return ...
        return {key: _with_tuples(own) for key, own in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value


def _is_model(entry: Entry) -> bool:
    layers = entry["config"].get("layers")
    return isinstance(layers, tuple) and (
        "input_layers" in entry["config"] or entry["class_name"] in ("Sequential", "Pipeline")
    )


def _is_keras_own(entry: Entry) -> bool:
    return bool(_OWN_MODULE.match(entry.get("module", "keras") or ""))


def _declared(entry: Entry) -> list[Dims | None] | None:
    config = entry["config"]
    if not _is_model(entry):
        return None
    inputs = config["layers"][:1]
    if "input_layers" in config:
        by_name = {own["name"]: own for own in config["layers"]}
        inputs = [by_name[source[0]] for source in _references(config["input_layers"])]
    return [own["config"].get("batch_shape") or own["config"].get("batch_input_shape") for own in inputs]


def _references(value: Any) -> Iterator[tuple[Any, ...]]:
    """The tensors in it: each one's layer, which use of that, which of its results, and its recorded shape."""
    if isinstance(value, Mapping):
        if value.get("class_name") == "__keras_tensor__":
            yield *value["config"]["keras_history"], value["config"]["shape"]
        else:
            yield from _references(tuple(value.values()))
    elif isinstance(value, tuple):
        is_reference = len(value) in (3, 4) and [*map(type, value[:3])] == [str, int, int]
        yield from [(*value[:3], None)] if is_reference else ()
        for own in value[3 * is_reference :]:
            yield from _references(own)


def _renumbered(by_name: Mapping[str, Entry], reference: tuple[Any, ...], node: Any) -> Any:
    """Outside a call's arguments in Keras 3, the uses of a nested functional model count from 1."""
    source, use, index, dims = reference
    is_offset = "input_layers" in by_name[source]["config"] and not isinstance(node, Mapping)
    return source, max(use - is_offset, 0), index, dims
