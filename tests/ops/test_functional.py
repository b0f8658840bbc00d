"""The plain functions."""

import doctest
import inspect
import warnings
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sash
from sash import SashError, functional
from sash.dialects import plain

SIGNAL = np.array([1.0, 5.0, 2.0, 4.0, 3.0])
HOLES = np.array([1.0, nan, 2.0, 4.0, nan, nan])


def test_docstring_examples():
    failed, attempted = zip(
        *map(doctest.testmod, (functional.pooling, functional.convolution, functional.correlation)), strict=True
    )
    assert (sum(failed), sum(attempted)) == (0, len(functional.__all__))


@pytest.mark.parametrize("name", functional.__all__)
def test_each_function_has_its_operation_s_arguments(name):
    def defaults(function):
        return {key: parameter.default for key, parameter in inspect.signature(function).parameters.items()}

    ours = defaults(getattr(sash, name)).items()
    not_passed_on = ("x", "indices", "weight", "kernel", "bias", "out", "accumulate")
    assert {key: value for key, value in ours if key not in not_passed_on} == defaults(getattr(plain, name))


@pytest.mark.parametrize(
    ("function", "x", "window", "options", "expected"),
    [
        (sash.max_pool, SIGNAL, 2, {}, [5, 4]),
        (sash.max_pool, SIGNAL, 2, {"dilation": 2, "stride": 1}, [2, 5, 3]),
        (sash.max_pool, SIGNAL, 2, {"padding": 1, "ceil_mode": True}, [1, 5, 4]),
        (sash.max_pool, -SIGNAL, 2, {"padding": ((1, 0),)}, [-1, -2, -3]),
        (sash.min_pool, SIGNAL, 2, {"stride": 1, "padding": "same"}, [1, 2, 2, 3, 3]),
        (sash.avg_pool, SIGNAL, 2, {"ceil_mode": True}, [3, 3, 3]),
        (sash.avg_pool, SIGNAL, 4, {"padding": 1, "ceil_mode": True, "count_include_pad": True}, [2, 7 / 3]),
        (sash.sum_pool, SIGNAL, 3, {"stride": 2, "padding": "valid"}, [8, 9]),
        (sash.lp_pool, -SIGNAL, 2, {"p": 1}, [6, 6]),
        (sash.lp_pool, -SIGNAL, 2, {"p": inf}, [5, 4]),
        (sash.lp_pool, np.int8([-128, 5]), 2, {"p": inf}, [128]),
        (sash.adaptive_avg_pool, SIGNAL, 1, {}, [3]),
        (sash.adaptive_max_pool, SIGNAL[:2], 3, {}, [1, 5, 5]),
        (sash.max_pool, HOLES, 2, {}, [nan, 4, nan]),
        (sash.max_pool, HOLES, 2, {"skip_nan": True}, [1, 4, nan]),
        (sash.avg_pool, HOLES, 2, {}, [nan, 3, nan]),
        (sash.avg_pool, HOLES, 2, {"skip_nan": True}, [1, 3, nan]),
        (sash.sum_pool, HOLES, 2, {"skip_nan": True}, [1, 6, 0]),
        (sash.adaptive_avg_pool, HOLES, 2, {"skip_nan": True}, [1.5, 4]),
    ],
)
def test_signals(function, x, window, options, expected):
    assert_allclose(function(x, window, **options), np.float64(expected), rtol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("window", "axes"), [((2, 3), (0, 1)), ((3, 2), (1, 0)), ((3, 2), (-2, -3)), ((2, 3, 1), None)]
)
def test_axes_in_any_order(window, axes):
    image = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    assert_array_equal(sash.max_pool(image, window, axes=axes), image.reshape(2, 2, 2, 3, 3).max((1, 3)), strict=True)


def test_a_number_means_the_last_two_axes():
    assert sash.max_pool(np.zeros((4, 6, 8)), 2).shape == (4, 3, 4)
    assert sash.adaptive_avg_pool(np.zeros((4, 6, 8)), (None, 2)).shape == (4, 6, 2)


def test_blocked_memory():
    x = np.random.default_rng(0).standard_normal((2, 16, 6, 6), np.float32)

    def blocked(array):
        return np.moveaxis(array.reshape(2, 2, 8, *array.shape[2:]), 2, -1).copy()

    assert_array_equal(sash.max_pool(blocked(x), 3, stride=2, axes=(2, 3)), blocked(sash.max_pool(x, 3, stride=2)))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "int8", "int32", "float16", "float32"])
def test_result_types_are_numpy_s(dtype):
    x = np.full((2, 2), np.iinfo(dtype).max if "int" in dtype else 1, dtype)
    for function, reduce in [(sash.sum_pool, np.sum), (sash.avg_pool, np.mean), (sash.max_pool, np.max)]:
        assert_array_equal(function(x, 2), reduce(x, keepdims=True), strict=True)


