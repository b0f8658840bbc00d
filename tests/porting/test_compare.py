"""`compare` never computes an array, so its verdicts are checked against the reference, which does.

SASH_TEST_PAIRS sets how many random pairs of each family are tried.
"""

import json
import os
import random

import numpy as np
import pytest
from click.testing import CliRunner

from sash import SashError, compare, reference
from sash.cli import main
from sash.dialects import mxnet, onednn, onnx, paddle, plain, tensorflow, torch

PAIRS = int(os.environ.get("SASH_TEST_PAIRS", 100))


def pooling(rng, k, s, p, kind):
    k, s, p = (value if rng.random() < 0.9 else value + 1 for value in (k, s, p))
    ceil, flag, d, m = rng.random() < 0.5, rng.random() < 0.5, rng.choice([1, 1, 1, 2]), rng.choice([1, k, k])
    right, same = rng.choice([p, p, p + 1]), rng.choice(["SAME", "VALID"])
    window = {"strides": [s, s], "dilations": [d, 1]}
    window |= rng.choice([{"pads": [p, p, right, right], "ceil_mode": ceil}] * 3 + [{"auto_pad": "SAME_LOWER"}])
    theirs = {"kernel": (k, k), "stride": (s, s), "pad": (p, p), "pooling_convention": "full" if ceil else "valid"}
    primitive = [k, k], [s, s], [0, 0], [p, p], [right, right]
    divisor, power = rng.choice([None, None, k * k]), rng.choice([1, 2, 2, 3])
    makers = {
        "max": [
            lambda: torch.max_pool2d(k, s, p, (d, 1), ceil),
            lambda: onnx.MaxPool([k, k], **window),
            lambda: tensorflow.max_pool2d(k, s, same),
            lambda: mxnet.Pooling(**theirs),
            lambda: paddle.max_pool2d(k, s, rng.choice([p, "SAME"]), ceil_mode=ceil),
            lambda: onednn.pooling("max", *primitive),
            lambda: torch.adaptive_max_pool2d((m, rng.choice([m, None]))),
        ],
        "avg": [
            lambda: torch.avg_pool2d(k, s, p, ceil, flag, divisor),
            lambda: onnx.AveragePool([k, k], count_include_pad=flag, **window),
            lambda: tensorflow.avg_pool2d(k, s, same),
            lambda: mxnet.Pooling(pool_type="avg", count_include_pad=flag, **theirs),
            lambda: paddle.avg_pool2d(k, s, [p, right] * 2, ceil, flag, divisor),
            lambda: onednn.pooling("avg_include_padding", *primitive),
            lambda: torch.adaptive_avg_pool2d(m),
        ],
        "lp": [
            lambda: torch.lp_pool2d(power, k, s, ceil),
            lambda: onnx.LpPool([k, k], p=power, **window),
            lambda: mxnet.Pooling(pool_type="lp", p_value=power, **theirs),
            lambda: paddle.lp_pool2d(power, k, s, p, ceil),
            lambda: plain.sum_pool(k, stride=s, padding=p, ceil_mode=ceil),
        ],
    }
    return rng.choice(makers[kind if rng.random() < 0.9 else rng.choice(list(makers))])()


def convolution(rng, k, s, p, kind):
    s, p = (value if rng.random() < 0.9 else value + 1 for value in (s, p))
    d, extra, m = rng.choice([1, 1, 1, 2]), rng.randrange(s), rng.choice([4, 9])
    same = rng.choice(["SAME_UPPER", "SAME_LOWER"])
    sizes = {"kernel": (k, k), "stride": (s, s), "num_filter": 2, "no_bias": True}
    makers = {
        "forward": [
            lambda: torch.conv2d(s, p, d),
            lambda: onnx.Conv(strides=[s, s], auto_pad=same, dilations=[d, d]),
            lambda: tensorflow.conv2d(s, rng.choice(["SAME", "VALID"])),
            lambda: paddle.conv2d(s, rng.choice([p, "SAME"]), d),
            lambda: mxnet.Convolution(pad=(p, p), **sizes),
        ],
        "transposed": [
            lambda: torch.conv_transpose2d(s, p, extra, dilation=d),
            lambda: onnx.ConvTranspose(strides=[s, s], auto_pad=same),
            lambda: onnx.ConvTranspose(strides=[s, s], auto_pad=same, output_shape=[m, m]),
            lambda: tensorflow.conv2d_transpose([1, m, m, 2], s),
            lambda: paddle.conv2d_transpose(s, rng.choice([p, "SAME"])),
            lambda: mxnet.Deconvolution(target_shape=(m, m), **sizes),
        ],
    }
    return rng.choice(makers[kind])()


