"""sash's pooling and convolution for `onnx.reference.ReferenceEvaluator`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from sash.errors import SashError
from sash.geometry.policies import Total
from sash.onnx.corrections import correction_for, require_runnable, require_whole_sequences
from sash.onnx.graphs import label
from sash.onnx.nodes import INTEGER_CONVOLUTIONS, WINDOW_OPS, attributes_of, operation_of
from sash.onnx.sources import with_weights
from sash.onnx.specialising import specialised
from sash.ops.convolution import Convolve, Layer
from sash.ops.operation import Operation
from sash.ops.pooling import Pool
from sash.ops.quantised import QuantisedConvolve, QuantisedLayer
from sash.problems import Array


def _is_constant(array: Any) -> bool:
    """Only an array over `bytes` can never change. An initializer's raw data is read so."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, bytes)


def _constant(array: Any) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OU" or _is_constant(array):
        return array
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def _with_attributes(node: NodeProto, attributes: dict[str, Any]) -> NodeProto:
    given = {name: value for name, value in attributes.items() if np.size(value)}  # `make_node` skips a None itself
    return helper.make_node(node.op_type, node.input, node.output, **given)


def _operation(node: NodeProto) -> Operation:
    """In the first opset, a norm's `p` is a float."""
    attributes = attributes_of(node)
    power = attributes.get("p")
    if not isinstance(power, float) or not 0 < power < np.inf:
        return operation_of(node)
    pool = operation_of(_with_attributes(node, attributes | {"p": 1}))
    assert isinstance(pool, Pool) and isinstance(pool.reduction, Total)
    return replace(pool, reduction=replace(pool.reduction, power=power))


class _Window(OpRun):
    """The evaluator finds an operator by the name of its class."""

    op_domain = ""

    def __init__(self, onnx_node: NodeProto, run_params: dict[str, Any], schema: Any = None) -> None:
        super().__init__(onnx_node, run_params, schema)
        self._operations: dict[str, Operation] = {}  # by the attributes, which each call of a function sets anew
        self._bound: tuple[tuple[Any, ...], Layer | QuantisedLayer] | None = None
        self._fixed = None if self.has_linked_attribute else self._blaming(_operation, onnx_node)

    def _blaming(self, function: Any, *args: Any) -> Any:
        try:
            return function(*args)
        except SashError as error:
            raise SashError(f"node {self.onnx_node.name or self.output[0]!r}: {error}") from None

    def _run(self, *inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
        results = self._blaming(self._compute, inputs, attributes)
        return results if isinstance(results, tuple) else (results,)

    def _compute(self, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
        operation: Any = self._fixed or self._linked(attributes)
        x, *rest = inputs
        while rest and rest[-1] is None:
            rest.pop()
        if isinstance(operation, Convolve | QuantisedConvolve) and rest and all(map(_is_constant, rest)):
            return self._layer(operation, rest)(x)
        return operation(x, *rest)

    def _linked(self, attributes: dict[str, Any]) -> Operation:
        key = repr(attributes)
        if key not in self._operations:
            self._operations[key] = _operation(_with_attributes(self.onnx_node, attributes))
        return self._operations[key]

    def _layer(self, operation: Convolve | QuantisedConvolve, weights: list[Array]) -> Layer | QuantisedLayer:
        sources, bound = (operation, *weights), self._bound  # read once: another thread may replace it
        if bound is None or list(map(id, bound[0])) != list(map(id, sources)):
            bound = self._bound = sources, operation.bind(*weights)
        return bound[1]


OPERATORS: tuple[type[OpRun], ...] = tuple(
    type(name, (_Window,), {"__module__": __name__}) for name in sorted({*WINDOW_OPS, *INTEGER_CONVOLUTIONS})
)


class _Corrected(OpRun):
    def __init__(self, function: Callable[..., tuple[Array, ...]], *args: Any) -> None:
        super().__init__(*args)
        self._function = function

    def _run(self, *inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
        return self._function(*inputs)


@contextmanager
def _naming(node: NodeProto) -> Iterator[None]:
    """The reference's own errors keep their types, and get the node's name as a note."""
    try:
        yield
    except SashError as error:
        raise SashError(str(error) if str(error).startswith("node ") else f"node {label(node)!r}: {error}") from None
    except Exception as error:
        error.add_note(f"node {label(node)!r} ({node.op_type})")
        raise


def _run_named(node: NodeProto, run: Callable[..., Any], *inputs: Any, **keywords: Any) -> Any:
    with _naming(node):
        require_whole_sequences(node, inputs)
        return run(*inputs, **keywords)


class Evaluator(ReferenceEvaluator):
    """A `ReferenceEvaluator` with sash's operators everywhere: its own `new_ops` do not reach local functions.

    It also corrects or refuses the other nodes that the reference gets wrong. It takes the same arguments.
    Outside local functions, operators in `new_ops` win over sash's.
    """

    def __init__(
        self,
        proto: Any,
        opsets: dict[str, int] | None = None,
        functions: Any = None,
        verbose: int = 0,
        new_ops: Any = None,
        **options: Any,
    ) -> None:
        if isinstance(proto, ModelProto | bytes | str | os.PathLike):
            proto = with_weights(proto)
        if isinstance(proto, ModelProto) and proto.functions:
            proto = specialised(proto)
        super().__init__(proto, opsets, functions, verbose, [*(new_ops or ()), *OPERATORS], **options)
        self.rt_inits_ = {name: _constant(array) for name, array in self.rt_inits_.items()}
        for node in self.rt_nodes_:
            node.run = partial(_run_named, node.onnx_node, node.run)
            if node.op_type == "Constant" and hasattr(node, "cst"):  # what the operator returns
                node.cst = _constant(node.cst)

    def _load_impl(self, node: NodeProto, input_types: Any = None) -> Any:
        with _naming(node):
            if (node.domain, node.op_type) not in self.new_ops_ and node.domain in self.opsets:
                require_runnable(node, self.opsets[node.domain])
                is_linked = any(
                    attribute.ref_attr_name for attribute in node.attribute
                )  # It is in ONNX's own function.
                if not is_linked and (corrected := correction_for(node, self.opsets[node.domain])):
                    return partial(_Corrected, corrected)
            return super()._load_impl(node, input_types)
