"""Every kind of array, in every place that takes one, gives the answer of a plain array or a refusal."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import sash
from sash.dialects import plain, torch

NUMBERS = np.random.default_rng(0)


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return NUMBERS.integers(1, 9, shape).astype(np.float32)


X = whole_numbers(2, 4, 6, 6)
CALLS = {
    "maximum": (torch.max_pool2d(3, 1, 1), [X]),
    "norm": (plain.lp_pool(3, p=2, stride=1, padding=1), [X]),
    "unpooling": (torch.max_unpool2d(1), [X, NUMBERS.integers(0, 36, X.shape)]),
    "convolution": (torch.conv2d(padding=1), [X, whole_numbers(4, 4, 3, 3), whole_numbers(4)]),
    "transposed": (torch.conv_transpose2d(padding=1), [X, whole_numbers(4, 4, 3, 3), whole_numbers(4)]),
}
calls = pytest.mark.parametrize(("op", "inputs"), CALLS.values(), ids=CALLS)


def moved(x, offset, strides):
    array = np.ndarray(x.shape, x.dtype, np.empty(2 * x.nbytes + 1, np.uint8), offset, strides)
    array[...] = x
    return array


def mapped(x, folder, mode):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", x)
    return np.load(path, mmap_mode=mode)


WRITABLE = {
    "reversed": lambda x, _: np.flip(np.flip(x).copy()),
    "Fortran": lambda x, _: x.copy("F"),
    "gaps": lambda x, _: x.repeat(2, -1)[..., ::2],
    "unaligned": lambda x, _: moved(x, 1, None),
    "odd strides": lambda x, _: moved(x, 0, [step // x.itemsize * (x.itemsize + 1) for step in x.strides]),
    "big-endian": lambda x, _: x.astype(x.dtype.newbyteorder(">")),
    "mapped": lambda x, folder: mapped(x, folder, "r+"),
}
READ_ONLY = {
    "read-only": lambda x, _: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "mapped read-only": lambda x, folder: mapped(x, folder, "r"),
    "broadcast": lambda x, _: np.broadcast_to(x[:1], x.shape),
}


def everything(op, grad, *inputs):
    return [op(*inputs), *(gradient for gradient in op.backward(grad, *inputs) if gradient is not None)]


def assert_same(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


@calls
def test_any_input_or_gradient(op, inputs, tmp_path):
    for make in (WRITABLE | READ_ONLY).values():
        for place in range(1 + len(inputs)):
            arrays = [whole_numbers(*X.shape), *inputs]
            arrays[place] = make(arrays[place], tmp_path)
            assert_same(everything(op, *arrays), everything(op, *(a.astype(a.dtype.name, "C") for a in arrays)))


@calls
def test_any_out(op, inputs, tmp_path):
    expected = everything(op, X, *inputs)
    for make in WRITABLE.values():
        for accumulate in False, True:
            y, *gradients = (make(np.ones_like(array), tmp_path) for array in expected)
            op(*inputs, out=y, accumulate=accumulate)
            op.backward(X, *inputs, out=tuple(gradients), accumulate=accumulate)
            assert_same([y, *gradients], [array + accumulate for array in expected])
    overlapping = as_strided(np.empty_like(X), strides=(4, 4, 24, 4))
    for out in *(make(X, tmp_path) for make in READ_ONLY.values()), overlapping:
        with pytest.raises(sash.SashError, match="cannot hold the result"):
            op(*inputs, out=out)


@calls
def test_an_empty_batch(op, inputs):
    y, gradient, *others = everything(op, X[:0], *(array[:0] if array.shape == X.shape else array for array in inputs))
    assert y.shape == gradient.shape == X[:0].shape
    assert not any(other.any() for other in others)


class Variable:
    """As netCDF's."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


@calls
@pytest.mark.parametrize("wrap", [lambda x: x, list, tuple, Variable])
@pytest.mark.filterwarnings("ignore:Warning. converting a masked element")
def test_a_mask_is_never_dropped(op, inputs, wrap):
    for place in range(1 + len(inputs)):
        arrays = [X, *inputs]
        arrays[place] = wrap(np.ma.masked_equal(arrays[place], arrays[place].max()))
        with pytest.raises(sash.SashError, match="masked array"):
            everything(op, *arrays)


@calls
@pytest.mark.parametrize("shift", [0, 8, -8])
def test_out_may_overlap_any_input_or_the_gradient(op, inputs, shift):
    expected = everything(op, X, *inputs)
    for place, result in np.ndindex(1 + len(inputs), len(expected)):
        memory, arrays = np.zeros(4 * X.nbytes, np.uint8), [X, *inputs]
        shared = np.ndarray(arrays[place].shape, arrays[place].dtype, memory, 8)
        shared[...], arrays[place] = arrays[place], shared
        out = np.ndarray(expected[result].shape, np.float32, memory, 8 + shift)
        if result:
            op.backward(*arrays, out=tuple(out if other == result else None for other in range(1, len(expected))))
        else:
            op(*arrays[1:], out=out)
        assert_same([out], [expected[result]])


def test_out_may_overlap_weights_that_are_packed_twice():
    """Winograd's method gives way to the direct one when it meets an infinity."""
    x, weight = whole_numbers(1, 64, 32, 32), whole_numbers(64, 64, 3, 3)
    x[0, 0, -1, -1] = np.inf
    expected, out = sash.conv(x, weight, padding=1), np.empty_like(x)
    shared = out.reshape(-1)[: weight.size].reshape(weight.shape)
    shared[...] = weight
    assert_same([sash.conv(x, shared, padding=1, out=out)], [expected])


@pytest.mark.parametrize("source", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_a_sum_that_may_be_negative_is_never_unsigned(source, dtype):
    with pytest.raises(sash.SashError, match="Pass 'int64'"):
        sash.sum_pool(np.array([-1, -2], source), 2, dtype=dtype)
