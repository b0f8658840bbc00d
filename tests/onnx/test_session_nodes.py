"""ONNX's own node tests, through the session."""

import importlib
import warnings

import numpy as np
import pytest
from onnx import TensorProto
from onnx.backend.test.case import node as node_cases

from sash.onnx import InferenceSession
from sash.onnx.engine_nodes import TRANSLATORS
from tests.onnx.test_backend import DISPUTED

_MODULES = {"BatchNormalization": "batch_normalization", "InstanceNormalization": "instance_normalization"}

# The engine leaves these kinds of case to ONNX Runtime, or runs their windows as single operations.
LEFT = "cubic", "antialias", "tf_crop", "training", "argmax", "mask", "empty_set", "_pow", "_matmul", "_gather"
NOT_OF_FLOATS = "QuantizeLinear", "DequantizeLinear"  # test_precision.py runs theirs.


def float32_cases(operator):
    with warnings.catch_warnings(action="ignore"):  # Importing builds the cases, and collecting would build them all.
        for name in _MODULES.get(operator, operator.lower()), operator.lower().replace("normalization", "norm"):
            if importlib.util.find_spec(f"{node_cases.__name__}.{name}"):
                importlib.import_module(f"{node_cases.__name__}.{name}")
    for case in node_cases._NodeTestCases:
        graph = case.model.graph
        data = [*graph.input[: 1 + (operator == "Pow")], *graph.output[:1]]
        is_float32 = all(value.type.tensor_type.elem_type == TensorProto.FLOAT for value in data)
        is_random = "training_dropout" in case.name
        if [node.op_type for node in graph.node] == [operator] and is_float32 and not is_random:
            yield case


@pytest.mark.parametrize("operator", sorted(TRANSLATORS.keys() - {"Cast", "GlobalLpPool", *NOT_OF_FLOATS}))
def test_the_node_tests_of_onnx(operator):
    cases = [case for case in float32_cases(operator) if case.name != DISPUTED]
    assert cases
    for case in cases:
        session, [(inputs, expected)] = InferenceSession(case.model), case.data_sets
        feed = dict(zip([value.name for value in case.model.graph.input], inputs, strict=True))
        for got, want in zip(session.run(None, feed), expected, strict=True):
            np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=case.name, strict=True)
        if not any(word in case.name for word in LEFT):
            assert not [step.reason for step in session.report(feed).steps if step.reason], case.name
