"""The `onnx.backend` interface: sash runs the pooling and convolution, and `onnx.reference` every other node."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import NodeProto, ValueInfoProto, defs, helper
from onnx.backend.base import BackendRep, namedtupledict

from sash.errors import SashError
from sash.onnx.operators import Evaluator
from sash.onnx.sources import Model, with_weights

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, evaluator: Evaluator) -> None:
        graph = evaluator.proto_.graph
        self._evaluator = evaluator
        self._declared = {value.name: value for value in graph.input}
        self._required = [name for name in self._declared if name not in evaluator.rt_inits_]
        self._outputs = namedtupledict("Outputs", evaluator.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the graph's order, a dict, or the only input. Outputs are read by place or by name."""
        feeds = {name: _checked(self._declared[name], value) for name, value in self._named(inputs).items()}
        with _refusing("the model cannot be run"):
            return self._outputs(*self._evaluator.run(None, feeds))

    def _named(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            if not set(self._required) <= set(inputs) <= set(self._declared):
                raise SashError(f"inputs has the names {list(inputs)}, but the model takes {self._required}.")
            return inputs
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        for names in (self._required, self._declared):
            if len(values) == len(names):
                return dict(zip(names, values, strict=True))
        raise SashError(f"inputs has {len(values)} entries, but the model takes {self._required}. Pass one for each.")


@contextmanager
def _refusing(failure: str) -> Iterator[None]:
    try:
        yield
    except (SashError, MemoryError):
        raise
    except Exception as error:  # The reference raises all kinds, as for an unknown operator or a damaged tensor.
        notes = [*getattr(error, "__notes__", ())][:1]
        raise SashError(": ".join([failure, *notes, f"{error!s:.300}"])) from error


def _checked(declared: ValueInfoProto, value: Any) -> Any:
    """The evaluator would compute in whatever type it is given. Sizes are not held to what the model declares."""
    tensor = declared.type.tensor_type
    if not tensor.elem_type:
        return value
    array, dtype = np.asarray(value), helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype.kind != "O" and array.dtype.name != dtype.name:
        raise SashError(
            f"input {declared.name!r} is {array.dtype}, but the model takes {dtype}. Use .astype('{dtype}')."
        )
    return array


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: Model, device: str = "CPU", **kwargs: Any) -> BackendRep:
    """Load a model for many runs. Its shape annotations are ignored, as they are often what is wrong."""
    if not supports_device(device):
        raise SashError(f"device={device!r} is not supported. Pass 'CPU'.")
    with _refusing("the model cannot be loaded"):
        evaluator = Evaluator(with_weights(model))
    if not evaluator.output_names:
        raise SashError("the model has no outputs. Add one to its graph.")
    return _Prepared(evaluator)


def is_compatible(model: Model, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether `prepare` takes the model."""
    try:
        prepare(model, device)
    except SashError:
        return False
    return True


def run_model(model: Model, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[Any] | None = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run one node, by default at the newest opset. `inputs` has an entry for each input that the node names."""
    names = [name for name in node.input if name]
    if isinstance(inputs, list | tuple) and len(inputs) == len(names):
        inputs = dict(zip(names, inputs, strict=True))  # a node may name one value twice
    graph = helper.make_graph(
        [node],
        node.op_type,
        [ValueInfoProto(name=name) for name in dict.fromkeys(names)],
        [ValueInfoProto(name=name) for name in node.output if name],
    )
    opset = helper.make_opsetid(node.domain, opset_version or (1 if node.domain else defs.onnx_opset_version()))
    return run_model(helper.make_model(graph, opset_imports=[opset]), inputs, device)
