"""`sash.correlate`, against SciPy and against the reference."""

import functools
import random

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import sash
from sash.correlation.weights import prepared
from sash.dialects import plain

from .test_borders import BORDERS, SCIPY


def drawn(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    shape = [rng.choice([1, 3, 7, 20]) for _ in range(rng.randint(1, 4))]
    shape[rng.randrange(len(shape))] = rng.choice([2, 45, 700])
    axes = tuple(rng.sample(range(len(shape)), rng.randint(1, min(len(shape), 3))))
    x = values.uniform(0, 100, shape).astype(rng.choice(["float32", "float64", "uint8", "int32", "int64"]))
    x = np.asfortranarray(x) if rng.random() < 0.2 else x
    sizes = [rng.choice([1, 2, 3, 4, 9]) for _ in axes]
    kernel = values.integers(-3, 4, sizes)
    if rng.random() < 0.5:
        kernel = functools.reduce(np.multiply.outer, [values.integers(-3, 4, size) for size in sizes])
    return rng, x, kernel / 7 if rng.random() < 0.5 else kernel, axes


def assert_close(result, expected, kernel):
    assert result.shape == expected.shape
    unit = np.finfo(result.dtype).eps if result.dtype.kind == "f" else 0
    np.testing.assert_allclose(result, expected, rtol=0, atol=400 * unit * np.abs(kernel).sum())


@pytest.mark.parametrize("seed", range(30))
def test_against_scipy(seed):
    _, x, kernel, axes = drawn(seed)
    border = BORDERS[seed % 5]
    result = sash.correlate(x, kernel, axes=axes, padding="same_lower", border=border)
    whole = np.expand_dims(kernel.transpose(np.argsort(axes)), [axis for axis in range(x.ndim) if axis not in axes])
    if all(size < 2 * x.shape[axis] for size, axis in zip(kernel.shape, axes, strict=True)):
        expected = ndimage.correlate(x.astype(float), whole, mode=SCIPY[border], cval=3)
    else:  # SciPy mirrors so wide a border wrongly.
        widths = [(size // 2, (size - 1) // 2) for size in whole.shape]
        wide = np.pad(x, widths, border) if border != 3 else np.pad(x, widths, constant_values=3)
        cells = tuple(slice(left, left + size) for (left, _), size in zip(widths, x.shape, strict=True))
        expected = ndimage.correlate(wide.astype(float), whole)[cells]
    assert_close(result, expected, kernel)


@pytest.mark.parametrize("seed", range(100, 160))
def test_strides_dilations_and_chunks(seed):
    rng, x, kernel, axes = drawn(seed)
    stride, dilation = ([rng.choice([1, 1, 2, 3, 6, 50]) for _ in axes] for _ in range(2))
    wide = [(rng.randint(0, 4), gap * (size - 1)) for gap, size in zip(dilation, kernel.shape, strict=True)]
    padding = "same" if seed % 2 or len(axes) > 2 else wide
    dilation = [min(gap, 3) for gap in dilation] if len(axes) > 2 else dilation
    op = plain.correlate(
        axes=axes, stride=stride, dilation=dilation, padding=padding, border=[*BORDERS, None][seed % 6]
    )
    expected = sash.reference.evaluate(op, x, kernel)
    lazy = op(da.from_array(x, [-(-size // 2) for size in x.shape]), kernel)
    for result in (op(x, kernel), *[lazy.compute()] * (seed % 3 == 0)):
        assert result.dtype == expected.dtype == lazy.dtype
        assert_close(result, expected, kernel)


@pytest.mark.parametrize("kernel", [np.arange(20.0).reshape(4, 5) % 7, np.outer([1, 2, 1, 3], [1, 4, 6, 4, 1])])
@pytest.mark.parametrize("shape", [(300, 2500), (200, 700, 3)])
def test_an_image_of_many_tiles(shape, kernel):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    result = sash.correlate(image, kernel, axes=(0, 1), padding="same_lower", border="symmetric")
    np.testing.assert_array_equal(result, ndimage.correlate(image.astype(float), kernel, axes=(0, 1)))


@pytest.mark.parametrize(
    ("source", "kernel", "dtype", "result"),
    [
        ("uint8", "int8", None, "int64"),
        ("bool", "bool", None, "int64"),
        ("uint8", "float32", None, "float32"),
        ("uint8", "float64", None, "float64"),
        ("float32", "float64", None, "float32"),
        ("float16", "int64", None, "float16"),
        (">f4", ">f8", None, "float32"),
        ("uint8", "int64", "uint8", "uint8"),
        ("int64", "int64", "int8", "int8"),
    ],
)
def test_types(source, kernel, dtype, result):
    x, weights = np.array([100, 120, 0, 1], source), np.array([2, 1], kernel)
    exact = np.correlate(x.astype(float), weights.astype(float))
    expected = exact.clip(max=np.iinfo(dtype).max) if dtype else exact
    np.testing.assert_array_equal(sash.correlate(x, weights, dtype=dtype), expected.astype(result), strict=True)


@pytest.mark.parametrize(("source", "weight"), [("uint8", 2**17 + 1), ("int32", 2**25 + 1), ("uint16", 257)])
def test_integers_are_exact(source, weight):
    top = int(np.iinfo(source).max)
    assert sash.correlate(np.full(3, top, source), [weight, weight, 1]).tolist() == [top * (2 * weight + 1)]


def test_a_constant_is_a_cell_of_the_input():
    x = np.full(4, 1000.2, np.float16)
    assert not sash.correlate(x, [-1, 1], padding=1, border=1000.2).any()
    with pytest.raises(sash.SashError, match="float16, which cannot hold"):
        sash.correlate(x, [-1, 1], padding=1, border=1e6)


def test_the_upper_half_of_uint64():
    assert sash.correlate(np.uint64([2**63 + 5, 1]), [1, 2], dtype="uint64").tolist() == [2**63 + 7]


def test_a_nan_stays_under_the_weights_that_are_not_zero():
    x, cross = np.ones((7, 7)), np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
    x[3, 3] = np.nan
    np.testing.assert_array_equal(sash.correlate(x, cross, padding=1), ndimage.correlate(x, cross, mode="constant"))


@pytest.mark.parametrize("sizes", [(3, 3), (4, 2), (9, 5), (2, 3, 3), (5, 1)])
@pytest.mark.parametrize("height", [4, 7, 150])
def test_rows_that_are_summed_together(sizes, height):
    rng = np.random.default_rng(height)
    x, kernel = rng.integers(0, 9, (3, height, 90)).astype(np.float32), rng.integers(1, 9, sizes)
    x[1, 2, 40] = np.nan
    expected = ndimage.correlate(x, kernel.reshape(-1, *sizes[-2:]), mode="nearest")
    np.testing.assert_array_equal(sash.correlate(x, kernel, padding="same_lower", border="edge"), expected)


def test_every_row_is_rounded_alike():
    kernel = np.random.default_rng(0).random((5, 5))
    assert np.unique(sash.correlate(np.full((50, 70), 0.1, np.float32), kernel)).size == 1


def test_only_an_outer_product_runs_one_axis_at_a_time():
    line, double = np.exp(-(np.linspace(-3, 3, 9) ** 2)), np.dtype(float)
    assert prepared(np.outer(line, line) / 3, double, double).values.size == 18
    assert prepared(np.outer([1, 2, 1], [-2, 0, 2]), np.dtype("uint8"), np.dtype("int64")).form == "separable"
    assert prepared(np.outer(line, line) + 1e-12 * np.eye(9), double, double).form == "dense"


def test_gradients_and_outputs():
    rng, op = np.random.default_rng(0), plain.correlate(axes=(2, 0), stride=2, padding="same", border="reflect")
    x, kernel = rng.random((6, 2, 7)), rng.random((3, 4))
    result, pullback = op.vjp(x, kernel)
    of_x, of_kernel = pullback(grad := rng.random(result.shape))
    step, change = rng.random(x.shape), rng.random(kernel.shape)
    np.testing.assert_allclose((of_x * step).sum(), (op(step, kernel) * grad).sum())
    np.testing.assert_allclose((of_kernel * change).sum(), (op(x, change) * grad).sum())
    out = np.ones(result.shape)
    assert op(x, kernel, out=out, accumulate=True) is out and np.allclose(out, result + 1)
    assert op(x, kernel, out=out) is out and np.array_equal(out, result)
    assert op.explain(x.shape, kernel.shape).output_shape == result.shape


@pytest.mark.parametrize(
    ("shape", "kernel", "options", "message"),
    [
        ((8, 8), [1, 2], {"axes": (0, 1)}, "np.outer"),
        ((8,), [[1, 2]], {}, "the kernel has 2 axes, not 1"),
        ((8, 8, 3), np.ones((3, 3)), {}, "colour image"),
        ((8,), [], {}, "at least one weight"),
        ((8,), np.ones(9), {}, "spans 9 cells"),
        ((8,), [1j], {}, "complex128 are not supported"),
        ((8,), [2**40], {}, "overflow int64"),
    ],
)
def test_refusals(shape, kernel, options, message):
    with pytest.raises(sash.SashError, match=message):
        sash.correlate(np.zeros(shape, np.int32), kernel, **options)
