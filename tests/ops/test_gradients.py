"""`op.backward` and `op.vjp`, as users call them."""

import gc
import weakref
from random import Random

import numpy as np
import pytest

import sash
from sash.dialects import mxnet, paddle, plain, torch


def random_call(random, name, **options):
    """An operation of the plain dialect over random axes, and a float64 input in a random order of memory."""
    while True:
        shape = [random.choice([1, 2, 3, 5, 9, 21]) for _ in range(random.randint(1, 4))]
        axes = random.sample(range(len(shape)), random.randint(1, min(3, len(shape))))
        if name.startswith("adaptive"):
            op = getattr(plain, name)([random.randint(1, 7) for _ in axes], axes=axes, **options)
        else:
            window = [random.randint(1, 5) for _ in axes]
            op = getattr(plain, name)(
                window,
                axes=axes,
                stride=[random.randint(1, 3) for _ in axes],
                dilation=[random.choice([1, 1, 2]) for _ in axes],
                padding=[(random.randrange(size), random.randrange(size)) for size in window],
                ceil_mode=random.random() < 0.5,
                **options,
            )
        try:
            op.output_shape(shape)
        except sash.SashError:
            continue
        order = random.sample(range(len(shape)), len(shape))
        numbers = np.random.default_rng(random.getrandbits(32))
        x = numbers.standard_normal([shape[axis] for axis in order]).transpose(np.argsort(order))
        return op, x, numbers


def inner(a, b):
    """Windows with no cell give NaN or an infinity whatever the input, so they take no part."""
    return np.nansum(np.where(np.isfinite(a), a, 0) * b)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("name", ["sum_pool", "avg_pool", "adaptive_avg_pool"])
def test_linear_operations_satisfy_the_adjoint_identity(name, seed):
    op, x, numbers = random_call(Random(f"{name} {seed}"), name)
    y = op(x)
    grad = numbers.standard_normal(y.shape)
    (gradient,) = op.backward(grad, x)
    assert np.sum(gradient * x) == pytest.approx(inner(y, grad), rel=1e-11, abs=1e-11)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max_pool", {}),
        ("min_pool", {}),
        ("adaptive_max_pool", {}),
        ("max_pool", {"skip_nan": True}),
        ("avg_pool", {"skip_nan": True}),
        ("avg_pool", {"skip_nan": True, "count_include_pad": True}),
        ("sum_pool", {"skip_nan": True}),
        *[("lp_pool", {"p": p}) for p in (1, 2, 2.5, 3, np.inf)],
        ("lp_pool", {"p": 2, "skip_nan": True}),
    ],
    ids=str,
)
def test_other_operations_match_finite_differences(name, options, seed):
    op, x, numbers = random_call(Random(f"{name} {options} {seed}"), name, **options)
    if options.get("skip_nan"):
        x[numbers.random(x.shape) < 0.3] = np.nan
    y, pullback = op.vjp(x)
    grad, direction, step = numbers.standard_normal(y.shape), numbers.standard_normal(x.shape), 1e-7
    above, below = (inner(op(x + sign * step * direction), grad) for sign in (1, -1))
    assert np.sum(pullback(grad)[0] * direction) == pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("channels_last", [False, True])
def test_unpooling_satisfies_the_adjoint_identity(channels_last):
    numbers = np.random.default_rng(0)
    x = numbers.standard_normal((2, 9, 8, 40)).transpose(0, 3, 1, 2)
    values, indices = torch.max_pool2d(2, return_indices=True)(x if channels_last else x.copy())
    y, pullback = torch.max_unpool2d(2, output_size=(9, 8)).vjp(values, indices)
    grad = numbers.standard_normal(y.shape)
    gradient, none = pullback(grad)
    assert none is None
    assert np.sum(gradient * values) == pytest.approx(np.sum(y * grad))
    total = np.ones_like(values)
    pullback(grad, out=(total, None), accumulate=True)
    np.testing.assert_array_equal(total, gradient + 1)


