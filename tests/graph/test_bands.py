"""Consecutive convolutions that run band by band give the bits that they give one after another."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from sash.convolution import bands
from sash.epilogue import Activation
from sash.geometry.axes import Axis
from sash.graph import arithmetic, windows
from sash.graph.lowering import WeightStore, lower
from sash.graph.nodes import FLOAT, Input, Node, constant
from sash.problems import Convolution, ConvolutionTypes
from sash.runtime.layout import Layout, order_of
from sash.runtime.program import Program
from tests.guards import SEEDS, TARGETS, guarded, on_every_side


def random_layer(random, x):
    (batch, channels, *sizes), is_depthwise = x.shape, random.random() < 0.4
    axes = []
    for size in sizes:
        kernel, stride, dilation = random.choice([1, 1, 2, 3, 3]), random.choice([1, 1, 1, 2]), random.choice([1, 1, 2])
        left, right = (random.randint(0, dilation * (kernel - 1)) for _ in range(2))
        axis = Axis(size, kernel, stride, dilation, left, right)
        axes.append(axis if axis.outputs > 0 else Axis(size, 1))
    counts = (channels, 1, 1) if is_depthwise else (1, channels, random.choice([8, 16, 19, 32]))
    problem = Convolution(batch, *counts, tuple(axes), False, ConvolutionTypes.uniform(FLOAT))
    numbers, filters = np.random.default_rng(random.getrandbits(32)), problem.output_shape[1]
    weights = numbers.standard_normal((filters, *problem.weight_shape[2:]), FLOAT)
    y = windows.convolve(problem, x, constant(weights), constant(numbers.standard_normal(filters, FLOAT)))
    return arithmetic.apply(Activation(random.choice(["relu", "silu"])), y) if random.random() < 0.6 else y


def lowered_chain(seed, target):
    random = Random(f"bands {seed}")
    shape = random.choice([1, 1, 2]), random.choice([3, 16]), *random.choice([(700,), (45, 30), (64, 9), (24, 6, 7)])
    layout = Layout.dense(shape, FLOAT, order_of(len(shape), channels_last=random.random() < 0.5))
    y = x = Node(Input(0, layout), (), shape)
    for _ in range(random.randint(2, 5)):
        y = random_layer(random, y)
    y = arithmetic.add(x, y) if y.shape == x.shape else y
    output = Layout.dense(y.shape, FLOAT, order_of(len(shape), channels_last=random.random() < 0.5))
    return layout, output, lower([y], [output], 1, WeightStore(), target, allows_winograd=False)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_bands_change_no_bit(seed, monkeypatch):
    random = Random(seed)
    target = replace(random.choice(TARGETS), l2_bytes=2**15, cores=random.choice([1, 2]))
    monkeypatch.setattr(bands, "_FEWEST_POSITIONS", 1)
    chain = 1000 * seed
    while not any("then" in stage.operation for stage in lowered_chain(chain, target)[2].stages):
        chain += 1

    def run():
        layout, output, lowered = lowered_chain(chain, target)
        x = guarded(layout, np.random.default_rng(0).standard_normal(layout.shape, FLOAT), writable=False)[0]
        Program([layout], [output, output], lowered.steps)(x, y := guarded(output)[0], 0)
        return [y]

    (in_bands,) = on_every_side(random, run)
    monkeypatch.setattr(bands, "_MOST_JOINED", 1)
    np.testing.assert_array_equal(in_bands, on_every_side(random, run)[0])
