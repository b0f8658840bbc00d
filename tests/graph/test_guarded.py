"""The engine's own nodes between guard pages, in random layouts and on every schedule, against NumPy in float64."""

import random as randomness
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from sash.epilogue import Activation
from sash.geometry.borders import Border
from sash.graph import arithmetic, conversions, movement, windows
from sash.graph.lowering import WeightStore, lower
from sash.graph.nodes import FLOAT, Input, Node, constant
from sash.quantisation import dequantised, quantised
from sash.reference.epilogue import activate
from sash.runtime.layout import Layout
from sash.runtime.program import Program
from tests.guards import SEEDS, TARGETS, guarded, on_every_side

ACTIVATIONS = [
    *map(Activation, ("relu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh", "hard_swish")),
    Activation("clip", -0.5, 0.5), Activation("leaky_relu", 0.1), Activation("elu", 1.5),
    Activation("hard_sigmoid", 0.2, 0.5),
]  # fmt: skip

# Each case gives the shapes of its inputs, its graph, and the same in NumPy.


def chain(random, shape):
    name, function = random.choice([("add", np.add), ("subtract", np.subtract), ("multiply", np.multiply)])
    activation, other = random.choice(ACTIVATIONS), [random.choice([1, size]) for size in shape]
    return (
        [shape, other[random.randrange(len(shape)) :]],
        lambda x, y: arithmetic.divide(
            arithmetic.apply(activation, arithmetic.apply(name, x, y)), arithmetic.add(y, 9)
        ),
        lambda x, y: activate(activation, function(x, y)) / (y + 9),
    )


def some_axes(random, shape):
    return tuple(random.sample(range(len(shape)), random.randint(1, len(shape))))


def mean(random, shape):
    axes = some_axes(random, shape)
    return [shape], lambda x: arithmetic.mean(x, axes), lambda x: x.mean(axes, keepdims=True)


def softmax(random, shape):
    axes = some_axes(random, shape)
    return [shape], lambda x: arithmetic.softmax(x, axes), lambda x: np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def normalised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.1)


def layer_norm(random, shape):
    first = random.randrange(len(shape))
    return (
        [shape, shape[first:], shape[first:]],
        lambda x, scale, shift: arithmetic.layer_norm(x, first, scale, shift, 0.1).result,
        lambda x, scale, shift: normalised(x, tuple(range(first, len(shape)))) * scale + shift,
    )


def group_norm(random, shape):
    groups = random.choice([count for count in range(1, shape[1] + 1) if shape[1] % count == 0])
    vector = (shape[1], *[1] * (len(shape) - 2))
    return (
        [shape, vector, vector],
        lambda x, scale, shift: arithmetic.group_norm(x, groups, scale, shift, 0.1),
        lambda x, scale, shift: normalised(x.reshape(shape[0], groups, -1), 2).reshape(shape) * scale + shift,
    )


def pad(random, shape):
    mode = random.choice(["constant", "reflect", "symmetric", "edge", "wrap"])
    sides, fill = [(random.randint(0, 3), random.randint(0, 2)) for _ in shape], {"constant_values": 2}
    border = Border(mode, 2.0 * (mode == "constant"))
    return (
        [shape],
        lambda x: movement.pad(x, sides, border),
        lambda x: np.pad(x, sides, mode, **fill if border.value else {}),
    )


def slices_joined(random, shape):
    axis, cells = random.randrange(len(shape)), slice(random.choice([None, 1, -3]), None, random.choice([1, 2, -1]))
    return (
        [shape, shape],
        lambda x, y: movement.concatenate([movement.slice_axis(x, axis, cells), arithmetic.add(x, y), y], axis),
        lambda x, y: np.concatenate([x[(slice(None),) * axis + (cells,)], x + y, y], axis),
    )


def permuted_and_reshaped(random, shape):
    order, sizes = random.sample(range(len(shape)), len(shape)), random.sample(shape, len(shape))
    return (
        [shape],
        lambda x: movement.reshape(movement.permute(x, order), sizes),
        lambda x: x.transpose(order).reshape(sizes),
    )


def resize(random, shape):
    axis = random.randrange(len(shape))
    positions = np.arange(random.randint(1, 40)) * random.uniform(0.3, 2) - 0.25
    positions = random.choice([positions, positions.round()])
    return (
        [shape],
        lambda x: arithmetic.interpolate(x, axis, positions),
        lambda x: np.apply_along_axis(lambda row: np.interp(positions, np.arange(len(row)), row), axis, x),
    )


def pixel_shuffle(random, shape):
    factor, (channels, height, width) = random.randint(2, 3), (2, *shape)[-3:]
    blocks = (channels, factor, factor, height, width)
    return (
        [(1, channels * factor**2, height, width)],
        lambda x: movement.depth_to_space(x, factor),
        lambda x: x.reshape(blocks).transpose(0, 3, 1, 4, 2).reshape(1, channels, height * factor, width * factor),
    )


