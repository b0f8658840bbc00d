"""Seeded random calls, valid and not, through PyTorch and through the dialect."""

import inspect
import math
import random

import numpy as np
import pytest

import sash
from sash.dialects import torch as dialect

torch = pytest.importorskip("torch")

FAMILIES = ["max_pool", "avg_pool", "lp_pool", "adaptive_avg_pool", "adaptive_max_pool"]
CALLS = 150  # the reference answers all of them
COMPILED = 5  # generated code answers the first few too: compiling is what takes the time


def draw_arguments(chance, function, rank):
    def spelled(low, high):
        length = chance.choice([None, None, None, rank, rank, rank, rank, 1, rank + 1])
        return chance.randint(low, high) if length is None else [chance.randint(low, high) for _ in range(length)]

    options = {
        "kernel_size": spelled(1, 4),
        "stride": spelled(1, 3),
        "padding": spelled(0, 1),
        "dilation": spelled(1, 2),
        "output_size": spelled(0, 9),
        "norm_type": chance.choice([1, 2, 3, 2.5, math.inf, -math.inf]),
        "divisor_override": chance.randint(-3, 4),
    }
    return {
        name: options.get(name, chance.random() < 0.5)  # the rest are flags
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty or chance.random() < 0.6
    }


def draw_input(chance, family, rank):
    shape = [2, 3][chance.randint(0, 1) :] + [chance.randint(2, 8) for _ in range(rank)]
    values = [-3, -2, -1, 0, 1, 2, 3] * 4 + ([math.nan, -math.inf] if "max" in family else [])
    dtype = chance.choice(["float32", "float64", "int64"] if family == "avg_pool" else ["float32", "float64"])
    return np.array(chance.choices(values, k=math.prod(shape)), dtype).reshape(shape)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_same(result, expected, context):
    for ours, theirs in zip(as_tuple(result), as_tuple(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.numpy().dtype), context
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=1e-5, err_msg=context)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_values_indices_and_refusals(family, rank):
    name = f"{family}{rank}d"
    chance, function, accepted = random.Random(name), getattr(dialect, name), 0
    for _ in range(CALLS):
        arguments, x = draw_arguments(chance, function, rank), draw_input(chance, family, rank)
        try:
            expected = getattr(torch.nn.functional, name)(torch.from_numpy(x), **arguments)
        except (RuntimeError, TypeError, ValueError):
            with pytest.raises(sash.SashError):
                function(**arguments).resolve(x)
            continue
        op, accepted = function(**arguments), accepted + 1
        assert_same(sash.reference.evaluate(op, x), expected, f"{op} on {x.shape}")
        if accepted <= COMPILED:
            assert_same(op(x), expected, f"{op} on {x.shape}")
    assert CALLS // 5 < accepted < CALLS


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unpooling_undoes_pooling(rank):
    x = torch.from_numpy(np.random.default_rng(rank).standard_normal((2, 3, 8, 7, 6)[: rank + 2]))
    values, indices = getattr(torch.nn.functional, f"max_pool{rank}d")(x, 3, 2, 1, return_indices=True)
    arguments = (3, 2, 1, list(x.shape[2:]))
    expected = getattr(torch.nn.functional, f"max_unpool{rank}d")(values, indices, *arguments)
    assert_same(getattr(dialect, f"max_unpool{rank}d")(*arguments)(values.numpy(), indices.numpy()), expected, "unpool")
