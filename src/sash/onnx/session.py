"""`InferenceSession`: ONNX Runtime's interface, on sash's engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, helper

from sash.errors import SashError
from sash.graph.network import Network, Precision, checked_precision
from sash.graph.profile import Profile
from sash.onnx.front_end import OnnxFrontEnd
from sash.onnx.host import RuntimeArguments, require_runtime
from sash.onnx.sources import Model, with_weights
from sash.onnx.unpacking import UnpackedModel
from sash.ops.convolution import winograd_setting
from sash.runtime.threads import at_most_threads

_CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as ONNX Runtime describes it. An open size is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """It has the fields of ONNX Runtime's."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Runs an ONNX model, given as a path, bytes or a ModelProto. Many threads may share one session.

    Of `sess_options`, sash itself reads `intra_op_num_threads`. With `precision="bfloat16"`, it rounds the
    activations and the weights of a float32 model to that type, if the CPU can multiply it. The options and all other
    arguments are passed on to ONNX Runtime, for the nodes that sash does not have.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        precision: Precision = "float32",
        **kwargs: Any,
    ) -> None:
        self._precision = checked_precision(precision)
        proto = with_weights(path_or_bytes)
        self._model = model = UnpackedModel(proto)
        self._metadata = _metadata_of(proto)
        if not model.outputs:
            raise SashError("the model has no outputs. Add one to its graph.")
        kwargs |= {"providers": providers or [_CPU], "provider_options": provider_options}
        self._runtime = RuntimeArguments(sess_options, kwargs)
        self._threads = max(getattr(sess_options, "intra_op_num_threads", 0), 0) or None
        self._feeds = {value.name: _Feed(value) for value in model.inputs}
        self._required = [name for name in self._feeds if name not in model.initializers]
        self._optional = [value.name for value in model.inputs if value.type.HasField("optional_type")]
        self._places = {value.name: place for place, value in enumerate(model.outputs)}
        self._networks: dict[frozenset[str], Network] = {}  # Feeding an initialiser makes another network.
        require_runtime(self._network(frozenset(self._required)).parts)

    def get_inputs(self) -> list[NodeArg]:
        return [_described(value) for value in self._model.inputs if value.name in self._required]

    def get_outputs(self) -> list[NodeArg]:
        return [*map(_described, self._model.outputs)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_described(value) for value in self._model.inputs if value.name not in self._required]

    def get_providers(self) -> list[str]:
        """sash's own nodes run on the CPU, whichever providers run the others."""
        return [_CPU]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Give the named outputs, or with None all of them. They are new arrays, which belong to the caller."""
        if isinstance(output_names, str) or any(name not in self._places for name in output_names or ()):
            raise SashError(f"output_names is {output_names!r}, but the model's outputs are {[*self._places]}.")
        inputs = self._checked(input_feed)
        with at_most_threads(self._threads):
            results = self._network(frozenset(inputs)).run(inputs, winograd_setting.allowed)
        return [results[self._places[name]] for name in output_names] if output_names else results

    def report(self, input_feed: Mapping[str, Any]) -> Profile:
        """Time the steps that the model becomes for this input. Print the result, or read its `steps`."""
        inputs = self._checked(input_feed)
        with at_most_threads(self._threads):
            return self._network(frozenset(inputs)).profile(inputs, winograd_setting.allowed)

    def _network(self, fed: frozenset[str]) -> Network:
        if fed not in self._networks:
            self._networks[fed] = Network(OnnxFrontEnd(self._model, fed, self._runtime), self._precision)
        return self._networks[fed]

    def _checked(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(feed, Mapping):
            raise SashError(f"the feed is a {type(feed).__name__}. Pass a dict with the keys {self._required}.")
        for name in feed:
            if name not in self._feeds:
                raise SashError(f"the feed has an input {name!r}, but the model's inputs are {self._required}.")
        for name in self._required:
            if name not in feed and name not in self._optional:
                raise SashError(f"the feed lacks the input {name!r}. It has {[*feed]}, and needs {self._required}.")
        inputs = {name: self._feeds[name].checked(value) for name, value in feed.items()}
        inputs = dict.fromkeys(self._optional) | inputs
        return inputs | {name: np.array(inputs[name]) for name in inputs.keys() & self._places}


class _Feed:
    """What the model declares of one input."""

    def __init__(self, declared: ValueInfoProto) -> None:
        tensor, self._name = declared.type.tensor_type, declared.name
        self._dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
        self._shape = _described(declared).shape if tensor.HasField("shape") else None

    def checked(self, value: Any) -> Any:
        name, dtype, shape = self._name, self._dtype, self._shape
        if dtype is None:  # It is a sequence, a map or an optional value, which only the host reads.
            return value
        try:
            array = np.asarray(value, None if hasattr(value, "dtype") and dtype.kind != "O" else dtype)
        except (TypeError, ValueError, RuntimeError, OverflowError) as error:
            kind = type(value).__name__
            raise SashError(f"input {name!r} is a {kind}, but the model takes an array of {dtype}: {error}") from None
        if value is None or array.dtype.name != dtype.name:
            given = "None" if value is None else array.dtype
            raise SashError(f"input {name!r} is {given}, but the model takes {dtype}. Use .astype('{dtype}').")
        if shape is not None:
            if array.ndim != len(shape):
                raise SashError(
                    f"input {name!r} has rank {array.ndim}, with the shape {array.shape}, but the model takes "
                    f"rank {len(shape)}, with the shape {tuple(shape)}."
                )
            for axis, (size, wanted) in enumerate(zip(array.shape, shape, strict=True)):
                if isinstance(wanted, int) and size != wanted:
                    raise SashError(
                        f"input {name!r} has the shape {array.shape}, but the model takes {tuple(shape)}: "
                        f"axis {axis} is {size}, and must be {wanted}."
                    )
        is_readable = array.dtype.isnative and array.flags.aligned and min(array.strides, default=1) > 0
        return array if is_readable else array.astype(dtype, order="C")


def _metadata_of(model: ModelProto) -> ModelMetadata:
    texts = model.producer_name, model.graph.name, model.domain, model.doc_string, model.graph.doc_string
    return ModelMetadata(*texts, model.model_version, {entry.key: entry.value for entry in model.metadata_props})


def _described(value: ValueInfoProto) -> NodeArg:
    sizes = value.type.tensor_type.shape.dim
    shape = [
        own.dim_value if own.HasField("dim_value") and own.dim_value >= 0 else own.dim_param or None for own in sizes
    ]
    return NodeArg(value.name, _type_name(value.type), shape)


def _type_name(kind: TypeProto) -> str:
    if kind.HasField("sequence_type"):
        return f"seq({_type_name(kind.sequence_type.elem_type)})"
    if kind.HasField("optional_type"):
        return f"optional({_type_name(kind.optional_type.elem_type)})"
    if kind.HasField("map_type"):
        return (
            f"map({TensorProto.DataType.Name(kind.map_type.key_type).lower()},{_type_name(kind.map_type.value_type)})"
        )
    return f"tensor({TensorProto.DataType.Name(kind.tensor_type.elem_type).lower()})"
