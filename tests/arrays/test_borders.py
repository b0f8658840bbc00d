"""A border must give what np.pad gives first, in memory and in chunks, and in gradients and translations too."""

import itertools
import random

import dask.array as da
import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn import functional as F

import sash
from sash.chunked import borders
from sash.dialects import flax, plain
from sash.dialects import torch as torch_dialect
from sash.geometry.axes import Axis
from sash.geometry.borders import Border

BORDERS = ["reflect", "symmetric", "edge", "wrap", 3]
SCIPY = {"reflect": "mirror", "symmetric": "reflect", "edge": "nearest", "wrap": "wrap", 3: "constant"}


def padded(x, sides, border):
    sides = [*[(0, 0)] * (x.ndim - len(sides)), *sides]
    return np.pad(x, sides, border) if isinstance(border, str) else np.pad(x, sides, constant_values=border)


def drawn(seed, leading, dtype="float64"):
    """An array, a window, and other arguments with padding that may be wider than the array."""
    rng = random.Random(seed)
    sizes = [rng.randint(1, 12) for _ in range(rng.randint(1, 2))]
    sides = tuple((rng.choice([0, 1, 2, 15]), rng.choice([0, 1, 3, 26])) for _ in sizes)
    dilation = tuple(rng.choice([1, 1, 2]) for _ in sizes)
    room = [(size + sum(pair) - 1) // gap + 1 for size, pair, gap in zip(sizes, sides, dilation, strict=True)]
    window = tuple(rng.randint(1, min(most, rng.choice([3, 20]))) for most in room)
    x = (np.random.default_rng(seed).random((*leading, *sizes)) * 9).astype(dtype)
    return x, window, sides, {"stride": tuple(rng.randint(1, 3) for _ in sizes), "dilation": dilation}


def chunked(x, seed):
    return da.from_array(x, tuple(random.Random(seed + size).choice([2, 5, 20]) for size in x.shape))


@pytest.mark.parametrize("seed", range(40))
def test_pools(seed):
    border, name = BORDERS[seed % 5], ["max_pool", "avg_pool", "sum_pool", "min_pool"][seed % 4]
    x, window, sides, options = drawn(seed, (2,), "uint8" if seed % 3 == 0 else "float64")
    options |= {"ceil_mode": seed % 7 < 3, "axes": tuple(range(1, x.ndim))}
    op, plainly = (
        getattr(plain, name)(window, padding=sides, border=border, **options),
        getattr(plain, name)(window, **options),
    )
    expected = sash.reference.evaluate(plainly, padded(x, sides, border))
    for result in (op(x), sash.reference.evaluate(op, x), op(chunked(x, seed)).compute()):
        np.testing.assert_allclose(result, expected, strict=True)
    if x.dtype.kind == "f":
        grad = np.random.default_rng(seed).random(expected.shape)
        cells = padded(np.arange(1, x.size + 1).reshape(x.shape), sides, border if isinstance(border, str) else 0)
        folded = np.bincount(cells.ravel(), plainly.backward(grad, padded(x, sides, border))[0].ravel(), x.size + 1)
        np.testing.assert_allclose(op.backward(grad, x)[0].ravel(), folded[1:])


@pytest.mark.parametrize("seed", range(10))
def test_an_index_names_the_real_cell(seed):
    x, window, sides, options = drawn(seed, ())
    op = plain.max_pool(window, padding=sides, border=BORDERS[seed % 5], return_indices=True, **options)
    values, indices = op(x)
    np.testing.assert_array_equal(values, np.where(indices < 0, 3, x.ravel()[indices]))
    np.testing.assert_array_equal(op(chunked(x, seed))[1].compute(), indices)


@pytest.mark.parametrize("seed", range(20))
def test_convolutions(seed):
    border, rng = BORDERS[seed % 5], np.random.default_rng(seed)
    x, kernel, sides, options = drawn(seed, (2, 3))
    weight, bias = rng.random((4, 3, *kernel)), rng.random(4)
    op = plain.conv(padding=sides, border=border, **options)
    expected = sash.reference.evaluate(plain.conv(**options), padded(x, sides, border), weight, bias)
    for result in (op(x, weight, bias), op(chunked(x, seed), weight, bias).compute()):
        np.testing.assert_allclose(result, expected)
    grad = rng.random(expected.shape)
    of_x, of_weight, _ = op.backward(grad, x, weight, bias)
    step = rng.random(x.shape)
    np.testing.assert_allclose((of_x * step).sum(), ((op(x + step, weight, bias) - expected) * grad).sum(), atol=1e-9)
    np.testing.assert_allclose((of_weight * weight).sum(), (op(x, weight) * grad).sum())
    if isinstance(border, str):
        transposed = plain.conv_transpose(padding=sides, border=border, output_size=x.shape[2:], **options)
        for result in (transposed(grad, weight, bias[:3]), transposed(chunked(grad, seed), weight, bias[:3]).compute()):
            np.testing.assert_allclose(result, of_x + bias[:3].reshape(-1, *[1] * len(kernel)))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("window", [(3, 4), (2, 5), (24, 30)])
def test_filters_of_scipy(border, window):
    image = np.random.default_rng(0).random((9, 11, 3)) * 9
    options = {"stride": 1, "padding": "same_lower", "border": border, "axes": (0, 1)}
    theirs = {"size": window, "mode": SCIPY[border], "cval": 3, "axes": (0, 1)}
    np.testing.assert_array_equal(sash.max_pool(image, window, **options), ndimage.maximum_filter(image, **theirs))
    np.testing.assert_allclose(sash.avg_pool(image, window, **options), ndimage.uniform_filter(image, **theirs))


@pytest.mark.parametrize("border", ["edge", "reflect", "symmetric"])
def test_a_maximum_ignores_a_border_only_where_that_changes_nothing(border):
    for size, window, left, right in itertools.product((2, 7), (3, 4), range(5), range(5)):
        if size + left + right >= window:
            x = np.eye(size)  # Each row shows which windows hold one cell.
            expected = np.lib.stride_tricks.sliding_window_view(padded(x, [(left, right)], border), window, 1).max(2)
            result = sash.max_pool(x, window, stride=1, padding=((left, right),), border=border, axes=1)
            np.testing.assert_array_equal(result, expected)


def test_a_lazy_filter_keeps_its_chunks():
    x = da.zeros((40, 50), chunks=(10, 16))
    assert sash.max_pool(x, 4, stride=1, padding="same", border="wrap").chunks == x.chunks
    assert sash.correlate(x, np.ones((3, 5)), padding="same", border=1).chunks == x.chunks


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("make", [plain.conv, lambda **options: plain.avg_pool((3, 2), **options)])
def test_translations(make, border):
    op, rng = make(stride=2, padding="same", border=border), np.random.default_rng(0)
    arrays = [rng.random((1, 2, 7, 7), np.float32), *[rng.random((3, 2, 3, 2), np.float32)] * (make is plain.conv)]
    exec(sash.translate(op, *(own.shape for own in arrays), to="torch").module, names := {"F": F})
    module = names["Translated"]()
    for parameter, array in zip(module.parameters(), arrays[1:], strict=True):
        parameter.data = torch.from_numpy(array)
    np.testing.assert_allclose(module(torch.from_numpy(arrays[0])).detach(), op(*arrays), rtol=1e-5)


def test_comparisons_and_explanations_see_the_border():
    shape, zeros = (1, 2, 8, 8), torch_dialect.avg_pool2d(3, 1, 1)
    ops = [plain.avg_pool(3, stride=1, padding=1, border=border) for border in (0, "edge", "symmetric", "reflect")]
    assert [sash.compare(op, zeros, shape).agree for op in ops] == [True, False, False, False]
    assert [sash.compare(ops[1], op, shape).agree for op in ops] == [False, True, True, False]
    assert "holds reflected cells" in ops[3].explain(shape).computes


@pytest.mark.parametrize(
    ("border", "message"),
    [
        ("mirror", "'mirror' is 'reflect' here"),
        ("nearest", "'nearest' is 'edge'"),
        ("reflekt", "'reflect', 'symmetric', 'edge', 'wrap' or a number"),
        (-1, "uint8, which cannot hold"),
        (0.5, "uint8, which cannot hold"),
        (np.nan, "uint8, which cannot hold"),
    ],
)
def test_refusals(border, message):
    x = np.zeros(5, np.uint8)
    with pytest.raises(sash.SashError, match=message):
        sash.max_pool(x, 3, padding=1, border=border)
    with pytest.raises(sash.SashError, match=message):
        sash.correlate(x, [1, 2], padding=1, border=border)


def test_a_sum_counts_the_border_when_it_could_overflow():
    with pytest.raises(sash.SashError, match="could overflow"):
        sash.sum_pool(np.zeros(2, np.uint8), 300, padding=150, border="edge", dtype="uint16")


def test_the_divisor_of_an_average_counts_the_border():
    explanation = plain.avg_pool(3, stride=1, padding="same", border="edge").explain((8,))
    assert explanation.divisor_rule == "counts the cells and their border"
    assert explanation.divisors.first == 3


@pytest.mark.parametrize("stride", [1, (1, 1)])
def test_a_filter_is_translated_for_any_size(stride):
    op = plain.max_pool(3, stride=stride, padding="same", border="edge")
    assert sash.translate(op, (1, 2, None, None), to="torch").holds_for((1, 2, 17, 30))


def test_a_chunk_of_indices_needs_no_table_of_a_whole_axis():
    size = 2**40
    axis = Axis(size, 3, left=2, right=2, border=Border("wrap"))
    got = borders._real_indices(np.array([-1, 0, 1, 2, size + 1, size + 2, size + 3]), (axis,))
    assert got.tolist() == [-1, size - 2, size - 1, 0, size - 1, 0, 1]


@pytest.mark.parametrize("border", ["reflect", "wrap"])
def test_an_axis_with_more_chunks_than_cells(border):
    x, weight = np.arange(3.0).reshape(1, 1, 3), np.array([[[1.0, 10, 100]]])
    lazy = da.from_array(x, chunks=(1, 1, (0, 1, 0, 0, 2, 0)))
    mode = {"reflect": "REFLECT", "wrap": "CIRCULAR"}[border]
    expected = sash.conv(x, weight, padding=1, border=border)
    np.testing.assert_array_equal(sash.conv(lazy, weight, padding=1, border=border).compute(), expected)
    got = flax.Conv(1, (3,), padding=mode, use_bias=False)(lazy.transpose(0, 2, 1), weight.T)
    np.testing.assert_array_equal(got.compute().transpose(0, 2, 1), expected)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("depth", [(), (3,)])
def test_borders_of_several_vectors(border, depth):
    for size, left, right in [(90, 50, 37), (33, 32, 33), (32, 32, 31), (20, 70, 64), (1, 40, 40)]:
        x = np.random.default_rng(size).integers(0, 256, (3, size, *depth), np.uint8)
        widths = [(0, 0), (left, right), *[(0, 0)] * len(depth)]
        wide = np.pad(x, widths, border) if border != 3 else np.pad(x, widths, constant_values=3)
        result = sash.sum_pool(x, 24, stride=1, padding=((left, right),), border=border, axes=1)
        np.testing.assert_array_equal(result, np.lib.stride_tricks.sliding_window_view(wide, 24, 1).sum(-1))


@pytest.mark.parametrize(("pool", "reduce"), [(sash.max_pool, np.max), (sash.min_pool, np.min)])
@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 0), ("uint8", 255), ("int8", 0), ("f4", -np.inf), ("f4", np.inf)]
)
def test_a_constant_that_may_never_win(pool, reduce, dtype, value):
    x = np.random.default_rng(0).integers(-9, 9, (5, 6)).astype(dtype)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 3, constant_values=value), (2, 2))
    np.testing.assert_array_equal(pool(x, 2, stride=1, padding=3, border=value), reduce(windows, (2, 3)))


