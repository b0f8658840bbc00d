"""What the recorded cases leave open: the other operations, the types, the messages and junk arguments."""

import contextlib
import importlib
import inspect
import pickle
import subprocess
import sys
from math import inf, nan

import numpy as np
import pytest

from sash import SashError, dialects
from sash.dialects import jax, mxnet, onednn, onnx, paddle, tensorflow, torch

LOWEST = float(np.finfo(np.float32).min)


def line(values, dtype="float32"):
    return np.array(values, dtype).reshape(1, 1, -1)


def dnnl(algorithm, kernel, stride, dilation=0, left=0, right=0):
    return onednn.pooling(algorithm, [kernel], [stride], [dilation], [left], [right])


@pytest.mark.parametrize(
    ("op", "values", "expected"),
    [
        (torch.max_pool1d(2, 2, 1, ceil_mode=True), [1, 2, 3, 4, 5], [1, 3, 5]),
        (torch.avg_pool1d(3, 2, 1, ceil_mode=True), [1, 2, 3, 4], [1, 3, 2]),
        (torch.lp_pool1d(1, 2, ceil_mode=True), [1, 2, 3], [3, 6]),
        (torch.lp_pool1d(-inf, 2), [-1, 2, 4, -3], [1, 3]),
        (onnx.MaxPool([2], dilations=[2], auto_pad="SAME_UPPER"), [1, 2, 3, 4], [2, 3, 4, 3]),
        (onnx.MaxPool([2], strides=[2], auto_pad=b"VALID", ceil_mode=1), [1, 2, 3, 4, 5], [2, 4]),
        (onnx.AveragePool([1], strides=[3], auto_pad="SAME_UPPER"), [1, 2, 3, 4, 5, 6], [1, 4]),
        (tensorflow.avg_pool(3, 2, "SAME", "NCW"), [4, 10, 1, 7], [5, 4]),
        (tensorflow.max_pool(2, 1, [[0, 0], [0, 0], [1, 0]], "NCW"), [-1, -2, -3], [-1, -1, -2]),
        (tensorflow.max_pool([1, 1, 2], [1, 1, 2], "VALID"), [1, 5, 4, 2], [5, 4]),
        (mxnet.Pooling("(3,)", "avg", stride="2", pooling_convention="same"), [1, 2, 3, 4], [2, 3.5]),
        (mxnet.Pooling(1, stride=3, pooling_convention="full"), [1, 2, 3], [1, LOWEST]),
        (paddle.max_pool1d(3), [9, nan, 1], [9]),
        (paddle.max_pool1d(4, 2), [1, 3, 2], [3]),
        (paddle.max_pool1d(4, 1), [1, 3, 2], []),
        (dnnl("pooling_avg_include_padding", 3, 2, right=1), [3, 3, 3, 3], [3, 2]),
        (dnnl("avg_exclude_padding", 3, 2, right=1), [3, 3, 3, 3], [3, 3]),
        (dnnl("max", 2, 1, dilation=1), [1, 5, 2, 4], [2, 5]),
        (dnnl("max", 2, 2, right=-2), [1, 5, 2, 4, 9, 9], [5, 4]),
        (dnnl("max", 1, 1, left=1), [nan, 2], [LOWEST, LOWEST, 2]),
    ],
    ids=str,
)
def test_answers(op, values, expected):
    np.testing.assert_allclose(op(line(values)), line(expected), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        (torch.avg_pool1d(2), "int64", [1, -1, 2]),
        (dnnl("avg_exclude_padding", 2, 2), "int8", [2, -2, 2]),
        (mxnet.Pooling(2, stride=2), "int16", [2, -1, 3]),
    ],
    ids=str,
)
def test_integers(op, dtype, expected):
    np.testing.assert_array_equal(op(line([1, 2, -1, -2, 2, 3], dtype)), line(expected, dtype), strict=True)


@pytest.mark.parametrize(
    "op", [torch.avg_pool1d(2), onnx.LpPool([2]), paddle.adaptive_avg_pool1d(1), mxnet.Pooling(2, "sum")], ids=str
)
def test_other_totals_refuse_integers(op):
    with pytest.raises(SashError, match=r"the input is int32.*astype"):
        op(line([1, 2], "int32"))


@pytest.mark.parametrize(
    ("op", "indices", "dtype"),
    [
        (torch.max_pool1d_with_indices(2), [1, 2], "int64"),
        (torch.adaptive_max_pool1d_with_indices(2), [1, 2], "int64"),
        (paddle.max_pool1d(3, 1, "SAME", return_mask=True), [1, 1, 1, 2], "int32"),
        (paddle.adaptive_max_pool1d(2, return_indices=True), [1, 2], "int32"),
    ],
    ids=str,
)
def test_indices(op, indices, dtype):
    np.testing.assert_array_equal(op(line([1, 5, 4, 2]))[1], line(indices, dtype), strict=True)


def test_tensorflow_indices_count_channels():
    op = tensorflow.max_pool_with_argmax(2, 2, "VALID", output_dtype=np.int32)
    _, indices = op(np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2))
    assert (indices.tolist(), indices.dtype) == ([[[[6, 7]]]], np.int32)


