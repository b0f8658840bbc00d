"""What the recorded convolutions leave open: the plain and oneDNN dialects, the views, the types and the messages."""

from math import inf

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import sash
from sash import SashError
from sash.cli import main
from sash.dialects import mxnet, onednn, onnx, paddle, plain, tensorflow, torch


def line(values, dtype="float32"):
    return np.array(values, dtype).reshape(1, 1, -1)


def integers(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float64)


@pytest.mark.parametrize(
    ("op", "values", "weights", "expected"),
    [
        (plain.conv(), [1, 2, 3], [1, 10], [21, 32]),
        (plain.conv(padding="same", stride=2), [1, 2, 3], [1, 10], [21, 3]),
        (plain.conv(padding="same_lower", stride=2), [1, 2, 3], [1, 10], [10, 32]),
        (plain.conv(padding=((3, 0),), dilation=2), [1, 2], [1, 10], [0, 10, 20]),
        (plain.conv_transpose(stride=2, output_padding=1), [1, 2], [1, 10], [1, 10, 2, 20, 0]),
        (plain.conv_transpose(stride=2, output_size=5), [1, 2], [1, 10], [1, 10, 2, 20, 0]),
        (plain.conv_transpose(stride=2, padding="same"), [1, 2], [1, 10, 100], [1, 10, 102, 20]),
        (plain.conv_transpose(stride=2, padding="same_lower"), [1, 2], [1, 10, 100], [10, 102, 20, 200]),
        (plain.conv_transpose(stride=2, padding="same", output_size=3), [1, 2], [1, 10, 100], [10, 102, 20]),
        (onednn.convolution([1], [1], [1], [0]), [1, 2, 3], [1, 10], [20, 31]),
        (onednn.convolution([2], [0], [0], [-1]), [1, 2, 3, 4], [1, 10], [21]),
        (onednn.deconvolution([2], [0], [1], [-1]), [1, 2], [1, 10], [10, 2, 20, 0]),
        (onnx.ConvTranspose(strides=[2], auto_pad="SAME_UPPER"), [1, 2], [1], [1, 0, 2, 0]),
        (mxnet.Deconvolution(2, 2, 2, num_filter=1), [1, 2], [1, 10], [1, 0, 12, 0, 20]),
        (paddle.conv1d(stride=2), [1, 2], [1, 10, 100], [21]),
        (paddle.conv1d(padding="same", dilation=2), [1, 2, 3], [1, 10], [21, 32, 3]),
    ],
    ids=str,
)
def test_values(op, values, weights, expected):
    assert_array_equal(op(line(values), line(weights)), line(expected), strict=True)


def test_the_reference_leaves_padding_out():
    assert_array_equal(
        sash.reference.evaluate(plain.conv(padding=1), line([1, 2]), line([inf, 1])), line([1, inf, inf])
    )


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "float64", ">f4"])
def test_types(dtype):
    result = sash.conv(line([1, 2, 3], dtype), line([1, 10], dtype), np.ones(1, dtype))
    assert result.dtype.name == np.dtype(dtype).name
    assert result.astype(float).tolist() == [[[22, 33]]]


def test_out_and_accumulate():
    out = line([100, 200])
    assert sash.conv(line([1, 2, 3]), line([1, 10]), out=out, accumulate=True) is out
    assert out.tolist() == [[[121, 232]]]


def test_weight_layouts_agree():
    x, weight = integers(2, 4, 5, 6), integers(6, 2, 2, 3)
    features, grouped, window = sash.conv(x, weight, groups=2), weight.reshape(2, 3, 2, 2, 3), ([1, 1], *[[0, 0]] * 3)
    assert_array_equal(onednn.convolution(*window)(x, grouped), features)
    image = sash.conv_transpose(features, weight, groups=2)
    assert_array_equal(onednn.deconvolution(*window)(features, grouped.swapaxes(1, 2)), image)
    last = tensorflow.convolution()(np.moveaxis(x, 1, -1), weight.transpose(2, 3, 1, 0))
    assert_array_equal(np.moveaxis(last, -1, 1), features)