def linear(random, shape):
    matrix = np.random.default_rng(0).uniform(-1, 1, (shape[-1], random.randint(1, 40))).astype(FLOAT) / shape[-1]
    return (
        [shape, (*shape[:-1], matrix.shape[1])],
        lambda x, y: arithmetic.add(windows.linear(x, constant(matrix)), y),
        lambda x, y: x @ matrix + y,
    )


CASES = (
    chain,
    mean,
    softmax,
    layer_norm,
    group_norm,
    pad,
    slices_joined,
    permuted_and_reshaped,
    resize,
    pixel_shuffle,
    linear,
)


def random_layout(random, shape):
    """Any order of axes, and at times gaps between the cells."""
    order = tuple(random.sample(range(len(shape)), len(shape)))
    larger = [size + (random.random() < 0.15) for size in shape]
    return Layout(tuple(shape), FLOAT, Layout.dense(tuple(larger), FLOAT, order).pitches)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_loops_over_bytes(seed):
    """A table, a sum of two arrays and a scale for each channel, with exactly ONNX's roundings."""
    random, numbers = randomness.Random(seed), np.random.default_rng(seed)
    shape = [random.choice([1, 2, 5]), random.choice([1, 3, 16, 70]), random.choice([1, 9, 33, 300])]
    dtypes, target = [np.dtype(random.choice("Bb")) for _ in range(3)], random.choice(TARGETS)
    if random.random() < 0.3:  # Without VBMI, a table takes another way.
        target = replace(target, features=target.features.replace("+avx512vbmi", "-avx512vbmi"))
    layouts = [random_layout(random, shape)._replace(dtype=own) for own in dtypes[:2]]
    arrays = [numbers.integers(0, 256, shape).astype(own) for own in dtypes[:2]]
    output = Layout.dense(tuple(shape), dtypes[2], random_layout(random, shape).order)
    scale, scales, zero = np.array(0.03, FLOAT), numbers.uniform(0.01, 0.1, (shape[1], 1)).astype(FLOAT), np.array(40)

    def network(x, y, quantise, dequantise, function, add):
        squashed = quantise(function(dequantise(x, scale, zero)), scale / 3, zero, dtypes[2])
        if seed % 4 == 0:
            return squashed
        return quantise(add(dequantise(squashed, scale, zero), dequantise(y, scales, zero)), scale * 2, zero, dtypes[2])

    def run():
        inputs = [Node(Input(n, own), (), own.shape, dtype=own.dtype) for n, own in enumerate(layouts)]
        tanh = partial(arithmetic.apply, Activation("tanh"))
        result = network(*inputs, conversions.quantise, conversions.dequantise, tanh, arithmetic.add)
        lowered = lower([result], [output], 2, WeightStore(), target, allows_winograd=True)
        given = [guarded(*pair, writable=False)[0] for pair in zip(layouts, arrays, strict=True)]
        Program(layouts, [output, output], lowered.steps)(*given, y := guarded(output)[0], 0)
        return [y]

    expected = network(*arrays, quantised, dequantised, lambda x: np.tanh(x, dtype=float).astype(FLOAT), np.add)
    np.testing.assert_array_equal(on_every_side(random, run)[0], expected, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_nodes(seed):
    random = randomness.Random(seed)
    shape = [random.choice([1, 2, 3, 5, 8]) for _ in range(random.randint(2, 5))]
    shape[random.randrange(len(shape))] = random.choice([7, 16, 33, 70, 300 if len(shape) > 3 else 4500])
    shapes, build, reference = CASES[seed % len(CASES)](random, tuple(shape))
    arrays = [
        np.random.default_rng(seed).uniform(-3, 3, own).astype(FLOAT)[::-1] * (-1) ** n for n, own in enumerate(shapes)
    ]
    arrays = [array + np.float32(number / 3) for number, array in enumerate(arrays)]
    expected = reference(*[array.astype(np.float64) for array in arrays])
    layouts, target = [random_layout(random, own) for own in shapes], random.choice(TARGETS)
    output = Layout.dense(expected.shape, FLOAT, random_layout(random, expected.shape).order)

    def run():
        result = build(*[Node(Input(number, layout), (), layout.shape) for number, layout in enumerate(layouts)])
        lowered = lower([result], [output], len(layouts), WeightStore(), target, allows_winograd=True)
        inputs = [guarded(*pair, writable=False)[0] for pair in zip(layouts, arrays, strict=True)]
        Program(layouts, [output, output], lowered.steps)(*inputs, y := guarded(output)[0], 0)
        return [y]

    np.testing.assert_allclose(on_every_side(random, run)[0], expected, rtol=1e-5, atol=3e-6)
