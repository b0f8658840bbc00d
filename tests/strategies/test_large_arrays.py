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
from sash.convolution import planning as convolution_planning
from sash.convolution.strategies import depthwise, rows, winograd
from sash.convolution.strategies import direct as direct_convolution
from sash.dialects import onnx, plain, torch
from sash.jit.target import current_target
from sash.pooling import planning
from sash.pooling.backward import fill, gather, phases, scatter, spans
from sash.pooling.backward import planning as backward_planning
from sash.pooling.strategies import direct, whole
from sash.pooling.strategies.fused import schedule as fused
from sash.pooling.strategies.separable import schedule as separable
from sash.pooling.view import WINNERS_MARGIN
from sash.programs import pooling
from sash.programs.arrays import ArrayProgram
from sash.programs.factory import numbered
from sash.runtime.layout import ArrayForm, Layout
from sash.runtime.program import Program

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
    options = planning.Options(tuple(range(x.ndim)), chooser=strategy.schedule)
    return ArrayProgram(pooling.forward, op.resolve(x), options, options.order).run(x)


def computed(make_steps, inputs, shape):
    """Run the steps on the inputs, which are named arrays, into a new float16 destination."""
    layouts, destination = {name: Layout.of(array) for name, array in inputs.items()}, np.empty(shape, np.float16)
    steps = make_steps(numbered(layouts, {"destination": Layout.of(destination)}))
    Program([*layouts.values()], [Layout.of(destination)], steps)(*inputs.values(), destination)
    return destination


@pytest.mark.parametrize(
    ("strategy", "shape", "op"),
    [
        (whole, (2**26 + 99, 64), plain.max_pool(64, axes=(1,))),
        (direct, (8256, 8256, 64), plain.max_pool(3, stride=2, padding=1, axes=(0, 1))),
        (direct, (96, 2**25), plain.max_pool(2, axes=(0,))),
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


@pytest.mark.parametrize("strategy", [whole, direct, separable])
def test_indices_past_32_bits(strategy):
    x, _ = pair((2**17, 2**15 + 64), np.uint8)
    x[-2, -3] = 9
    op = plain.adaptive_max_pool(1 if strategy is whole else (7, 33), return_indices=True)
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
    ("strategy", "shape", "op"),
    [
        (gather, (5808, 5808, 64), plain.sum_pool(4, axes=(0, 1))),
        (fill, (2**25 + 96, 64), plain.sum_pool(64, axes=(1,))),
        (phases, (SIDE, SIDE), plain.sum_pool(4)),
        (spans, (SIDE, SIDE), plain.sum_pool(8)),
        (scatter, (SIDE, SIDE), plain.max_pool(8)),
    ],
)
def test_gradients_of_pooling(strategy, shape, op):
    def gradient(x):
        problem, order, target = op.resolve(x), tuple(range(x.ndim)), current_target()
        saving = ArrayProgram(pooling.saving, problem, order, True)
        saving.outputs[1:] = [ArrayForm(layout, WINNERS_MARGIN) for layout in saving.program.outputs[1:]]
        inputs = dict(zip(("source", "winners"), saving.run(x), strict=False))
        return computed(
            lambda operands: backward_planning.sharing_steps(problem, order, operands, target, strategy.schedule),
            inputs,
            x.shape,
        )

    assert_same_end(*map(gradient, pair(shape, np.float16)))


@pytest.mark.parametrize(
    ("strategy", "shape", "weight", "op"),
    [
        (direct_convolution, (1, 3, 26_784, 26_784), (8, 3, 3, 3), torch.conv2d(stride=8, padding=1)),
        (direct_convolution, (1, 1, 5808, 5808), (1, 1, 8, 8), torch.conv_transpose2d(stride=8)),
        (depthwise, (1, 16, 11_616, 11_616), (16, 1, 3, 3), torch.conv2d(stride=4, padding=1, groups=16)),
        (rows, (1, 1, SIDE, SIDE), (1, 1, 3, 3), torch.conv2d(stride=(8, 1), padding=1)),
        (winograd, (1, 48, 6720, 6720), (8, 48, 3, 3), torch.conv2d(stride=(8, 1), padding=1)),
    ],
)
def test_convolution(strategy, shape, weight, op):
    def choose(problem, contraction, sizes, target, options):
        return strategy.candidates(contraction, target)[-1]

    def convolve(x, w):
        problem, options = op.resolve(x, w), convolution_planning.Options()
        y = computed(
            lambda operands: convolution_planning.plan(problem, operands, current_target(), options, choose).steps,
            {"source": x, "weights": w.reshape(problem.weight_shape)},
            problem.output_shape,
        )
        return np.rint(np.abs(y, out=y), out=y) if strategy is winograd else y

    assert_same_end(*(convolve(x, np.ones(weight, np.float16)) for x in pair(shape, np.float16)))


def test_gradients_of_convolution():
    op, weight = torch.conv2d(stride=8), np.ones((1, 1, 3, 3), np.float16)
    large, small = (op.backward(op(x, weight), x, weight) for x in pair((1, 1, SIDE, SIDE), np.float16))
    assert_same_end(large[0], small[0])
    np.testing.assert_array_equal(large[1], small[1])
