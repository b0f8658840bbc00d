"""`check` and `fix` on what exporters and quantisers really write."""

import io

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.nn import functional as F

from sash import SashError
from sash.cli import main
from sash.onnx import backend, check, fix
from tests.onnx.runtimes import runtimes  # noqa: F401
from tests.onnx.test_session import host_of, model_of


def rows(model, **options):
    return {(finding.runtime, finding.departure) for finding in check(model, **options)}


def quantised(attributes, zero):
    body = f"""d = DequantizeLinear(x, s, z) a = AveragePool<kernel_shape = [3, 3], {attributes}>(d)
               y = QuantizeLinear(a, s, z)"""
    return model_of(body, "(uint8[1, 2, 6, 6] x) => (y)", 19, s=np.float32(1), z=np.uint8(zero))


def integer(op):
    inputs = "x, k, z" if op == "ConvInteger" else "x, s, z, k, s, zk, t, z"
    constants = {"k": np.ones((2, 2, 3, 3), np.int8), "s": np.float32(1), "t": np.float32(16), "zk": np.int8(0)}
    body = f'y = {op}<auto_pad = "SAME_UPPER", dilations = [2, 2]>({inputs})'
    kind = "int32" if op == "ConvInteger" else "uint8"
    return model_of(body, f"(uint8[1, 2, 6, 6] x) => ({kind}[1, 2, 6, 6] y)", z=np.uint8(100), **constants)


OVERHANGING = "strides = [2, 2], ceil_mode = 1, count_include_pad = 1"
QUANTISED = [
    ("onnxruntime", "quantised-overhang", quantised(OVERHANGING, 0)),
    ("onnxruntime", "quantised-overhang", quantised(f"{OVERHANGING}, pads = [1, 1, 1, 1]", 0)),
    ("onnxruntime", "quantised-dilations", quantised("dilations = [1, 1]", 0)),
    ("onnxruntime", "quantised-dilations", quantised("dilations = [2, 2]", 0)),
    ("openvino", "quantised-padding", quantised("pads = [1, 1, 1, 1], count_include_pad = 1", 100)),
    ("onnxruntime", "dilated-same-conv", integer("ConvInteger")),
    ("onnxruntime", "dilated-same-conv", integer("QLinearConv")),
]


@pytest.mark.parametrize(("runtime", "row", "model"), QUANTISED, ids=[case[1] for case in QUANTISED])
def test_a_quantised_row_is_true_and_can_be_fixed(runtimes, runtime, row, model):  # noqa: F811
    feed = {"x": np.random.default_rng(0).integers(60, 200, (1, 2, 6, 6), np.uint8)}
    (expected,) = backend.run_model(model, feed)

    def is_right(runtime, model):
        (got,) = runtimes.run(runtime, model, [feed])
        return not isinstance(got, str) and abs(got[0].astype(int) - expected).max() <= 1

    assert (runtime, row) in rows(model) and not is_right(runtime, model)
    fixed = fix(model)
    assert not fixed.remaining and is_right("onnxruntime", fixed.model) and is_right("openvino", fixed.model)


@pytest.mark.parametrize("between", ["Dropout({})", "Mul(s, {})", "Cast<to = 1>({})"])
def test_a_node_that_does_nothing_hides_no_quantised_pool(between):
    body = f"""q = DequantizeLinear(x, s, z) d = {between.format("q")}
               a = AveragePool<kernel_shape = [3, 3], {OVERHANGING}>(d)
               e = {between.format("a")} y = QuantizeLinear(e, s, z)"""
    model = model_of(body, "(uint8[1, 2, 6, 6] x) => (y)", s=np.float32(1), z=np.uint8(0))
    assert ("onnxruntime", "quantised-overhang") in rows(model)


@pytest.mark.parametrize(
    "body",
    [
        'y = Conv<auto_pad = "SAME_UPPER", pads = -1>(x, w)',
        f"y = ConvTranspose<output_shape = [15, 15], strides = [{2**62}, {2**62}]>(x, w)",
        "y = ConvTranspose<output_shape = [1, 77, 15, 15]>(x, w)",
    ],
)
def test_an_absurd_attribute_is_invalid_and_stays(body):
    assert [finding.departure for finding in fix(model_of(f's = Shape<end = "a">(x) {body}')).remaining] == ["invalid"]


