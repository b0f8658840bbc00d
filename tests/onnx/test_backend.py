"""`sash.onnx.backend`, and sash's operators in ONNX's reference evaluator."""

import importlib

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper, parser
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator
from torch.nn import functional as F

import sash
from sash.onnx import backend
from sash.onnx.nodes import WINDOW_OPS
from sash.onnx.operators import OPERATORS, Evaluator
from sash.ops.convolution import Convolve

# It counts cells that hang past an unpadded input in the divisor. PyTorch, ONNX Runtime and OpenVINO do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

X = np.random.default_rng(0).integers(-9, 9, (1, 2, 6, 8)).astype(np.float32)
CEIL = "strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1"


def average(kernel, inclusive=True):
    """With a kernel of 3 the last windows hang over, which onnx.reference gets wrong."""
    return F.avg_pool2d(torch.from_numpy(X), kernel, 2, 1, True, inclusive).numpy()


def model_of(text, opset=19):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')


def mean_of_real_cells(node, x, shape):
    window = zip(
        *(helper.get_node_attr_value(node, name) for name in ("kernel_shape", "strides", "dilations")), strict=True
    )
    for axis, (taps, step, gap) in enumerate(window, 2):
        cells = [range(start * step, x.shape[axis], gap)[:taps] for start in range(shape[axis])]
        x = np.stack([x.take(some, axis).mean(axis) for some in cells], axis)
    return x


def test_the_node_tests_of_onnx():
    for name in WINDOW_OPS:  # importing builds them; the public collect_testcases would build every operator's
        importlib.import_module(f"{node_cases.__name__}.{name.lower()}")
    cases = [case for case in node_cases._NodeTestCases if {n.op_type for n in case.model.graph.node} <= WINDOW_OPS]
    assert len(cases) >= 80
    for case in cases:
        [(inputs, expected)] = case.data_sets
        if case.name == DISPUTED:
            expected = [mean_of_real_cells(case.model.graph.node[0], inputs[0], expected[0].shape)]
        for got, want in zip(backend.run_model(case.model, list(inputs)), expected, strict=True):
            np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=case.name, strict=True)


def test_new_ops_reach_subgraphs():
    model = model_of(f"""g (float[1, 2, 6, 8] x, bool flag) => (y) {{
        y = If(flag) <
            then_branch = a () => (p) {{ p = AveragePool<kernel_shape = [3, 3], {CEIL}>(x) }},
            else_branch = b () => (q) {{ q = AveragePool<kernel_shape = [2, 2], {CEIL}>(x) }}>
    }}""")
    evaluator = ReferenceEvaluator(model, new_ops=OPERATORS)
    for flag, kernel in [(True, 3), (False, 2)]:
        np.testing.assert_allclose(evaluator.run(None, {"x": X, "flag": np.array(flag)})[0], average(kernel), atol=1e-6)


def test_local_functions_with_given_default_and_absent_attributes():
    model = model_of("""g (float[1, 2, 6, 8] x) => (a, b, c) {
        a = local.Outer<size = [3, 3]>(x)
        b = local.Pool<inclusive = 1>(x)
        c = local.Pool<kernel = [3, 3]>(x)
    }
    <domain: "local", opset_import: ["local": 1]>
    Outer<size>(x) => (y) { y = local.Pool<kernel: ints = @size, inclusive = 1>(x) }
    <domain: "local", opset_import: ["": 19]>
    Pool<inclusive, kernel: ints = [2, 2]>(x) => (y) {
        y = AveragePool<kernel_shape: ints = @kernel, count_include_pad: int = @inclusive,
                        strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)
    }""")
    before = model.SerializeToString()
    for got, want in zip(backend.run_model(model, X), [average(3), average(2), average(3, False)], strict=True):
        np.testing.assert_allclose(got, want, atol=1e-6)
    assert model.SerializeToString() == before


def test_a_function_alone_follows_its_attribute_references():
    function = parser.parse_function(f"""<domain: "local", opset_import: ["": 19]>
        Pool<kernel>(x) => (y) {{ y = AveragePool<kernel_shape: ints = @kernel, {CEIL}>(x) }}""")
    evaluator = Evaluator(function)
    for kernel in (3, 2, 3):
        (y,) = evaluator.run(None, {"x": X}, attributes={"kernel": [kernel] * 2})
        np.testing.assert_allclose(y, average(kernel), atol=1e-6)


@pytest.mark.parametrize("opset", [1, 7, 10, 11, 17, onnx.defs.onnx_opset_version()])
def test_every_opset(opset):
    p = "2.0" if opset == 1 else "2"
    model = model_of(f"g (x) => (y) {{ m = MaxPool<kernel_shape = [2, 2]>(x) y = GlobalLpPool<p = {p}>(m) }}", opset)
    want = F.max_pool2d(torch.from_numpy(X), 2, 1).norm(dim=(2, 3), keepdim=True)
    np.testing.assert_allclose(backend.run_model(model, X).y, want, rtol=1e-6)


