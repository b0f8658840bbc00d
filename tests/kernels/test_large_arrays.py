"""Arrays past 2**31 cells. They take minutes and up to 6 GB, so they run only with SASH_TEST_LARGE=1.

An input is zero pages that are never written, with a small block of numbers at its very end. The end of the result
must then equal the result of a small array that holds the same block, and all else must be zero.
"""

import mmap
import os
from math import prod

import numpy as np
import pytest

import sash
from sash.dialects import onnx, plain, torch
from sash.jit.target import current_target
from sash.plans.convolution import depthwise, direct, forward, rows, winograd
from sash.plans.convolution.blocking import dense
from sash.plans.pooling import gradient_schedules, schedules
from sash.plans.pooling.backward import SharingPlan
from sash.plans.pooling.forward import PoolingPlan
from sash.plans.pooling.fused import fused
from sash.plans.pooling.separable import separable

pytestmark = pytest.mark.skipif(not os.environ.get("SASH_TEST_LARGE"), reason="set SASH_TEST_LARGE=1")

SIDE = 46_464  # its square is a little past 2**31


def end(array, shape):
    return array[tuple(slice(-size, None) for size in shape)]


def pair(shape, dtype, block=48):
    """A large array, and its end. The block lies within zeros, so a window that crosses the cut sees only those."""
    large = np.ndarray(shape, dtype, mmap.mmap(-1, prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE))
    numbers = end(large, [min(size, block) for size in shape])
    numbers[...] = np.random.default_rng(0).integers(1, 4, numbers.shape)
    return large, end(large, [min(size, 2 * block) for size in shape]).copy()


def assert_same_end(large, small):
    np.testing.assert_array_equal(end(large, small.shape), small)
    bits = f"u{large.itemsize}"
    assert np.count_nonzero(large.view(bits)) == np.count_nonzero(small.view(bits)) > 0


def pooled(op, x, strategy):
    return PoolingPlan(op.resolve(x), tuple(range(x.ndim)), current_target(), [strategy]).run(x)


@pytest.mark.parametrize(
    ("strategy", "shape", "op"),
    [
        (schedules.whole, (2**26 + 99, 64), plain.max_pool(64, axes=(1,))),
        (schedules.direct, (8256, 8256, 64), plain.max_pool(3, stride=2, padding=1, axes=(0, 1))),
        (schedules.direct, (96, 2**25), plain.max_pool(2, axes=(0,))),
        (fused, (SIDE, SIDE), plain.max_pool(3, stride=2, padding=1)),
        (separable, (SIDE, SIDE), plain.max_pool(3, stride=1, padding=1)),
        (separable, (SIDE, SIDE), plain.max_pool(31, stride=2, padding=15)),
        (separable, (2**32 + 96,), plain.sum_pool(8, dtype="uint16")),
        (separable, (SIDE, SIDE // 2, 3), plain.avg_pool(4, axes=(0, 1), dtype="uint8")),
        (separable, (1296, 1296, 1296), plain.max_pool((2, 2, 2), axes=(0, 1, 2))),
    ],
)
def test_pooling(strategy, shape, op):
    assert prod(shape) > 2**31
    assert_same_end(*(pooled(op, x, strategy)[0] for x in pair(shape, np.uint8)))


@pytest.mark.parametrize("strategy", [schedules.whole, schedules.direct, separable])
def test_indices_past_32_bits(strategy):
    x, _ = pair((2**17, 2**15 + 64), np.uint8)
    x[-2, -3] = 9
    op = plain.adaptive_max_pool(1 if strategy is schedules.whole else (7, 33), return_indices=True)
    values, indices = pooled(op, x, strategy)
    assert (values[-1, -1], indices[-1, -1]) == (9, x.size - x.shape[1] - 3)


def test_one_window_of_more_than_32_bits():
    x, small = pair((2**32 + 96,), np.uint8)
    assert sash.sum_pool(x, x.size).item() == small.sum()
    assert sash.adaptive_avg_pool(x, 1).item() == pytest.approx(small.sum() / x.size, rel=1e-12, abs=0)


@pytest.mark.parametrize("channels", [1, 64])
def test_indices_then_unpooling(channels):
    x, small = pair((SIDE, SIDE // channels // 48 * 48 + 48, channels), np.uint8)
    op, undo = plain.max_pool(8, axes=(0, 1), return_indices=True), plain.max_unpool(8, axes=(0, 1))
    assert_same_end(undo(*op(x)), undo(*op(small)))


def test_indices_over_the_whole_tensor():
    x, _ = pair((3, 1, 2**15, 2**15 + 64), np.uint8)
    x[-1, -1, -1, -1] = 9
    op = onnx.MaxPool(kernel_shape=[64, 64], strides=[64, 64], return_indices=True)
    assert op(x)[1].flat[-1] == x.size - 1


@pytest.mark.parametrize(
    ("name", "shape", "op"),
    [
        ("gather", (5808, 5808, 64), plain.sum_pool(4, axes=(0, 1))),
        ("fill", (2**25 + 96, 64), plain.sum_pool(64, axes=(1,))),
        ("phases", (SIDE, SIDE), plain.sum_pool(4)),
        ("spans", (SIDE, SIDE), plain.sum_pool(8)),
        ("scatter", (SIDE, SIDE), plain.max_pool(8)),
    ],
)
def test_gradients_of_pooling(name, shape, op):
    def gradient(x):
        problem, order, target = op.resolve(x), tuple(range(x.ndim)), current_target()
        saved = PoolingPlan(problem, order, target, saves_winners=name == "scatter").run(x)
        return SharingPlan(problem, order, target, [getattr(gradient_schedules, name)]).run(*saved)[0]

    assert_same_end(*map(gradient, pair(shape, np.float16)))


@pytest.mark.parametrize(
    ("choices", "shape", "weight", "op"),
    [
        (None, (1, 3, 26_784, 26_784), (8, 3, 3, 3), torch.conv2d(stride=8, padding=1)),
        (None, (1, 1, 5808, 5808), (1, 1, 8, 8), torch.conv_transpose2d(stride=8)),
        (depthwise, (1, 16, 11_616, 11_616), (16, 1, 3, 3), torch.conv2d(stride=4, padding=1, groups=16)),
        (rows, (1, 1, SIDE, SIDE), (1, 1, 3, 3), torch.conv2d(stride=(8, 1), padding=1)),
        (winograd, (1, 48, 6720, 6720), (8, 48, 3, 3), torch.conv2d(stride=(8, 1), padding=1)),
    ],
)
def test_convolution(choices, shape, weight, op):
    def choose(contraction, target):
        if choices:
            return choices.choices(contraction, target)[0]
        return direct.DirectChoice(contraction, dense(contraction, target), target)

    def convolve(x, w):
        options = {"transposed": op.transposed, "planar": True, "allows_winograd": False, "choose": choose}
        problem = op.resolve(x, w)
        plan = forward.ConvolutionPlan(problem, current_target(), **options)
        y = plan.output.new()
        plan.fill(x, plan.weights(w.reshape(problem.weight_shape)), plan.bias(None), y, accumulate=False)
        return np.rint(np.abs(y, out=y), out=y) if choices is winograd else y

    assert_same_end(*(convolve(x, np.ones(weight, np.float16)) for x in pair(shape, np.float16)))


def test_gradients_of_convolution():
    op, weight = torch.conv2d(stride=8), np.ones((1, 1, 3, 3), np.float16)
    large, small = (op.backward(op(x, weight), x, weight) for x in pair((1, 1, SIDE, SIDE), np.float16))
    assert_same_end(large[0], small[0])
    np.testing.assert_array_equal(large[1], small[1])