def test_a_zero_point_of_zero_pads_rightly():
    assert not check(quantised("pads = [1, 1, 1, 1], count_include_pad = 1", 0))


@pytest.mark.parametrize(
    "body",
    [
        "y = DeformConv(x, w, x)",
        "y = com.microsoft.QLinearAveragePool<kernel_shape = [2, 2]>(x)",
        "y = MaxPool<kernel_shape = [90000, 1], ceil_mode = 1>(x)",
        'k = com.microsoft.Unknown(w) y = Conv<auto_pad = "SAME_UPPER">(x, k)',
    ],
)
def test_a_node_that_is_not_judged_is_named(body):
    model = model_of(body, opset=19)
    model.opset_import.add(domain="com.microsoft", version=1)
    assert rows(model) == {("sash", "not-judged")} and fix(model).model == model


class PadsToFit(nn.Module):
    def forward(self, x):
        for _ in range(2):
            x = F.max_pool2d(F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2)), 2)
        return F.avg_pool2d(x, 5, 2, ceil_mode=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("size", "is_too_wide"), [(13, True), (19, False)])
def test_sizes_are_followed_through_computed_pads(size, is_too_wide):
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "opset_version": 17, "dynamo": False}
    torch.onnx.export(PadsToFit(), (torch.ones(1, 2, size, size),), file := io.BytesIO(), **options)
    assert (("openvino", "wide-window") in rows(file.getvalue())) == is_too_wide


def test_one_runtime_may_be_heeded_alone(tmp_path):
    body = "y = ConvTranspose<group = 8, output_padding = [2], dilations = [3]>(x, k)"
    model = model_of(body, "(float[1, 8, 5] x) => (y)", k=np.ones((8, 2, 2), np.float32))
    assert rows(model, runtimes=["onnxruntime"]) == {("onnxruntime", "output-padding")}
    for runtimes_, count in (["onnxruntime"], 1), (None, 8):
        fixed = fix(model, runtimes=runtimes_)
        assert not fixed.remaining and [node.op_type for node in fixed.model.graph.node].count("ConvTranspose") == count
    onnx.save(model, path := tmp_path / "model.onnx")
    statuses = [
        CliRunner().invoke(main, ["check", str(path), "--runtime", own]).exit_code
        for own in ("openvino", "onnxruntime")
    ]
    assert statuses == [0, 1]
    with pytest.raises(SashError, match="tensorrt"):
        check(model, runtimes=["tensorrt"])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("pads = [0, -1]", [1, 10, 102, 20, 203, 30, 300, 0]),
        ("pads = [-2, 1]", [0, 0, 1, 10, 102, 20, 203, 30]),
        ("output_shape = [1, 1, 7]", [1, 10, 102, 20, 203, 30, 300]),
    ],
)
def test_a_misspelt_transposed_convolution_is_mended(attributes, expected):
    body, constants = f"y = ConvTranspose<strides = [2], {attributes}>(x, k, c)", {"c": np.float32([5])}
    fixed = fix(model_of(body, "(float[1, 1, 3] x) => (y)", k=np.float32([[[1, 10, 100]]]), **constants))
    (y,) = host_of(fixed.model).run(None, {"x": np.float32([[[1, 2, 3]]])})
    assert not fixed.remaining and (y.ravel() - 5).tolist() == expected


def test_a_wide_window_is_mended():
    body = "y = AveragePool<kernel_shape = [1280, 1280], strides = [1280, 1280], ceil_mode = 1>(x)"
    fixed = fix(model_of(body, "(float[1, 3, h, v] x) => (y)"))
    assert fixed.mended and not fixed.remaining


def test_an_attribute_with_no_type_is_invalid():
    model = model_of("y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)")
    model.graph.node[0].attribute[1].type = onnx.AttributeProto.UNDEFINED
    assert rows(model) == {("specification", "invalid")}


def test_a_tflite_file_is_told_by_name():
    with pytest.raises(SashError, match="TensorFlow Lite"):
        check(b"\x1c\0\0\0TFL3" + bytes(64))
