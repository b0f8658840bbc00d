"""The oracle is right at every opset that it takes, or names the node that it refuses."""

import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case import node as node_cases

from sash import SashError
from sash.onnx import Evaluator, backend
from sash.onnx.corrections import _CORRECTIONS
from tests.onnx.cases import with_random_weights
from tests.onnx.test_session import X, host_of, model_of

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def test_onnxs_node_tests_at_earlier_opsets_give_onnx_runtimes_answer():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in node_cases.collect_testcases(None) if len(case.model.graph.node) == 1]
    opsets, compared = defaultdict(set), set()
    for schema in onnx.defs.get_all_schemas_with_history():
        opsets[schema.name].add(max(schema.since_version, 7))
    for case in cases:
        op, model = case.model.graph.node[0].op_type, onnx.ModelProto.FromString(case.model.SerializeToString())
        for opset in opsets[op] if op in _CORRECTIONS and "training" not in case.name else ():
            feed = {
                value.name: np.asarray(own) for value, own in zip(model.graph.input, case.data_sets[0][0], strict=True)
            }
            model.opset_import[0].version, model.ir_version = opset, 10
            try:
                onnx.checker.check_model(model)
                expected = host_of(model).run(None, feed)
            except Exception:  # The case needs a later opset, or a type that ONNX Runtime lacks.
                continue
            if op != "Dropout":  # ONNX Runtime leaves the mask of an old one unset.
                for got, right in zip(backend.run_model(model, feed), expected, strict=True):
                    np.testing.assert_allclose(got, right, 1e-3, 1e-5, err_msg=f"{case.name} at {opset}", strict=True)
                compared.add(op)
    assert compared >= {"BatchNormalization", "Softmax", "Hardmax", "DequantizeLinear", "QLinearConv", "Upsample"}


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (10, "y = Resize(x, k)"),
        (10, 'y = Resize<mode = "linear">(x, k)'),
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 1.5, 2.0]>(x)'),
        (11, "y = LogSoftmax(x)"),
        (11, "y = Unsqueeze<axes = [3, 0]>(x)"),
        (8, "y = BatchNormalization<spatial = 0>(x, t, t, t, t)"),
        (10, "y = RoiAlign<output_height = 2, output_width = 3>(x, r, i)"),
    ],
)
def test_what_the_node_tests_leave_out(opset, body):
    constants = {"k": np.float32([1, 1, 0.6, 1.75]), "t": abs(X[0]), "r": np.float32([[1, 1, 6, 7]]), "i": [1]}
    model = model_of(body, opset=opset, **constants)
    np.testing.assert_allclose(backend.run_model(model, X)[0], host_of(model).run(None, {"x": X})[0], 1e-4, 1e-5)


def test_the_first_opsets_broadcast_from_an_axis():
    model = model_of("a = Add<broadcast = 1, axis = 1>(x, k) y = PRelu(a, k)", opset=6, k=np.float32([1, 2, 3]))
    shifted = X + (k := np.float32([1, 2, 3])[:, None, None])
    np.testing.assert_allclose(backend.run_model(model, X)[0], np.where(shifted > 0, shifted, shifted * k))


@pytest.mark.parametrize(
    ("opset", "body", "cause"),
    [
        (9, "y, a, b, c, d = BatchNormalization(x, k, k, k, k)", "training mode"),
        (5, "y = Tile(x, k, k)", "from opset 6"),
        (14, "y = LSTM<hidden_size = 1, clip = 1.0>(x, k, k)", "ignores the clip"),
        (14, "y = MatMul(x, k)", "cannot be run"),
        (14, "y = Unheard(x)", "cannot be loaded"),
    ],
)
def test_a_refusal_names_the_node(opset, body, cause):
    with pytest.raises(SashError, match=cause) as refusal:
        backend.run_model(model_of(body, opset=opset, k=np.float32([1, 2, 3])), X)
    assert "node 'y'" in str(refusal.value)


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_every_value_of_a_light_model_is_onnx_runtimes(path):
    model = onnx.load(path)
    if not path.stem.endswith(("alexnet", "vgg19", "zfnet512")):  # Drawing their large matrices would take long.
        with_random_weights(model)
        model.graph.node.append(onnx.helper.make_node("Softmax", [model.graph.output[0].name], ["classes"]))
    names = [node.output[0] for node in model.graph.node if not node.op_type.startswith("Constant")]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    host = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {value.name: np.random.default_rng(0).random(value.shape, np.float32) for value in host.get_inputs()}
    for name, got, right in zip(names, Evaluator(model).run(None, feed), host.run(None, feed), strict=True):
        np.testing.assert_allclose(got, right, 0, 1e-4 * abs(right).max(), err_msg=name, strict=True)
