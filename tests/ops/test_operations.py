"""What every operation promises about arrays, memory and pickling."""

import copy
import pickle
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import sash
from sash.dialects import onnx, plain, torch
from sash.runtime.layout import ArrayForm

POOL = torch.max_pool2d(3, stride=2, ceil_mode=True)
X = np.random.default_rng(0).standard_normal((2, 32, 11, 13), np.float32)


def channels_last(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def blocked(x, block):
    """nChw8c and the like, seen as (batch, blocks, channels of a block, height, width)."""
    return np.moveaxis(np.moveaxis(x.reshape(2, -1, block, 11, 13), 2, -1).copy(), -1, 2)


@pytest.mark.parametrize("x", [X, channels_last(X), blocked(X, 8), blocked(X, 16), np.asfortranarray(X)])
def test_dense_memory_is_used_in_place_and_the_result_takes_its_order(x, monkeypatch):
    adopted, adopt = [], ArrayForm.adopt
    monkeypatch.setattr(ArrayForm, "adopt", lambda dense, array: adopted.append(adopt(dense, array)) or adopted[-1])
    y = sash.max_pool(x, 3, stride=2, ceil_mode=True)
    assert [array is x for array in adopted] == [True]
    assert np.argsort(y.strides).tolist() == np.argsort(x.strides).tolist()
    np.testing.assert_array_equal(y.reshape(2, 32, 5, 6), sash.reference.evaluate(POOL, X))


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, np.empty(x.nbytes + 1, np.uint8), 1)
    moved[...] = x
    return moved


@pytest.mark.parametrize(
    "x",
    [
        X[:, ::2, ::-1],
        X[..., 1:],
        X.astype(">f4"),
        unaligned(X),
        np.broadcast_to(X[:1, :1, :1], X.shape),
        np.asfortranarray(X),
        channels_last(X)[:, :, :1],
        X.tolist(),
        X[:0],
    ],
)
def test_any_other_array_gives_the_same_answer(x):
    op = torch.max_pool2d(3, stride=2, padding=1, return_indices=True)
    for got, expected in zip(op(x), sash.reference.evaluate(op, x), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("make", [np.ones_like, channels_last, unaligned, lambda y: y.astype(">f4")])
def test_out_and_accumulate(make):
    expected = POOL(X)
    out = make(np.ones_like(expected))
    assert POOL(X, out=out, accumulate=True) is out
    np.testing.assert_array_equal(out, expected + 1)
    POOL(X, out=out)
    np.testing.assert_array_equal(out, expected)


def test_out_may_be_the_input():
    op, x = torch.avg_pool2d(3, 1, 1), X.copy()
    np.testing.assert_array_equal(op(x, out=x), op(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"out": np.empty((2, 32, 5, 5), np.float32)},
            r"out is \(2, 32, 5, 5\) float32, but .* \(2, 32, 5, 6",
        ),
        ({"out": np.empty((2, 32, 5, 6))}, "float64, but the result"),
        ({"out": np.broadcast_to(np.float32(0), (2, 32, 5, 6))}, "read-only"),
        ({"out": []}, "not a list"),
        ({"accumulate": True}, "adds into out, which is missing"),
    ],
)
def test_a_bad_out_is_refused(options, message):
    with pytest.raises(sash.SashError, match=message):
        POOL(X, **options)


@pytest.mark.parametrize("x", [X.astype(np.complex64), X.astype(object), np.ma.masked_less(X, 0), [[1], [1, 2]]])
def test_arrays_that_cannot_be_pooled_are_refused(x):
    with pytest.raises(sash.SashError, match=r"^torch\.max_pool2d\(kernel_size=3, stride=2, ceil_mode=True\): "):
        POOL(x)


def test_an_operation_is_a_value():
    twin = torch.max_pool2d(kernel_size=np.int64(3), stride=2, padding=0, ceil_mode=True)
    assert len({POOL, twin, pickle.loads(pickle.dumps(POOL)), copy.deepcopy(POOL), torch.max_pool2d(3)}) == 2
    with pytest.raises(AttributeError):
        POOL.numbering = None


def test_a_pickle_names_only_the_public_function():
    stored = (
        b"cfunctools\npartial\n(csash.dialects.onnx\nMaxPool\ntR(csash.dialects.onnx\nMaxPool\n(t(dVkernel_shape\n"
        b"(I2\ntsNtb(tR."
    )
    op = onnx.MaxPool(kernel_shape=[2])
    assert pickle.loads(stored) == op
    assert {line for line in pickle.dumps(op, 0).split() if b"sash" in line} == {b"(csash.dialects.onnx"}


def test_long_sums_stay_accurate():
    x = np.full((4096, 4096), 0.1, np.float32)
    assert sash.adaptive_avg_pool(x, 1).item() == pytest.approx(0.1, rel=1e-6)
    for planes in x.reshape(256, 256, 256), x.reshape(-1)[: 4093 * 4099].reshape(1, 4093, 4099):
        np.testing.assert_allclose(sash.adaptive_avg_pool(planes, (1, 1)), 0.1, rtol=1e-6)
    np.testing.assert_allclose(sash.avg_pool(x, (4096, 2)), 0.1, rtol=1e-6)
    np.testing.assert_allclose(sash.avg_pool(x, (2, 4000)), 0.1, rtol=1e-5)


