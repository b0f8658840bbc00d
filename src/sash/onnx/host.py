"""Running the nodes that the engine does not take: in ONNX Runtime, or if they are windows as single operations."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TypeProto, ValueInfoProto, helper, numpy_helper

from sash.errors import MissingExtra, SashError
from sash.graph.partition import TOO_LIGHT, Part, Runner
from sash.onnx.graphs import nodes_in
from sash.onnx.nodes import is_window
from sash.onnx.operators import Evaluator
from sash.onnx.repair import fix


def require_runtime(parts: Sequence[Part]) -> None:
    nodes = [node for part in parts if part.runner == Runner.HOST for node in part.nodes]
    if nodes and importlib.util.find_spec("onnxruntime") is None:
        node = min(nodes, key=lambda own: own.reason == TOO_LIGHT)
        raise MissingExtra(
            f"node {node.name!r} ({node.kind}) needs ONNX Runtime, because {node.reason}. "
            "In a clone of sash, run: pip install '.[onnxruntime]'"
        )


class RuntimeArguments(NamedTuple):
    """What the user gave for ONNX Runtime's own sessions."""

    options: Any
    keywords: Mapping[str, Any]


class Host:
    """`header` is the model without its graph."""

    def __init__(
        self,
        header: ModelProto,
        constants: Mapping[str, Any],
        types: Mapping[str, TypeProto],
        runtime: RuntimeArguments,
    ) -> None:
        self._header, self._constants, self._types, self._runtime = header, constants, types, runtime

    def model_of(self, part: Part, inputs: Sequence[Any]) -> ModelProto:
        model = ModelProto()
        model.CopyFrom(self._header)
        graph = model.graph
        graph.name = "part"
        graph.node.extend(node.native.proto for node in part.nodes)
        read = dict.fromkeys(name for node in part.nodes for name in node.inputs if name in self._constants)
        graph.initializer.extend(numpy_helper.from_array(self._constants[name], name) for name in read)
        graph.input.extend(map(self._declared, part.inputs, inputs))
        graph.output.extend(ValueInfoProto(name=name) for name in part.outputs)
        return model

    def _declared(self, name: str, example: Any) -> ValueInfoProto:
        """The sizes are left open, since one session serves them all."""
        known = self._types.get(name)
        if isinstance(example, np.ndarray) and (known is None or known.HasField("tensor_type")):
            if (
                known is not None
                and example.dtype == np.int64
                and _sizes_of(known) == [*example.shape] == [example.size]
            ):
                return helper.make_value_info(name, known)  # Resize refuses a vector of sizes whose length is open.
            kind = helper.np_dtype_to_tensor_dtype(example.dtype)
            rank = known is not None and known.tensor_type.HasField("shape")
            return helper.make_tensor_value_info(name, kind, [None] * example.ndim if rank else None)
        if known is None:
            raise SashError(f"the type of {name!r} cannot be inferred. Declare it in the graph's value_info.")
        return helper.make_value_info(name, known)

    def open(self, part: Part, inputs: Sequence[Any]) -> Any:
        """Give something with ONNX Runtime's `run`."""
        model = self.model_of(part, inputs)
        if part.runner == Runner.OPERATION:
            return Evaluator(model)
        require_runtime([part])
        import onnxruntime

        if any(map(is_window, nodes_in(model.graph.node))):  # They lie inside a branch or a loop.
            model = fix(model).model
        options = self._runtime.options or onnxruntime.SessionOptions()
        if not _has_entry(options, _STOP_SPINNING):
            options.add_session_config_entry(_STOP_SPINNING, "1")
        return onnxruntime.InferenceSession(model.SerializeToString(), options, **self._runtime.keywords)


_STOP_SPINNING = "session.force_spinning_stop"  # Otherwise its idle threads would take the cores from sash's.


def _sizes_of(kind: TypeProto) -> list[int]:
    return [axis.dim_value for axis in kind.tensor_type.shape.dim]


def _has_entry(options: Any, key: str) -> bool:
    try:
        options.get_session_config_entry(key)
    except RuntimeError:
        return False
    return True


class HostedPart:
    """It is opened on the first call, when the types of its inputs are certain."""

    def __init__(self, host: Host, part: Part) -> None:
        self._host, self._part, self._session = host, part, None

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        part = self._part
        try:
            session = self._session = self._session or self._host.open(part, inputs)
            results: Sequence[Any] = session.run(None, dict(zip(part.inputs, inputs, strict=True)))
        except (SashError, MemoryError):
            raise
        except Exception as error:  # ONNX Runtime's errors have no common class.
            raise SashError(f"ONNX Runtime cannot run the part from node {part.nodes[0].name!r} on: {error}") from error
        return results