def test_paddle_unpools():
    op = paddle.max_unpool1d(2, output_size=[1, 1, 5])
    assert op(line([5, 4]), line([1, 2], "int32")).tolist() == [[[0, 5, 4, 0, 0]]]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((2, 5, 3), (2, 3, 3)), ((2, 5, 6, 3), (2, 3, 3, 3)), ((2, 5, 6, 7, 3), (2, 3, 3, 4, 3))],
)
def test_tensorflow_takes_its_rank_from_the_input(shape, expected):
    assert tensorflow.max_pool(2, 2, "SAME").output_shape(shape) == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.max_pool2d(3, padding=2), r"torch.max_pool2d: padding=2 .* at most \(1, 1\)"),
        (lambda: torch.max_pool3d([2, 2]), r"kernel_size=\(2, 2\) has 2 entries. Pass 3"),
        (lambda: torch.max_pool2d(2.0), "kernel_size=2.0 .* whole number"),
        (lambda: torch.adaptive_avg_pool1d([None]), "output_size="),
        (lambda: onnx.MaxPool([2], pads=[1, 1], auto_pad="VALID"), "pads=.* excludes auto_pad='VALID'"),
        (lambda: tensorflow.max_pool(2, 0, "SAME"), "strides=0 is too small"),
        (lambda: tensorflow.max_pool2d(2, 2, "same"), "padding='same' .* 'SAME' or 'VALID'"),
        (lambda: tensorflow.avg_pool2d(2, [1, 2, 2, 2], "SAME"), "moves across the channels"),
        (lambda: mxnet.Pooling((2, 2), "lp"), "p_value=None .* 1, 2 or 3"),
        (lambda: paddle.max_pool1d(2, padding=[0, 1], return_mask=True), "differs left and right"),
        (lambda: paddle.max_pool2d(2, return_mask=True, data_format="NHWC"), "return_mask=True needs channels first"),
        (lambda: dnnl("avg_exclude_padding", 2, 1, left=2), r"padding_l\[0\]=2 .* at most 1"),
        (lambda: dnnl("max", 2, 1, right=-2), r"padding_r=\(-2,\) .* at least \(-1,\)"),
    ],
)
def test_arguments_are_checked_when_the_operation_is_made(make, message):
    with pytest.raises(SashError, match=message):
        make()


@pytest.mark.parametrize(
    ("op", "shape", "message"),
    [
        (torch.max_pool1d(3, padding=1, dilation=3), (1, 4), r"spans 7 cells .* has 4 \(6 with padding\).* least 5"),
        (torch.max_pool2d(2), (5, 5), r"shape \(5, 5\), but a 2-D window takes"),
        (torch.adaptive_avg_pool1d(2**60), (1, 1), "past the limit"),
        (tensorflow.max_pool([1, 1, 2], [1, 1, 2], "VALID"), (1, 4, 3), "divisor of 3"),
        (mxnet.Pooling(2), (1, 1, 4, 4), "Pass a list of 2"),
        (dnnl("avg_exclude_padding", 2, 1, 2, 1, 1), (1, 1, 2), r"dilations\[0\]=2 .* at most 1"),
    ],
    ids=str,
)
def test_shapes_are_checked_when_it_meets_one(op, shape, message):
    with pytest.raises(SashError, match=message):
        op.output_shape(shape)


JUNK = [
    None,
    True,
    0,
    -1,
    2**70,
    10**400,
    1.5,
    nan,
    inf,
    "",
    "junk",
    "(1,",
    [],
    [None],
    [[1]],
    [1, [1, 2]],
    [1] * 9,
    {},
]
JUNK += [[[0, 0]] * 4, [["a", 1]] * 4, [2**62] * 2, object(), 1j, float, np.ones(2)]
FUNCTIONS = [
    pytest.param(getattr(module, name), id=f"{dialect}.{name}")
    for dialect in dialects.NAMES
    for module in [importlib.import_module(f"sash.dialects.{dialect}")]
    for name in module.__all__
]


def valid_arguments(function):
    values = {"padding": "SAME", "pooling_type": "MAX", "algorithm": "max"}
    values |= dict.fromkeys(["kernel", "kernel_shape", "window_shape", "dilations", "padding_l", "padding_r"], (1, 1))
    values["strides"] = (1, 1) if function.__module__ == onednn.__name__ else 1
    if function.__module__ == tensorflow.__name__ and "conv" in function.__name__:
        ones = (1,) * {"conv1d": 3, "conv3d": 5}.get(function.__name__[:6], 4)
        values |= dict.fromkeys(["output_shape", "stride", "strides"], ones)
    if function.__module__ == jax.__name__:
        values |= dict.fromkeys(["strides", "window_strides"], (1, 1))
    return {
        name: values.get(name, 2)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty or name in ("kernel", "window", "num_filter")
    }


@pytest.mark.parametrize("function", FUNCTIONS)
def test_junk_raises_nothing_but_sash_error(function):
    valid = valid_arguments(function)
    arrays = 2 if any(word in function.__name__.lower() for word in ("unpool", "conv")) else 1
    for name in inspect.signature(function).parameters:
        refused = 0
        for junk in JUNK:
            try:
                op = function(**{**valid, name: junk})
            except SashError:
                refused += 1
                continue
            drops_axes = getattr(op, "drops_pooled_axes", False)
            for shape in [(), (5,), (2, 2, 5), (2, 2, 5, 5), (2, 2, 0, 5), (2, 2, 5, 5, 5)]:
                with contextlib.suppress(SashError):
                    assert len(op.output_shape(*[shape] * arrays)) == (2 if drops_axes else len(shape))
        assert refused > len(JUNK) // 2 or name in ("name", "return_indices", "p_value"), name  # may go unread


@pytest.mark.parametrize("function", FUNCTIONS)
def test_operations_are_values(function):
    op = function(**valid_arguments(function))
    assert len({op, pickle.loads(pickle.dumps(op))}) == 1
    assert f"{function.__name__}(" in repr(op)


def test_imports_are_lazy():
    script = """
import sys, sash
assert "sash.dialects.torch" not in sys.modules
from sash.dialects import flax, jax, keras, mxnet, onednn, onnx, paddle, tensorflow, torch
assert not {"flax", "jax", "keras", "mxnet", "onnx", "paddle", "tensorflow", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
