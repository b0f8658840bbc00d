"""Sessions in bfloat16, and of quantised models."""

import importlib
import io
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.backend.test.case import node as node_cases
from onnxruntime import quantization
from torch import nn

import sash.torch
from sash import SashError
from sash.dialects import onnx as dialect
from sash.graph import network
from sash.jit.target import current_target
from sash.onnx import InferenceSession, backend
from tests.graph.networks import RandomNetwork
from tests.onnx.test_session import X, block, model_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
FLOAT, U8, I8 = np.float32, np.uint8, np.int8


def unoptimised(model):
    """It runs each node of a QDQ model as the specification says, in floats."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def exported(module, *inputs):
    file = io.BytesIO()
    torch.onnx.export(module.eval(), inputs, file, dynamo=False, input_names=["x"], opset_version=17)
    return onnx.load_from_string(file.getvalue())


def quantised(model, feed, folder, **settings):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self):
            return next(self.feeds, None)

    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "bytes.onnx", Reader(), **settings)
    return onnx.load(folder / "bytes.onnx")


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.left = nn.Sequential(nn.ZeroPad2d((0, 2, 1, 1)), nn.Conv2d(16, 16, 3, groups=16), nn.LeakyReLU())
        self.right = nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.Conv2d(16, 21, 1), nn.SiLU(), nn.AvgPool2d(3, 1, 1))
        self.head = nn.Sequential(
            nn.Conv2d(37, 32, 3), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 50)
        )

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.cat([x + self.left(x), self.right(x)], 1))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("activations", "weights"), [("QUInt8", "QInt8"), ("QInt8", "QInt8"), ("QUInt8", "QUInt8")])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_activations_stay_in_bytes(form, activations, weights, per_channel, tmp_path):
    torch.manual_seed(0)
    feed, types = {"x": torch.randn(2, 3, 20, 22).numpy()}, quantization.QuantType
    model = exported(Mixed(), torch.from_numpy(feed["x"]))
    settings = {"activation_type": types[activations], "weight_type": types[weights], "per_channel": per_channel}
    given = quantised(model, feed, tmp_path, quant_format=quantization.QuantFormat[form], **settings)
    # Without VNNI, ONNX Runtime's QLinearConv saturates on signed weights. For those, both forms have the same numbers.
    reference = quantised(model, feed, tmp_path, **settings) if weights == "QInt8" else given
    session, expected = InferenceSession(given), unoptimised(reference).run(None, feed)[0]
    # A sum that lands on a tie may round the other way, which moves a result by one of its 255 steps.
    np.testing.assert_allclose(session.run(None, feed)[0], expected, rtol=0, atol=1.01 * np.ptp(expected) / 255)
    first, *between, last = session.report(feed).steps
    assert (first.operation, last.operation) == ("quantise", "dequantise")
    for step in between:
        assert step.reason is None
        assert step.operation.endswith(("quantise", "table", "pooling of bytes", "copy")), step
        assert "convolution" not in step.operation.replace("convolution of bytes", ""), step


@pytest.mark.parametrize("seed", range(12))
def test_random_quantised_networks_node_by_node(seed, tmp_path):
    """Each QuantizeLinear is checked from the true bytes before it, so that no flipped tie can spread."""
    module = RandomNetwork(seed)
    x = module.examples()[0]
    kind = quantization.QuantType["QInt8" if seed % 3 == 0 else "QUInt8"]
    model = quantised(exported(module, x), {"x": x.numpy()}, tmp_path, activation_type=kind, per_channel=seed % 2 > 0)
    whole = InferenceSession(model).run(None, {"x": x.numpy()})
    constants = {own.name for own in model.graph.initializer}
    nodes = [own for own in model.graph.node if own.op_type == "QuantizeLinear" and own.input[0] not in constants]
    names, count = [node.output[0] for node in nodes], len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    results = unoptimised(model).run(None, {"x": x.numpy()})
    feed = {"x": x.numpy()} | {f"true {name}": array for name, array in zip(names, results[count:], strict=True)}
    for node in model.graph.node:
        node.input[:] = [f"true {name}" if name in names else name for name in node.input]
    for name in [*feed][1:]:
        dtype = onnx.helper.np_dtype_to_tensor_dtype(feed[name].dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, feed[name].shape))
    got = InferenceSession(model).run(None, feed)
    assert names
    for name, own, expected in zip(names, got[count:], results[count:], strict=True):
        assert abs(own.astype(int) - expected).max() <= 1, name
    for own, expected in zip(whole, results, strict=False):
        assert np.linalg.norm(own - expected) <= 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("operator", ["ConvInteger", "QLinearConv", "QuantizeLinear", "DequantizeLinear"])
def test_the_node_tests_of_onnx(operator):
    importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    cases = [case for case in node_cases._NodeTestCases if [n.op_type for n in case.model.graph.node] == [operator]]
    cases = [case for case in cases if "Conv" in operator or case.name.removesuffix("_axis").endswith("linear")]
    assert cases
    for case in cases:
        [(inputs, [expected])] = case.data_sets
        feed = dict(zip([value.name for value in case.model.graph.input], inputs, strict=True))
        for (got,) in backend.run_model(case.model, feed), InferenceSession(case.model).run(None, feed):
            np.testing.assert_array_equal(got, expected, err_msg=case.name, strict=True)


QLINEAR = "y = QLinearConv<pads = [1, 1, 1, 1]>(x, xs, xz, q, qs, qz, ys, yz, c)"


def qlinear_constants(dtype=I8):
    numbers = np.random.default_rng(0)
    weights, zero_points = (numbers.integers(0, 256, shape).astype(dtype) for shape in ((16, 40, 3, 3), 16))
    scales = {"xs": FLOAT(0.1), "qs": numbers.uniform(1e-3, 2e-3, 16).astype(FLOAT), "ys": FLOAT(0.7)}
    bias = numbers.integers(-(2**17), 2**17, 16, np.int32)
    return {"xz": U8(99), "q": weights, "qz": zero_points * (dtype == U8), "yz": U8(7), "c": bias} | scales


@pytest.mark.parametrize("dtype", [I8, U8])
def test_qlinearconv_in_the_engine_has_the_dialects_bits(dtype):
    constants = qlinear_constants(dtype)
    session = InferenceSession(model_of(QLINEAR, "(uint8[n, 40, h, 9] x) => (y)", opset=10, **constants))
    op = dialect.QLinearConv(pads=[1] * 4)
    for size in 5, 30:
        x = np.random.default_rng(size).integers(0, 256, (2, 40, size, 9), U8)
        expected = op(x, *map(constants.get, ["xs", "xz", "q", "qs", "qz", "ys", "yz", "c"]))
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected, strict=True)
    assert [step.reason for step in session.report({"x": x}).steps] == [None]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"xs": FLOAT(0)}, "'xs' has the value 0"),
        ({"ys": FLOAT("nan")}, "'ys' has the value nan"),
        ({"qs": np.full(16, -1, FLOAT)}, "'qs' has the value -1"),
        ({"xz": I8(-1)}, "'xz' has the value -1"),
        ({"q": np.ones((16, 40, 41, 41), I8)}, "could overflow int32"),
    ],
)
def test_bad_quantisation_is_refused_by_name(change, message):
    model = model_of(QLINEAR, "(uint8[n, 40, h, w] x) => (y)", **qlinear_constants() | change)
    with pytest.raises(SashError, match=message):
        InferenceSession(model).run(None, {"x": np.ones((1, 40, 41, 41), U8)})


def test_layers_after_a_node_of_the_host_still_see_bytes():
    body = """
        u = DequantizeLinear<axis = 0>(q, qs)
        d = DequantizeLinear(x, xs, xz)
        a = Conv(d, u)
        h = Softplus(d)
        r = QuantizeLinear(h, ys, yz)
        e = DequantizeLinear(r, ys, yz)
        g = Conv(e, u)
        y = Add(a, g)"""
    model = model_of(body, "(uint8[1, 40, 9, 9] x) => (float[1, 16, 7, 7] y)", **qlinear_constants())
    session, feed = InferenceSession(model), {"x": np.random.default_rng(0).integers(0, 256, (1, 40, 9, 9), U8)}
    np.testing.assert_allclose(session.run(None, feed)[0], unoptimised(model).run(None, feed)[0], atol=1e-3)
    steps = [step.operation for step in session.report(feed).steps]
    assert [own for own in steps if "convolution" in own] == ["convolution of bytes + scale"] * 2
    assert "DequantizeLinear, Softplus" in steps


SMALL = {"s": FLOAT(0.05), "z": U8(120), "t": FLOAT(0.4), "tiny": FLOAT(1e-30), "zs": U8([0, 9, 100, 255])}
SMALL |= {"k": np.arange(16, dtype=U8).reshape(4, 4, 1, 1) * 9, "m": np.arange(16, dtype=U8).reshape(4, 4) * 9}
SMALL |= {"one": np.int32([70]), "four": np.int32([1, 2, 3, 4]), "ss": FLOAT([0.01, 0.02, 0.03, 0.04])}
SMALL |= {"rows": np.int64([0, 0, 1, 0, 0, 0, 0, 0]), "matrix": np.int64([16, 4]), "five": np.int64([1, 4, 2, 2, 2, 2])}
SMALL |= {"k4": SMALL["k"].reshape(4, 4, 1, 1, 1, 1), "ss2": SMALL["ss"][None], "zs2": SMALL["zs"][None]}
SMALL |= {"f": FLOAT(SMALL["m"]) / 9 - 8, "low": I8(-127), "high": I8(127), "zero": I8(0)}
POOL = "com.microsoft.QLinearAveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>"
DEQUANTISED = "d = DequantizeLinear(x, s, z) "


@pytest.mark.parametrize(
    ("body", "sums_bytes"),
    [
        ("[add] a = com.microsoft.QLinearAdd(x, s, z, x, t, z, t, z) d = DequantizeLinear(a, t, z) y = Sin(d)", False),
        ("p = Pad(x, rows) y = QLinearConv<pads = [0, 1, 0, 1]>(p, s, z, k, s, z, t, z)", True),
        ("y = QLinearConv(x, s, z, k, s, zs, t, z)", True),
        ("y = QLinearConv(x, tiny, z, k, tiny, z, t, z, four)", False),
        ("r = Reshape(x, five) y = QLinearConv(r, s, z, k4, s, z, t, z)", False),
        (f"y = {POOL}(x, s, z, s, z)", False),
        ("y = QLinearMatMul(x, s, z, m, ss2, zs2, t, z)", False),
        ("r = Reshape(x, matrix) y = com.microsoft.QGemm(r, s, z, m, ss, zs, one, t, z)", False),
        ("r = Reshape(x, matrix) y = com.microsoft.QGemm(r, s, z, m, ss, zs, four, t, z)", True),
        (DEQUANTISED + "u = DequantizeLinear<axis = 0>(m, ss, zs) g = Transpose(u) y = MatMul(d, g)", True),
        (
            DEQUANTISED
            + "q = QuantizeLinear(f, s, zero) c = Clip(q, low, high) u = DequantizeLinear(c, s) y = MatMul(d, u)",
            True,
        ),
        (DEQUANTISED + "c = Concat<axis = 2>(d, d) u = DequantizeLinear(k, s, z) y = Conv(c, u)", True),
    ],
)
def test_other_exporters_spellings(body, sums_bytes):
    model = model_of(body, "(uint8[1, 4, 4, 4] x) => (y)", **SMALL)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    session, feed = InferenceSession(model), {"x": np.random.default_rng(0).integers(0, 256, (1, 4, 4, 4), U8)}
    (got,), (expected,) = session.run(None, feed), unoptimised(model).run(None, feed)
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4, strict=True)
    assert any("convolution of bytes" in step.operation for step in session.report(feed).steps) == sums_bytes


def test_what_follows_the_last_convolution_keeps_float32(in_bfloat16):
    body = "c = Conv(x, w) s = Sigmoid(c) p = Add(s, far) j = Concat<axis = 1>(p, p) y = Sub(j, far)"
    model = model_of(body, far=FLOAT(600))
    (got,), (expected,) = (
        InferenceSession(model, precision=own).run(None, {"x": X}) for own in ("bfloat16", "float32")
    )
    np.testing.assert_allclose(got, expected, atol=0.01)


def test_int32_that_is_fed_is_read_on_every_call():
    session = InferenceSession(model_of("y = DequantizeLinear(x, s)", "(int32[3] x) => (y)", s=FLOAT(0.5)))
    for value in 2, 6:
        assert session.run(None, {"x": np.full(3, value, np.int32)})[0].tolist() == [value / 2] * 3


def test_a_dynamically_quantised_model(tmp_path):
    onnx.save(block(), tmp_path / "float.onnx")
    quantization.quantize_dynamic(
        tmp_path / "float.onnx", tmp_path / "bytes.onnx", weight_type=quantization.QuantType.QUInt8
    )
    model = onnx.load(tmp_path / "bytes.onnx")
    for got, expected in zip(*(own(model).run(None, {"x": X}) for own in (InferenceSession, unoptimised)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_weights_alone_are_dequantised_once():
    constants = {"q": qlinear_constants()["q"][:, :3], "s": FLOAT(0.01)}
    model = model_of("u = DequantizeLinear(q, s) y = Conv(x, u)", **constants)
    session = InferenceSession(model)
    np.testing.assert_allclose(session.run(None, {"x": X})[0], unoptimised(model).run(None, {"x": X})[0], atol=1e-4)
    assert [step.operation for step in session.report({"x": X}).steps] == ["convolution"]


@pytest.fixture
def in_bfloat16(monkeypatch):
    """A CPU that lacks the instruction expands it."""
    if not (target := current_target()).multiplies_bfloat16:
        monkeypatch.setattr(network, "current_target", lambda: replace(target, expanded=("avx512bf16",)))


@pytest.mark.parametrize("seed", range(16))
def test_random_networks_in_bfloat16(seed, in_bfloat16):
    module = RandomNetwork(seed).eval()
    x = module.examples()[0]
    torch.compiler.reset()
    with torch.no_grad():
        expected = module(x)
        compiled = torch.compile(module, backend="sash", options={"precision": "bfloat16", "frozen": seed % 2 > 0})
        results = compiled(x), InferenceSession(exported(module, x), precision="bfloat16").run(None, {"x": x.numpy()})
    for got in results:
        for own, wanted in zip(got, expected, strict=True):
            assert np.asarray(own).dtype == FLOAT
            assert np.linalg.norm(np.asarray(own) - wanted.numpy()) <= 0.03 * wanted.norm()


def test_bfloat16_is_used_only_when_asked_for(in_bfloat16):
    exact, rounded = (InferenceSession(block(), **own) for own in ({}, {"precision": "bfloat16"}))
    assert 1e-4 < abs(exact.run(None, {"x": X})[0] - rounded.run(None, {"x": X})[0]).max() < 0.05
    assert "bfloat16" not in repr(exact.report({"x": X}))
    assert rounded.report({"x": X}).steps[0].operation == "convolution in bfloat16 + bias + relu"
    assert rounded.report({"x": X}).note is None


def test_without_the_instruction_it_runs_in_float32_and_says_so(monkeypatch):
    monkeypatch.setattr(network, "current_target", lambda: replace(current_target(), expanded=("sse2",)))
    exact, asked = (InferenceSession(block(), precision=own) for own in ("float32", "bfloat16"))
    np.testing.assert_array_equal(exact.run(None, {"x": X})[0], asked.run(None, {"x": X})[0])
    assert "runs in float32" in repr(asked.report({"x": X}))
    compiled = torch.compile(nn.Conv2d(3, 8, 3), backend="sash", options={"precision": "bfloat16"})
    assert "runs in float32" in repr(sash.torch.report(compiled, torch.from_numpy(X)))


@pytest.mark.parametrize("precision", ["int8", "bf16", None, torch.bfloat16])
def test_an_unknown_precision_is_refused(precision):
    with pytest.raises(SashError, match="pass 'float32' or 'bfloat16'"):
        InferenceSession(block(), precision=precision)