def computed(op, x, weight):
    """Channels first, whatever the operation's layout; None for a refusal."""
    is_last = str(op).startswith("tensorflow")
    arrays = [x.transpose(0, 2, 3, 1), *(w.transpose(2, 3, 1, 0) for w in weight)] if is_last else [x, *weight]
    try:
        result = reference.evaluate(op, *arrays)
    except SashError:
        return None
    return result.transpose(0, 3, 1, 2) if is_last else result


def mismatches(first, second, shape, kernel):
    """None if both refuse; else where the two differ, with no position if the shapes do."""
    values = np.random.default_rng(0)
    weight = [values.standard_normal((2, 2, kernel, kernel), np.float32)] if kernel else []
    x = values.standard_normal(shape, np.float32)
    if not kernel:  # a sample for each cell, in which it alone stands out, and one that is all negative
        lone = np.eye(shape[2] * shape[3], dtype=np.float32).reshape(-1, 1, *shape[2:]).repeat(2, axis=1)
        x = np.concatenate([x, -np.abs(x), np.abs(x), lone])
    one, other = computed(first, x, weight), computed(second, x, weight)
    if one is None and other is None:
        return None
    if one is None or other is None or one.shape != other.shape:
        return {()}
    return {tuple(at[2:]) for at in np.argwhere(~np.isclose(one, other, 1e-5, 1e-6, equal_nan=True)).tolist()}