def test_the_first_opset_has_fractional_norms():
    (y,) = backend.run_node(helper.make_node("GlobalLpPool", ["x"], ["y"], p=1.5), [X], opset_version=1)
    np.testing.assert_allclose(y, torch.from_numpy(X).norm(1.5, (2, 3), True), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.uint8])
def test_types(dtype):
    x = np.abs(X)
    y, indices = backend.run_node(
        helper.make_node("MaxPool", ["x"], ["y", "i"], kernel_shape=[2, 2]), [x.astype(dtype)]
    )
    assert y.dtype == dtype
    np.testing.assert_array_equal(y.astype(np.float32), F.max_pool2d(torch.from_numpy(x), 2, 1))
    np.testing.assert_array_equal(y.astype(np.float32), x.ravel()[indices])
    if np.dtype(dtype).kind not in "iu":
        (y,) = backend.run_model(convolution(np.ones((1, 2, 1, 1), dtype)), x.astype(dtype))
        assert y.dtype == dtype
        np.testing.assert_array_equal(y.astype(np.float32), x.sum(1, keepdims=True))


def convolution(weight, raw=True):
    kind = helper.np_dtype_to_tensor_dtype(weight.dtype)
    tensor = numpy_helper.from_array(weight, "w") if raw else helper.make_tensor("w", kind, weight.shape, weight)
    x, w, y = (helper.make_tensor_value_info(name, kind, None) for name in "xwy")
    return helper.make_model(
        helper.make_graph([helper.make_node("Conv", ["x", "w", ""], ["y"])], "g", [x, w], [y], [tensor])
    )


@pytest.mark.parametrize("raw", [True, False])
def test_constant_weights_are_bound_once_and_fed_ones_are_read_each_time(raw, monkeypatch):
    bound, bind = [], Convolve.bind
    monkeypatch.setattr(Convolve, "bind", lambda *args: bound.append(args) or bind(*args))
    weight = np.ones((1, 2, 1, 1), np.float32)
    prepared, total = backend.prepare(convolution(weight, raw)), X.sum(1, keepdims=True)
    view = weight.view()
    view.flags.writeable = False
    for factor in (2, 3):
        np.testing.assert_array_equal(prepared.run([X])["y"], total)
        weight[:] = factor
        np.testing.assert_array_equal(prepared.run({"x": X, "w": view})["y"], factor * total)
    assert len(bound) == 1


def test_weights_in_constant_nodes_and_outer_graphs_are_bound_once(monkeypatch):
    bound, bind = [], Convolve.bind
    monkeypatch.setattr(Convolve, "bind", lambda *args: bound.append(args) or bind(*args))
    model = model_of("""g (x, flag) => (y) <float[1, 2, 1, 1] w = {1, 1}> {
        y = If(flag) <
            then_branch = a () => (p) { p = Conv(x, w) },
            else_branch = b () => (q) { v = Constant<value = float[1, 2, 1, 1] {2, 2}>() q = Conv(x, v) }>
    }""")
    prepared = backend.prepare(model)
    for flag in (True, False, True, False):
        np.testing.assert_array_equal(prepared.run([X, np.array(flag)]).y, (2 - flag) * X.sum(1, keepdims=True))
    assert len(bound) == 2


def test_a_path_with_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(convolution(np.ones((1, 2, 1, 1), np.float32)), path, save_as_external_data=True, size_threshold=0)
    np.testing.assert_array_equal(backend.run_model(path, X)[0], X.sum(1, keepdims=True))


def test_refusals():
    model = convolution(np.ones((1, 2, 1, 1), np.float32))
    assert backend.supports_device("CPU") and backend.is_compatible(model)
    assert not backend.supports_device("CUDA:1") and not backend.is_compatible(model, "CUDA")
    for text in ["y = local.Unknown(x)", "y = MaxPool<kernel_shape = [0]>(x)", "y = MaxPool(x)"]:
        assert not backend.is_compatible(model_of(f"g (x) => (y) {{ {text} }}"))
    assert not backend.is_compatible(b"") and not backend.is_compatible(b"not a model")
    for inputs, message in [
        ([X, X, X], r"3 entries, but the model takes \['x'\]"),
        ({"input": X}, r"\['input'\], but the model takes \['x'\]"),
        (X.astype(np.float64), "'x' is float64, but the model takes float32"),
        (X[:, :1], "node 'y'.* has 1 channels"),
    ]:
        with pytest.raises(sash.SashError, match=message):
            backend.run_model(model, inputs)