def test_chosen_types():
    x = np.uint8([1, 2, 2, 3, 255, 255])
    assert_array_equal(sash.avg_pool(x, 2, dtype=np.uint8), np.uint8([2, 2, 255]), strict=True)
    assert_array_equal(sash.avg_pool(x, 2, dtype="int8"), np.int8([2, 2, 127]), strict=True)
    assert_array_equal(sash.avg_pool(x, 2, dtype=np.float32), np.float32([1.5, 2.5, 255]), strict=True)
    assert_array_equal(sash.sum_pool(x, 2, dtype=np.uint16), np.uint16([3, 5, 510]), strict=True)
    assert_array_equal(sash.sum_pool(np.int32(x), 2, dtype=np.int32), np.int32([3, 5, 510]), strict=True)


def test_out_and_accumulate():
    out = np.full(2, 10.0)
    assert sash.sum_pool(SIGNAL, 2, out=out, accumulate=True) is out
    assert out.tolist() == [16, 16]
    assert sash.max_pool(SIGNAL, 2, out=out).tolist() == out.tolist() == [5, 4]


def test_unpooling():
    values, indices = sash.max_pool(SIGNAL, 2, return_indices=True)
    assert sash.max_unpool(values, indices, 2).tolist() == [0, 5, 0, 4]
    assert sash.max_unpool(values, indices, 2, size=5).tolist() == [0, 5, 0, 4, 0]
    assert sash.max_unpool(*sash.adaptive_max_pool(SIGNAL, 1, return_indices=True), size=5).tolist() == [0, 5, 0, 0, 0]
    with pytest.raises(SashError, match="Pass 3 to 5 in place of 9"):
        sash.max_unpool(values, indices, 2, size=9)


def test_unpooling_with_axes_out_of_order():
    x = np.arange(8).reshape(2, 4)
    values, indices = sash.max_pool(x, (3, 1), axes=(1, 0), padding="same", return_indices=True)
    restored = sash.max_unpool(values, indices, (3, 1), axes=(1, 0), padding="same", size=(4, 2))
    assert restored.tolist() == [[0, 1, 0, 3], [0, 5, 0, 7]]


@pytest.mark.parametrize(
    ("function", "x", "window", "options", "message"),
    [
        (sash.max_pool, np.zeros((8, 8, 3)), 2, {}, r"colour image.*axes=\(0, 1\).*axes=\(1, 2\)"),
        (sash.adaptive_avg_pool, np.zeros((8, 8, 4)), (2, 2), {}, "colour image"),
        (sash.max_pool, SIGNAL, 6, {}, "spans 6 cells, but axis 0 of the input has 5"),
        (sash.max_pool, SIGNAL, (2, 2), {}, "has only 1 axis"),
        (sash.max_pool, SIGNAL, 2, {"axes": 1}, "axes=1 is outside.* -1 to 0"),
        (sash.max_pool, SIGNAL, 2, {"axes": (0, -1)}, "twice"),
        (sash.max_pool, SIGNAL, 2, {"padding": (0, 1)}, r"pass \(\(0, 1\),\)"),
        (sash.max_pool, SIGNAL[:0], 1, {}, "is empty"),
        (sash.max_pool, 3.0, 1, {}, "no axis to pool"),
        (sash.avg_pool, SIGNAL, 2, {"dtype": int}, "cannot hold results from float64"),
        (sash.avg_pool, SIGNAL, 2, {"dtype": complex}, "dtype='complex128' is not"),
        (sash.sum_pool, np.zeros(300, np.uint8), 258, {"dtype": "uint16"}, "can sum to 65790. Pass 'uint64'"),
        (sash.sum_pool, np.zeros(2, np.int8), 2, {"dtype": "uint32"}, "can sum to -256"),
        (sash.lp_pool, SIGNAL, 2, {"p": -1}, "p=-1 is negative"),
    ],
)
def test_refusals(function, x, window, options, message):
    with pytest.raises(SashError, match=message):
        function(x, window, **options)


def test_a_batch_of_colour_images_gets_a_warning():
    with pytest.warns(UserWarning, match=r"axes=\(1, 2\)") as caught:
        sash.max_pool(np.ones((2, 11, 13, 3)), 2)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert sash.max_pool(np.ones((2, 11, 13, 3)), 2, axes=(1, 2)).shape == (2, 5, 6, 3)
        assert sash.max_pool(np.ones((2, 64, 4, 4)), 2).shape == (2, 64, 2, 2)


def test_with_skip_nan_a_maximum_of_padding_alone_is_nan():
    np.testing.assert_array_equal(sash.max_pool([1.0], 1, padding=((1, 0),), skip_nan=True), [np.nan, 1])