def pairs(make, kinds):
    seed = 0
    while True:
        rng = random.Random(seed := seed + 1)
        k = rng.randint(1, 4)
        numbers = k, rng.randint(1, 4), rng.choice([0, k // 2, k // 2, k]), rng.choice(kinds)
        try:
            first, second = make(rng, *numbers), make(rng, *numbers)
        except SashError:
            continue
        if not str(first).startswith("tensorflow"):
            yield first, second, (1, 2, rng.randint(1, 9), rng.randint(1, 6)), k * (make is convolution), rng


@pytest.mark.parametrize(("make", "kinds"), [(pooling, ["max", "avg", "lp"]), (convolution, ["forward", "transposed"])])
def test_verdicts_and_sizes_are_those_of_the_reference(make, kinds):
    verdicts = []
    for _, (first, second, shape, kernel, rng) in zip(range(PAIRS), pairs(make, kinds), strict=False):
        case, weight = (first, second, shape, kernel), [(2, 2, kernel, kernel)] * bool(kernel)
        expected = mismatches(*case)
        if expected is None:
            with pytest.raises(SashError, match="neither call takes"):
                compare(first, second, shape, *weight)
            continue
        comparison = compare(first, second, shape, *weight)
        verdicts.append(comparison.agree)
        assert comparison.agree == (not expected), case
        if expected and () not in expected and not kernel:
            assert comparison.differences[0].position[2:] == min(expected), case
        axis = comparison.sizes[0]
        for size in (rng.randint(1, 8), rng.randint(9, 40)):
            expected = mismatches(first, second, (1, 2, size, axis.held[3]), kernel)
            assert (size in axis.agree, size in axis.differ) == (expected == set(), bool(expected)), (case, size)
    assert 0.1 < np.mean(verdicts) < 0.9


def run(first, second, *shapes, options=("--json",)):
    result = CliRunner().invoke(main, ["compare", first, second, *(f"--shape={shape}" for shape in shapes), *options])
    assert result.exit_code == 0, result.output
    return json.loads(result.output) if options else result.output


@pytest.mark.parametrize(
    ("first", "second", "shape", "differences", "caveats"),
    [
        ("nn.MaxPool2d(2)", "onnx.MaxPool([2, 2], strides=[2, 2])", "1,3,8,8", [], []),
        ("nn.MaxPool2d(2)", "tf.nn.max_pool2d(x, 2, 2, 'VALID')", "1,3,8,9", [], ["layout"]),
        ("tf.nn.max_pool2d(x, 5, 5, 'VALID')", "nn.MaxPool2d(5)", "1,10,10,3", [], ["layout"]),
        ("nn.MaxPool2d(2)", "paddle.max_pool2d(2)", "1,3,8,8", [], ["nan"]),
        ("mxnet.Pooling((2,), stride=(2,))", "paddle.max_pool1d(2)", "1,3,8", [], ["floor"]),
        ("nn.MaxPool2d(2)", "nn.AvgPool2d(2)", "1,3,8,8", ["reduction"], []),
        ("nn.AvgPool2d(3, 2, 1)", "paddle.avg_pool2d(3, 2, 1)", "1,3,8,8", ["divisor"], []),
        ("nn.AvgPool2d(3, 2, 1)", "nn.AvgPool2d(3, 2, 1, divisor_override=9)", "1,3,8,8", [], []),
        ("onnx.AveragePool([1], pads=[1, 1])", "mxnet.Pooling((1,), 'avg', pad=(1,))", "1,1,4", ["empty_window"], []),
        ("nn.MaxPool1d(2, return_indices=True)", "nn.MaxPool1d(2)", "1,3,8", ["indices"], []),
        ("F.max_pool1d_with_indices(x, 2, 1)", "onnx.MaxPool([2], return_indices=1)", "1,1,8", [], ["index_form"]),
        ("nn.MaxUnpool1d(2)", "onnx.MaxUnpool([2], strides=[2])", "1,3,8", ["indices"], ["index_form"]),
        ("nn.MaxUnpool1d(2)", "nn.MaxUnpool1d(3, 2)", "1,3,8", ["output_size"], []),
        ("max_pool(2, axes=0)", "max_pool(2, axes=1)", "4,4", ["output_size", "output_size", "cells"], []),
        ("nn.MaxPool1d(3, ceil_mode=True)", "nn.MaxPool1d(3)", "1,1,2", ["refusal"], []),
        ("nn.Conv1d(4, 8, 3)", "nn.Conv1d(4, 8, 3, groups=2, bias=False)", "1,4,9", ["weights", "bias"], []),
        ("nn.Conv1d(4, 8, 3)", "nn.Conv1d(5, 8, 3)", "1,4,9", ["refusal"], []),
        ("tf.nn.conv1d(x, w, 1, 'VALID')", "nn.Conv1d(4, 8, 3)", "1,9,4", [], ["layout", "weight_layout", "bias"]),
        ("nn.Conv1d(4, 8, 3, groups=2)", "onednn.convolution([1], [0], [0], [0])", "1,4,9", [], ["weight_layout"]),
    ],
)
def test_policies(first, second, shape, differences, caveats):
    found = run(first, second, shape)
    assert [one["kind"] for one in found["differences"]] == differences
    assert [one["kind"] for one in found["caveats"]] == caveats
    assert found["agree"] == (not differences)


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ("nn.MaxPool1d(3, 2, 1)", "tf.nn.max_pool1d(x, 3, 2, 'SAME')", "size 2, and odd sizes"),
        ("nn.MaxPool1d(7, ceil_mode=True)", "nn.MaxPool1d(7)", "multiples of 7"),
        ("nn.MaxPool1d(9, 5, ceil_mode=True)", "nn.MaxPool1d(9, 5)", "sizes that leave 4 when divided by 5, from 9"),
        ("nn.AdaptiveAvgPool1d(100)", "nn.AvgPool1d(5)", "size 500 only"),
        ("nn.MaxPool1d(3, 100)", "nn.MaxPool1d(3, 101)", "sizes 3 to 102 only"),
        ("nn.AdaptiveAvgPool1d(1)", "onnx.GlobalAveragePool()", "every size"),
        ("nn.MaxPool1d(2)", "nn.AvgPool1d(2)", "no size"),
        ("nn.MaxUnpool1d(50, 2)", "nn.MaxUnpool1d(3)", "size 48 only"),
    ],
)
def test_sizes_in_words(first, second, agree):
    assert f"  agree   {agree}\n" in run(first, second, "1,1,30", options=())


def test_a_long_axis_is_not_walked():
    found = run("nn.AvgPool1d(3, 2, 1)", "onnx.AveragePool([3], strides=[2], pads=[1, 1])", f"1,1,{2**36}")
    assert found["differences"][0]["position"] == [0, 0, 0]
    found = run("nn.AvgPool1d(2, ceil_mode=True)", "nn.AvgPool1d(2, ceil_mode=True, count_include_pad=False)", "1,1,9")
    assert found["agree"]
    found = run("avg_pool(2, padding=[(0, 1)])", "avg_pool(2, padding=[(0, 1)], count_include_pad=True)", 2**36 + 1)
    assert found["differences"][0]["position"] == [2**35]


def test_sizes_past_the_limit_are_not_guessed():
    assert "not worked out" in run("max_pool(100000)", "max_pool(100000, ceil_mode=True)", "1000000", options=())


def test_unlike_kinds_are_refused():
    with pytest.raises(SashError, match=r"is a pooling, but .* is a convolution"):
        compare(torch.max_pool1d(2), torch.conv1d(), (1, 1, 4))
