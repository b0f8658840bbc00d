"""sash's pooling and convolution for `onnx.reference.ReferenceEvaluator`."""

import os
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, inliner, load, load_from_string
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from sash.errors import SashError
from sash.onnx.nodes import WINDOW_OPS, operation_of
from sash.ops.convolution import Convolve, Layer
from sash.ops.operation import Operation
from sash.problems import Array

__all__ = ["OPERATORS", "Evaluator"]


def _is_constant(array: Any) -> bool:
    """Only an array over `bytes` can never change. An initializer's raw data is read so."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, bytes)


class _Window(OpRun):
    """The evaluator finds an operator by the name of its class."""

    op_domain = ""

    def __init__(self, onnx_node: NodeProto, run_params: dict[str, Any], schema: Any = None) -> None:
        super().__init__(onnx_node, run_params, schema)
        self._operations: dict[str, Operation] = {}  # by the attributes, which each call of a function sets anew
        self._bound: tuple[tuple[Any, ...], Layer] | None = None
        self._fixed = None if self.has_linked_attribute else self._blaming(operation_of, onnx_node)

    def _blaming(self, function: Any, *args: Any) -> Any:
        try:
            return function(*args)
        except SashError as error:
            raise SashError(f"node {self.onnx_node.name or self.output[0]!r}: {error}") from None

    def _run(self, *inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
        results = self._blaming(self._compute, inputs, attributes)
        return results if isinstance(results, tuple) else (results,)

    def _compute(self, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
        operation = self._fixed or self._linked(attributes)
        x, *rest = inputs
        while rest and rest[-1] is None:
            rest.pop()
        if isinstance(operation, Convolve) and rest and all(map(_is_constant, rest)):
            return self._layer(operation, rest)(x)
        return operation(x, *rest)

    def _linked(self, attributes: dict[str, Any]) -> Operation:
        key = repr(attributes)
        if key not in self._operations:
            given = {name: value for name, value in attributes.items() if value not in (None, [])}
            self._operations[key] = operation_of(helper.make_node(self.op_type, self.input, self.output, **given))
        return self._operations[key]

    def _layer(self, operation: Convolve, weights: list[Array]) -> Layer:
        sources, bound = (operation, *weights), self._bound  # read once: another thread may replace it
        if bound is None or list(map(id, bound[0])) != list(map(id, sources)):
            bound = self._bound = sources, operation.bind(*weights)
        return bound[1]


OPERATORS: tuple[type[OpRun], ...] = tuple(
    type(name, (_Window,), {"__module__": __name__}) for name in sorted(WINDOW_OPS)
)


class Evaluator(ReferenceEvaluator):
    """A `ReferenceEvaluator` with sash's operators everywhere: its own `new_ops` do not reach local functions.

    It takes the same arguments. Operators in `new_ops` win over sash's.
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
        if isinstance(proto, str | os.PathLike):
            proto = load(proto)  # with its external data
        elif isinstance(proto, bytes):
            proto = load_from_string(proto)
        if isinstance(proto, ModelProto) and proto.functions:
            # The base class knows no overloads, and no attribute that a call leaves out.
            proto = inliner.inline_local_functions(proto)
        super().__init__(proto, opsets, functions, verbose, [*(new_ops or ()), *OPERATORS], **options)
        for name, array in self.rt_inits_.items():
            if array.dtype != object and not _is_constant(array):
                self.rt_inits_[name] = np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