@pytest.mark.parametrize(
    ("op", "x_shape", "weight_shape"),
    [
        (torch.conv2d(groups=2), (4, 5, 5), (6, 2, 2, 3)),
        (plain.conv_transpose(groups=2), (4, 5, 5), (4, 3, 2, 3)),
        (tensorflow.conv2d(1, "SAME"), (2, 5, 5, 4), (2, 3, 2, 6)),
        (tensorflow.depthwise_conv2d([1] * 4, "SAME"), (2, 5, 5, 4), (2, 3, 4, 2)),
        (onednn.deconvolution([2], [0], [0], [0]), (2, 4, 5), (3, 4, 2)),
    ],
    ids=str,
)
@pytest.mark.parametrize("order", "CF")
def test_canonical_arrays_are_views(op, x_shape, weight_shape, order):
    x, weight = np.zeros(x_shape, order=order), np.zeros(weight_shape, order=order)
    problem = op.resolve(x, weight)
    x_view, weight_view = op.to_canonical(x, problem), op.canonical_weight(weight, problem)
    assert (x_view.shape, weight_view.shape) == (problem.input_shape, problem.weight_shape)
    op.from_canonical(x_view, x.ndim)[...] = weight_view[...] = 1
    assert x.all() and weight.all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.conv2d(2, "same"), "padding='same' excludes stride=2"),
        (lambda: torch.conv_transpose1d(2, output_padding=2), r"output_padding=2 .* at most \(1,\)"),
        (lambda: onnx.Conv(strides=[1, 1], pads=[1, 1]), r"pads=\(1, 1\) has 2 entries. Pass 4"),
        (lambda: tensorflow.conv2d([1, 1, 1, 2], "SAME"), "strides=.* across the channels"),
        (lambda: tensorflow.convolution(2, dilations=2), "dilations=2 excludes strides=2"),
        (lambda: mxnet.Convolution((3, 3), num_filter=3, num_group=2), "num_group=2 .* divisor of 3"),
        (lambda: paddle.conv1d_transpose(2, output_padding=1, output_size=4), "excludes output_size=4"),
        (lambda: plain.conv(padding="SAME"), "'same', 'same_lower' or 'valid'"),
        (lambda: plain.conv_transpose(padding="same", output_padding=1), "excludes padding='same'"),
    ],
)
def test_arguments_are_checked_when_the_operation_is_made(make, message):
    with pytest.raises(SashError, match=message):
        make()


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        (plain.conv(), [(1, 2, 5), (2, 2)], "takes 3 to 5 axes"),
        (plain.conv(), [(1, 2, 5), (0, 2, 1)], "is empty"),
        (plain.conv(), [(1, 2, 5), (3, 2, 1), (2,)], r"a bias of shape \(3,\)"),
        (plain.conv(groups=2), [(1, 2, 5), (2, 2, 1)], "has 2 channels, .* with groups=2 takes 4"),
        (plain.conv(dilation=3), [(1, 1, 5), (1, 1, 3)], "spans 7 cells"),
        (plain.conv(padding=(1, 0)), [(1, 1, 5), (1, 1, 3)], r"pass \(\(1, 0\),\)"),
        (plain.conv_transpose(stride=2, output_size=9), [(1, 1, 3), (1, 1, 3)], "Pass 7 to 8 in place of 9"),
        (plain.conv_transpose(padding=2), [(1, 1, 2), (1, 1, 2)], "leaves -1 cells .* at least 2 less"),
        (plain.conv_transpose(stride=2**39), [(1, 1, 3), (1, 1, 1)], "past the limit"),
        (tensorflow.conv1d(1, "SAME"), [(1, 5, 1), (1, 1, 1), (1,)], "no bias"),
        (mxnet.Convolution(1, num_filter=1), [(1, 1, 5), (1, 1, 1)], "pass no_bias=True"),
    ],
    ids=str,
)
def test_shapes_are_checked_when_it_meets_them(op, shapes, message):
    with pytest.raises(SashError, match=message):
        op(*(np.zeros(shape) for shape in shapes))


@pytest.mark.parametrize(
    ("types", "message"), [(("int32", "int32"), "takes float16"), (("f4", "f8"), r"weight.astype\('float32'\)")]
)
def test_other_types_are_refused(types, message):
    with pytest.raises(SashError, match=message):
        sash.conv(*(line([1], dtype) for dtype in types))


@pytest.mark.parametrize("seed", range(12))
def test_against_torch(seed):
    framework = pytest.importorskip("torch")
    random, rank, transposed = np.random.default_rng(seed), 1 + seed % 3, seed % 2
    stride, dilation, kernel = random.integers(1, 4, (3, rank)).tolist()
    groups = int(random.integers(1, 4))
    arguments = {"stride": stride, "dilation": dilation, "groups": groups, "padding": int(random.integers(3))}
    if transposed:
        arguments["output_padding"] = random.integers(stride).tolist()
    batch = (2,) if seed < 6 else ()
    inputs = [integers(*batch, 2 * groups, *[7] * rank), integers(2 * groups, 2, *kernel), integers(2 * groups)]
    name = "conv_transpose" if transposed else "conv"
    tensors = [framework.tensor(array, requires_grad=True) for array in inputs]
    expected = getattr(framework.nn.functional, f"{name}{rank}d")(*tensors, **arguments)
    op = getattr(torch, f"{name}{rank}d")(**arguments)
    assert_allclose(op(*inputs), expected.detach(), atol=1e-9)
    assert_allclose(getattr(sash, name)(*inputs, **arguments), expected.detach(), atol=1e-9)

    grad = integers(*expected.shape)
    expected.backward(framework.tensor(grad))
    for gradient, tensor in zip(op.backward(grad, *inputs), tensors, strict=True):
        assert_allclose(gradient, tensor.grad, atol=1e-9)


def test_the_command_line(tmp_path):
    x, weight, out = (str(tmp_path / f"{name}.npy") for name in ("x", "weight", "out"))
    np.save(x, line([1, 2, 3]))
    np.save(weight, line([1, 10]))
    assert CliRunner().invoke(main, ["run", "conv(stride=2, padding='same')", x, weight, "-o", out]).exit_code == 0
    assert np.load(out).tolist() == [[[21, 3]]]