@pytest.mark.parametrize(
    ("op", "cells", "expected"),
    [
        (torch.max_pool1d(3), [2, 2, 2], [1, 0, 0]),
        (torch.max_pool1d(3), [np.nan, 9, np.nan], [0, 0, 1]),
        (torch.max_pool1d(3), [-np.inf] * 3, [1, 0, 0]),
        (paddle.max_pool1d(3), [-np.inf] * 3, [0, 0, 0]),
        (mxnet.Pooling(kernel=3), [np.nan, 1, 1], [0, 1, 0]),
        (mxnet.Pooling(kernel=3), [np.nan] * 3, [0, 0, 0]),
    ],
    ids=str,
)
def test_ties_nan_and_windows_with_no_winner(op, cells, expected):
    (gradient,) = op.backward(np.ones((1, 1, 1), np.float32), np.float32([[cells]]))
    assert gradient.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("op", "bytes_a_window"),
    [
        (torch.max_pool2d(3, 2, 1), 1),
        (torch.max_pool2d(16, padding=8), 1),
        (torch.max_pool2d(17), 2),
        (paddle.max_pool2d(16), 2),  # 256 taps, and "none"
        (torch.adaptive_max_pool2d(7), 1),
        (torch.avg_pool2d(3), 0),
        (torch.adaptive_avg_pool2d(7), 0),
    ],
    ids=str,
)
def test_the_workspace_is_compact_and_lets_go_of_the_input(op, bytes_a_window):
    x = np.arange(2 * 40 * 40, dtype=np.float32).reshape(1, 2, 40, 40).copy()
    (y, pullback), watched = op.vjp(x), weakref.ref(x)
    del x
    gc.collect()
    assert watched() is None
    assert sum(array.nbytes for array in pullback._saved) == bytes_a_window * y.size
    assert pullback(np.ones_like(y))[0].sum() == pytest.approx(y.size)


def test_a_norm_does_not_mind_its_result_being_changed():
    y, pullback = plain.lp_pool(2).vjp(np.float32([3, 4]))
    y[...] = 0
    assert pullback(np.float32([1]))[0].tolist() == pytest.approx([0.6, 0.8])


OPERATIONS = [
    torch.max_pool2d(3, 2, 1),
    torch.max_pool2d(9, 1, 4),
    torch.avg_pool2d(3, 1, 1, count_include_pad=False),
    torch.avg_pool2d(9, 1, 4, count_include_pad=False),
    torch.adaptive_avg_pool2d(6),
    torch.lp_pool2d(2, 3, 2),
]


@pytest.mark.parametrize("op", OPERATIONS, ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
def test_the_bits_do_not_depend_on_the_threads(op, channels_last, threads):
    x = np.random.default_rng(0).standard_normal((2, 65, 67, 40), np.float32).transpose(0, 3, 1, 2)
    x = x if channels_last else x.copy()
    results = set()
    for count in (1, 2, 3, 7):
        threads(count)
        y, pullback = op.vjp(x)
        results.add((y.tobytes(), pullback(y)[0].tobytes()))
    assert len(results) == 1


@pytest.mark.parametrize("op", OPERATIONS, ids=str)
def test_gradients_go_into_the_callers_arrays(op):
    x = np.random.default_rng(1).standard_normal((2, 3, 20, 21), np.float32)
    grad = op(x)
    (expected,) = op.backward(grad, x)
    for out in np.ones_like(x), np.ones_like(x, order="F"):
        assert op.backward(grad, x, out=(out,), accumulate=True)[0] is out
        np.testing.assert_array_equal(out, expected + 1)
        op.backward(grad, x, out=(out,))
        np.testing.assert_array_equal(out, expected)


def test_refusals_name_both_shapes():
    op, x = torch.max_pool2d(2), np.zeros((1, 1, 4, 4), np.float32)
    with pytest.raises(sash.SashError, match=r"grad is \(1, 1, 4, 4\) float32, but the result is \(1, 1, 2, 2\)"):
        op.backward(x, x)
    with pytest.raises(sash.SashError, match=r"\(1, 1, 2, 2\) float64, but the result is \(1, 1, 2, 2\) float32"):
        op.vjp(x)[1](np.zeros((1, 1, 2, 2)))
    with pytest.raises(sash.SashError, match="int32, which has no gradient"):
        op.vjp(x.astype(np.int32))


def test_empty_arrays():
    x = np.ones((1, 2, 4, 4), np.float32)
    assert torch.max_pool2d(2).backward(x[:0, :, :2, :2], x[:0])[0].shape == (0, 2, 4, 4)
    assert not torch.adaptive_avg_pool2d((0, 2)).backward(x[:, :, :0, :2], x)[0].any()
