"""`sash.onnx.InferenceSession`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from sash import SashError
from sash.graph import network
from sash.onnx import InferenceSession, backend
from tests.processes import run

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 3, 9, 8), np.float32)
WEIGHTS = {"w": (16, 3, 3, 3), "v": (16, 16, 3, 3), "b": (16,), "m": (16, 5)}
BLOCK = """
    c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
    r = Relu(c)
    {middle}
    d = Conv<pads = [1, 1, 1, 1]>(s, v)
    e = Add(d, r)
    y = Sigmoid(e)
    z = GlobalAveragePool(y)"""


def model_of(body, signature="(float[n, 3, h, 8] x) => (y)", opset=17, **constants):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> net {signature} {{ {body} }}')
    read = {name for node in model.graph.node for name in node.input}
    drawn = {name: np.random.default_rng(1).standard_normal(shape, np.float32) / 4 for name, shape in WEIGHTS.items()}
    arrays = {name: np.asarray(array) for name, array in (drawn | constants).items() if name in read}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


def block(middle="s = Identity(r)"):
    return model_of(
        BLOCK.format(middle=middle), "(float[n, 3, h, 8] x) => (float[n, 16, h, 8] y, float[n, 16, ?, 1] z)"
    )


def host_of(model):
    return onnxruntime.InferenceSession(model.SerializeToString())


def assert_same(got, expected):
    for own, wanted in zip(got, expected, strict=True):
        np.testing.assert_allclose(own, wanted, rtol=1e-4, atol=1e-4, strict=True)


def steps_of(model, feed):
    session = InferenceSession(model)
    assert_same(session.run(None, feed), host_of(model).run(None, feed))
    return session.report(feed).steps


def test_it_stands_in_for_onnx_runtime(tmp_path):
    model, path, options = block(), tmp_path / "model.onnx", onnxruntime.SessionOptions()
    host, options.intra_op_num_threads = host_of(model), 1
    onnx.save(block(), path, save_as_external_data=True, size_threshold=0)
    for given in path, str(path), model, model.SerializeToString():
        session = InferenceSession(given, sess_options=options, providers=["CPUExecutionProvider"])
        assert_same(session.run(["z", "y"], {"x": X}), host.run(["z", "y"], {"x": X}))
    described = [(own.name, own.type, own.shape) for own in (*session.get_inputs(), session.get_outputs()[0])]
    assert described == [(own.name, own.type, own.shape) for own in (*host.get_inputs(), host.get_outputs()[0])]


def test_the_report_shows_what_was_fused_and_what_was_left():
    steps = steps_of(block("s = Softsign(r)"), {"x": X})
    assert [(step.runner, step.operation, step.reason) for step in steps] == [
        ("sash", "convolution + bias + relu", None),
        ("ONNX Runtime", "Softsign", "Softsign: the engine does not have it"),
        ("sash", "convolution + residual + sigmoid", None),
        ("sash", "pooling", None),
    ]
    assert len(steps[2].nodes) == 3 and all(step.seconds > 0 for step in steps)


def test_a_value_that_is_read_before_its_activation_is_kept():
    model = model_of("c = Conv(x, w) r = Relu(c) y = Sub(r, c)")
    assert [step.operation for step in steps_of(model, {"x": X})][:2] == ["convolution", "relu + subtract"]


@pytest.mark.parametrize("scale", [-2.0, 0.0, 1e-30])
def test_a_norm_folds_only_where_that_is_exact(scale):
    statistics = {name: np.full(16, value, np.float32) for name, value in {"g": scale, "u": 0.3, "k": 2}.items()}
    norm, pads = "BatchNormalization({}, g, b, u, k)", "<pads = [1, 1, 1, 1]>"
    body = f"""c = Conv(x, w) n = {norm.format("c")} p = MaxPool<kernel_shape = [2, 2]>(n)
        q = {norm.format("p")} y = Conv{pads}(q, v)"""
    assert steps_of(model_of(body, **statistics), {"x": X})


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_a_pad_becomes_part_of_the_next_window(mode):
    model = model_of(f'p = Pad<mode = "{mode}">(x, pads) y = Conv(p, w)', pads=[0, 0, 2, 1, 0, 0, 0, 3])
    assert [step.operation for step in steps_of(model, {"x": X})] == ["convolution"]


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("models/*.onnx")), ids=lambda path: path.stem)
def test_models_that_the_runtimes_get_wrong(path):
    session = InferenceSession(path)
    for size in 13, 22:
        feed = {}
        for own in session.get_inputs():
            shape = [known if isinstance(known, int) else size if axis else 2 for axis, known in enumerate(own.shape)]
            feed[own.name] = np.array(size > 20) if "bool" in own.type else RANDOM.standard_normal(shape, np.float32)
        assert_same(session.run(None, feed), backend.run_model(onnx.load(path), feed))


def test_opset_9_and_older():
    body = """p = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(x) c = Conv(p, w) l = Clip<min = 0.0>(c)
        u = Upsample(l, k) y = Softmax(u)"""
    assert not any(step.reason for step in steps_of(model_of(body, opset=9, k=np.float32([1, 1, 2, 2])), {"x": X}))
    with pytest.raises(SashError, match=r"opset 8.*convert_version"):
        InferenceSession(model_of("y = Relu(x)", opset=8))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "k = Slice<starts = [1], ends = [-1], axes = [2]>(t)"),
        (9, "k = Unsqueeze<axes = [1, 3]>(t)"),
        (9, "k = Squeeze<axes = [3]>(t)"),
        (9, "j, k = Split<axis = 2, split = [1, 3]>(t)"),
        (11, "k = Squeeze<axes = [-1]>(t)"),
        (11, "k = Unsqueeze<axes = [3, 0]>(t)"),
        (11, "k = Unsqueeze<axes = [-1, 1]>(t)"),
        (9, "k = Squeeze<axes = [3, 0]>(t)"),
        (13, "k = Unsqueeze(t, a)"),
        (13, "j = Constant<value_ints = [-7, 7]>() i = Constant<value_int = 2>() q = Div(j, i) k = Cast<to = 1>(q)"),
        (13, "j = Constant<value_ints = [-7, 7]>() i = Constant<value_int = -2>() q = Mod(j, i) k = Cast<to = 1>(q)"),
        (13, "j, k = Split<axis = 2>(t)"),
        (13, "k = ReduceL2<axes = [2]>(t)"),
        (17, "k = ReduceProd<axes = [1], keepdims = 0>(t)"),
        (18, "k = ReduceL2(t, a)"),
    ],
)
def test_constants_are_folded_by_the_rules_of_their_opset(opset, body):
    constants = {"t": np.arange(8, dtype=np.float32).reshape(1, 2, 4, 1), "a": np.int64([2, 0])}
    model = model_of(f"{body} y = Mul(x, k)", "(float[1] x) => (y)", opset, **constants)
    assert {step.runner for step in steps_of(model, {"x": np.float32([2])})} == {"sash"}


def test_other_types_run_outside_the_engine():
    model = model_of("p = MaxPool<kernel_shape = [2, 2]>(x) y = Relu(p)", "(double[n, 3, h, 8] x) => (y)")
    steps = steps_of(model, {"x": X.astype(np.float64)})
    assert [step.runner for step in steps] == ["sash", "ONNX Runtime"]


def test_a_case_that_shows_only_with_the_sizes_goes_to_the_host():
    model = model_of("c = Conv(x, w) y = Pow(c, k)", k=np.float32(4))
    assert steps_of(model, {"x": X})[-1].reason == "Pow: the exponent is 4.0"


def test_onnx_runtime_is_needed_only_for_foreign_nodes(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert InferenceSession(block()).run(["z"], {"x": X})[0].shape == (2, 16, 1, 1)
    with pytest.raises(SashError, match=r"node 'odd' \(Softsign\).*pip install '\.\[onnxruntime\]'"):
        InferenceSession(block("[odd] s = Softsign(r)"))


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"input": X}, r"'input'.*\['x'\]"),
        ({}, "lacks the input 'x'"),
        ({"x": X.astype(np.float64)}, "'x' is float64.*takes float32"),
        ({"x": X[0]}, "'x' has rank 3.*rank 4"),
        ({"x": X[..., :5]}, "'x'.*axis 3 is 5, and must be 8"),
        ({"x": None}, "'x' is None"),
        ({"x": [[1.0], [1.0, 2.0]]}, "'x' is a list"),
        ([X], "the feed is a list"),
    ],
)
def test_bad_feeds(feed, message):
    with pytest.raises(SashError, match=message):
        InferenceSession(block()).run(None, feed)


def test_an_unknown_output():
    with pytest.raises(SashError, match=r"\['q'\].*\['y', 'z'\]"):
        InferenceSession(block()).run(["q"], {"x": X})


def test_arrays_as_users_have_them():
    session, frozen = InferenceSession(block()), X.copy()
    expected, frozen.flags.writeable = session.run(None, {"x": X}), False
    last, strided = X.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2), X.repeat(2, 3)[..., ::2]
    for x in X.tolist(), frozen, last, strided, np.asfortranarray(X), X[::-1].copy()[::-1], X.astype(">f4"):
        assert_same(session.run(None, {"x": x}), expected)
    assert [own.shape for own in session.run(None, {"x": X[:0]})] == [(0, 16, 9, 8), (0, 16, 1, 1)]


def test_results_belong_to_the_caller():
    body = "y = Conv(x, w) same = Identity(y) own = Identity(x) fixed = Identity(b) sizes = Shape(y)"
    session = InferenceSession(model_of(body, "(float[n, 3, h, 8] x) => (y, same, own, fixed, sizes, x)"))
    first = session.run(None, {"x": X})
    kept = [own.copy() for own in first]
    for own in session.run(None, {"x": -X}):
        own[...] = 0
    assert_same(first, kept)
    assert_same(session.run(None, {"x": X}), kept)
    assert not any(np.shares_memory(a, b) for n, a in enumerate(first) for b in (*first[:n], X))


def test_threads_share_a_session():
    model = block("s = Softsign(r)")
    session, host = InferenceSession(model), host_of(model)
    feeds = [{"x": RANDOM.standard_normal((1, 3, 5 + number % 7, 8), np.float32)} for number in range(100)]
    with ThreadPoolExecutor(6) as pool:
        for feed, got in zip(feeds, pool.map(lambda feed: session.run(None, feed), feeds), strict=True):
            assert_same(got, host.run(None, feed))


def test_sizes_share_the_weights_and_old_programs_go(monkeypatch):
    monkeypatch.setattr(network, "MOST_SIZES", 4)
    session = InferenceSession(block())
    for height in range(3, 30):
        session.run(None, {"x": np.ones((1, 3, height, 8), np.float32)})
    (built,) = session._networks.values()
    assert [len(turn.built) for turn in built._turns] == [4] and len(built._store._packed) == 2


def test_a_nan_stays_in_its_own_windows():
    x, model = RANDOM.standard_normal((1, 3, 40, 8), np.float32), block()
    x[0, 0, 20, 4] = np.nan
    assert_same(InferenceSession(model).run(["y"], {"x": x}), backend.run_model(model, [x])[:1])


def test_a_causal_network_does_not_see_the_future():
    weight, pads = RANDOM.standard_normal((32, 32, 3), np.float32), np.int64([0, 0, 2, 0, 0, 0])
    model = model_of("p = Pad(x, pads) y = Conv(p, k)", "(float[1, 32, 256] x) => (y)", k=weight, pads=pads)
    x, session = RANDOM.standard_normal((1, 32, 256), np.float32), InferenceSession(model)
    (before,) = session.run(None, {"x": x})
    x[..., 129:] *= 100
    np.testing.assert_array_equal(session.run(None, {"x": x})[0][..., :129], before[..., :129])


def test_a_warm_start_compiles_nothing(tmp_path):
    onnx.save(block("s = Softmax<axis = 1>(r)"), path := tmp_path / "model.onnx")
    script = (
        f"import sash.onnx; sash.onnx.InferenceSession({str(path)!r}).run(None, {{'x': np.ones((1, 3, 9, 8), 'f')}})"
    )
    run(script)
    run(f"from sash.jit import compiler; compiler._optimised = None\n{script}")


def test_a_feed_that_does_not_fit_inside_the_model_leaves_the_session_as_it_was(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    session = InferenceSession(model_of("c = Conv(x, w) y = Reshape(c, k)", k=np.int64([-1, 16 * 7 * 6])))
    before = session.run(None, {"x": X})
    with pytest.raises(SashError, match=r"node 'y': the shape \(2, 16, 6, 6\) cannot become"):
        session.run(None, {"x": X[:, :, 1:]})
    assert_same(session.run(None, {"x": X}), before)


def test_a_size_that_the_engine_refuses_leaves_other_sizes_on_it():
    model = model_of("c = Conv(x, w) s = ReduceSum(c, k) a = Add(s, c) y = Conv<pads = [1, 1, 1, 1]>(a, v)", k=[0])
    session = InferenceSession(model)
    for x, runners in [(X[:0], {"ONNX Runtime"}), (X, {"sash"})] * 2:
        assert {step.runner for step in session.report({"x": x}).steps} == runners
        assert session.run(None, {"x": x})[0].shape == (len(x), 16, 7, 6)


@pytest.mark.parametrize("source", ["x", "w"])
@pytest.mark.parametrize(("start", "end"), [(-1, 2**63 - 1), (-99, -(2**63)), (1, -99), (99, 0)])
def test_backward_slices_are_the_hosts(source, start, end):
    constants = {name: np.int64([own]) for name, own in zip("ijka", (start, end, 1, -1), strict=True)}
    steps_of(model_of(f"y = Slice({source}, i, j, k, a)", **constants), {"x": X})


def test_it_describes_the_model_as_onnx_runtime_does():
    model = model_of("y = Conv(x, w)", "(float[n, 3, h, 8] x, float[16, 3, 3, 3] w) => (y)")
    onnx.helper.set_model_props(model, {"stride": "32"})
    model.doc_string, model.model_version = "A layer", 3
    own, host = InferenceSession(model, disabled_optimizers=[]), host_of(model)
    assert vars(own.get_modelmeta()) == {key: getattr(host.get_modelmeta(), key) for key in vars(own.get_modelmeta())}
    assert [value.name for value in own.get_overridable_initializers()] == ["w"]
    assert own.get_providers() == ["CPUExecutionProvider"]


def test_an_optional_input_may_be_left_out():
    model = model_of("y = OptionalHasElement(o)", "(optional(float[2]) o) => (bool y)", 18)
    session = InferenceSession(model)
    assert [session.run(None, feed)[0] for feed in ({}, {"o": np.float32([1, 2])}, {})] == [False, True, False]


def test_a_convolutions_own_padding_fills_the_corners_of_a_constant_pad():
    body = "p = Pad(x, rows, seven) y = Conv<pads = [0, 1, 0, 1]>(p, w)"
    steps_of(model_of(body, rows=np.int64([0, 0, 1, 0, 0, 0, 2, 0]), seven=np.float32(7)), {"x": X})