def test_a_huge_value_spoils_only_its_own_windows():
    x = np.ones((300, 300), np.float32)
    x[100, 100] = 1e30
    y = sash.avg_pool(x, 31, stride=1)
    assert (y > 1).sum() == 31 * 31
    assert (y == 1).sum() == y.size - 31 * 31


def test_a_nan_anywhere_is_found():
    """The quick kernel checks each cell once, through the first window that holds it."""
    for op in torch.max_pool2d(3, 1, 1), torch.max_pool2d(3, 2), torch.max_pool2d(3, 2, 1, dilation=3):
        for arrange in np.copy, channels_last:
            for row, column in np.ndindex(11, 13):
                x = arrange(X)
                x[1, 5, row, column] = np.nan
                assert np.isnan(op(x)).sum() == np.isnan(sash.reference.evaluate(op, x[1:, 5:6])).sum()


def test_outputs_that_cannot_hold_the_answer_are_refused():
    with pytest.raises(sash.SashError, match="cannot add bools"):
        sash.max_pool(np.ones(8, bool), 2, out=np.ones(4, bool), accumulate=True)
    with pytest.raises(sash.SashError, match="share memory"):
        sash.max_pool(np.arange(8), 2, return_indices=True, out=(np.empty(4, np.int64),) * 2)
    with pytest.raises(sash.SashError, match="float8_e5m2 are not supported"):
        sash.max_pool(np.ones(8, ml_dtypes.float8_e5m2), 2)


def test_a_steep_norm_stays_in_range():
    assert sash.lp_pool(np.float32([100, 200, 255, 3]), 4, p=20).item() == pytest.approx(255.0986)
    y, pullback = plain.lp_pool(2, p=10).vjp(np.float32([1e-5, 2e-5]))
    assert pullback(np.ones_like(y))[0].tolist() == pytest.approx([0.00195141, 0.999122], rel=1e-5)


def test_unpooling_passes_over_windows_with_no_winner():
    values, indices = sash.max_pool([1, 2, np.nan, np.nan], 2, skip_nan=True, return_indices=True)
    y, pullback = plain.max_unpool(2).vjp(values, indices)
    assert y.tolist() == [0, 2, 0, 0]
    assert pullback(np.ones(4))[0].tolist() == [1, 0]


@pytest.mark.parametrize("stride", [1, 4, 5, 37, 3000])
def test_wide_windows_on_a_signal(stride):
    x = np.random.default_rng(0).integers(-99, 99, 20_000).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, 3000)[::stride]
    np.testing.assert_array_equal(sash.sum_pool(x, 3000, stride=stride), windows.sum(1))
    indices = sash.max_pool(x, 3000, stride=stride, return_indices=True)[1]
    np.testing.assert_array_equal(indices, windows.argmax(1) + stride * np.arange(len(windows)))


@pytest.mark.parametrize("offset", [0, 1])
def test_a_large_output_streams_past_the_cache_only_if_it_is_aligned(offset):
    x = np.random.default_rng(0).standard_normal((300, 300, 48), np.float32)
    out = sash.max_pool(np.empty(150 * 150 * 48 + 1, np.float32), 1)[offset:][: x.size // 4].reshape(150, 150, 48)
    sash.max_pool(x, 2, axes=(0, 1), out=out)
    np.testing.assert_array_equal(out, x.reshape(150, 2, 150, 2, 48).max((1, 3)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("pool", "best"), [(sash.max_pool, np.maximum), (sash.min_pool, np.minimum)])
def test_extrema_of_every_16_bit_float(dtype, pool, best):
    cells = np.arange(2**16, dtype=np.uint16)
    edges = np.array([-np.inf, np.inf, 0], dtype).view(np.uint16)
    for others in np.random.default_rng(0).permutation(cells), np.roll(cells, 1), *edges:
        x = np.stack([cells, np.broadcast_to(others, cells.shape)]).view(dtype)
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(pool(x, 2, axes=0)[0].astype(np.float32), best(*x.astype(np.float32)))


@pytest.mark.parametrize("window", [(1, 2), (2, 2), (3, 3), (2, 3), (4, 4), (5, 2), (9, 9)])
def test_averages_of_bytes_round_to_the_nearest_even(window):
    cells = window[0] * window[1]
    sums = np.arange(255 * cells + 1)[:, np.newaxis]
    blocks = ((sums + np.arange(cells)) // cells).astype(np.uint8).reshape(-1, *window)
    got = sash.avg_pool(np.hstack(list(blocks)), window, dtype="uint8")
    np.testing.assert_array_equal(got.ravel(), np.rint(sums.ravel() / cells))


def test_a_changed_copy_of_an_operation_is_another_operation():
    x, op = np.arange(8.0), plain.max_pool(2)
    smallest = replace(op, reduction=replace(op.reduction, largest=False))
    assert [op(x).tolist(), smallest(x).tolist(), op(x).tolist()] == [[1, 3, 5, 7], [0, 2, 4, 6], [1, 3, 5, 7]]
    assert smallest.backward(np.ones(4), x)[0].tolist() == [1, 0] * 4
    assert smallest == smallest != op and smallest != replace(op)
    assert copy.copy(smallest) == copy.deepcopy(smallest) == smallest
    with pytest.raises(sash.SashError, match="changed copy"):
        pickle.dumps(smallest)

    conv, arrays = plain.conv(), (x.reshape(1, 1, 8), np.ones((1, 1, 2)))
    strided = replace(conv, place=plain.conv(stride=2).place)
    assert (conv(*arrays).size, strided(*arrays).size) == (7, 4)