@pytest.mark.parametrize("first", [0.0, -0.0])
def test_the_sign_of_a_zero_border_does_not_depend_on_earlier_calls(first):
    x = -np.ones((20, 41 + int(np.signbit(first))), np.float32)
    for border in first, -first:
        y = sash.max_pool(x, 3 + 2 * int(np.signbit(first)), stride=1, padding=2, border=border)
        assert not np.signbit([y[10, 0], y[0, 10]]).any()


@pytest.mark.parametrize(("dtype", "value"), [("float16", 1 + 2**-11 + 2**-30), ("float16", 0.1), ("float32", 0.1)])
def test_a_constant_is_rounded_once_to_the_type_of_the_array(dtype, value):
    x, kernel = np.zeros((1, 1, 3, 40), dtype), np.full((1, 1, 3, 3), 1000, dtype)
    for call in (
        lambda x, **options: sash.max_pool(x, (3, 3), stride=1, **options),
        lambda x, **options: sash.max_pool(x, (3, 3), stride=1, return_indices=True, **options)[0],
        lambda x, **options: sash.correlate(x, np.pad([[1.0]], (0, 2)), **options),
        lambda x, **options: sash.conv(x, kernel, **options),
    ):
        np.testing.assert_array_equal(call(x, padding=1, border=value), call(padded(x, [(1, 1)] * 2, value)))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_constant_that_float64_would_round(dtype):
    x, most = np.arange(120, dtype=dtype).reshape(3, 40), np.iinfo(dtype).max
    for value, array in itertools.product([most, most - 2], [x, da.from_array(x, 20)]):
        wide = np.full((5, 42), value, dtype)
        wide[1:-1, 1:-1] = x
        for pool in sash.min_pool, sash.max_pool:
            np.testing.assert_array_equal(pool(array, 3, stride=1, padding=1, border=value), pool(wide, 3, stride=1))
        corner = np.pad([[1]], (0, 2))
        np.testing.assert_array_equal(
            sash.correlate(array, corner, padding=1, border=value, dtype=dtype), wide[:3, :40]
        )
    with pytest.raises(sash.SashError, match="cannot hold"):
        sash.min_pool(x.astype("int32"), 3, padding=1, border=most)
