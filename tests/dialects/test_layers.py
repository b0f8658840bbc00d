"""What the recorded cases of Keras, JAX and Flax leave open: refusals, and all that an operation with views can do."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sash
from sash.dialects import flax, jax, keras
from tests.translating.layers import values

NUMBERS = ("WCN", "IWO", "CNW")
VIEWED = [
    (keras.GlobalMaxPooling2D(), [(2, 5, 4, 3)]),
    (flax.Conv(2, 5, 2, "CIRCULAR"), [(2, 2, 3, 3), (5, 3, 2), (2,)]),
    (flax.ConvTranspose(2, 3, 2, use_bias=False), [(6, 3), (3, 3, 2)]),
    (jax.conv_general_dilated([2], [(1, -1)], [3], None, NUMBERS), [(6, 3, 2), (3, 2, 4)]),
]
each_viewed = pytest.mark.parametrize(("op", "shapes"), VIEWED, ids=[str(op) for op, _ in VIEWED])


@each_viewed
def test_results_and_gradients_go_into_out(op, shapes):
    inputs = [*map(values, shapes)]
    y = op(*inputs)
    gradients = op.backward(y, *inputs)
    out, outs = np.ones_like(y), tuple(map(np.ones_like, inputs))
    assert op(*inputs, out=out, accumulate=True) is out
    assert_allclose(out, y + 1, atol=1e-5)
    for given, returned, gradient in zip(outs, op.vjp(*inputs)[1](y, out=outs), gradients, strict=True):
        assert returned is given
        assert_allclose(given, gradient, atol=1e-4)
    with pytest.raises(sash.SashError, match="out is"):
        op(*inputs, out=out[:1])
    with pytest.raises(sash.SashError, match="grad is"):
        op.backward(y[:1], *inputs)


@each_viewed
def test_lazily_bound_and_pickled(op, shapes):
    x, *parameters = map(values, shapes)
    expected = sash.reference.evaluate(op, x, *parameters)
    assert_allclose(op(da.from_array(x, 2), *parameters).compute(), expected, atol=1e-5)
    assert op.explain(*shapes).output_shape == expected.shape
    if parameters:
        assert_allclose(pickle.loads(pickle.dumps(op.bind(*parameters)))(x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: keras.Conv2D(4, 3, 2, dilation_rate=2), "excludes strides"),
        (lambda: keras.Conv2D(4, 3, padding="causal"), "'valid' or 'same'"),
        (lambda: keras.DepthwiseConv1D(3, padding="causal"), "'valid' or 'same'"),
        (lambda: keras.Conv2D(3, 3, groups=2), "among 2 groups"),
        (lambda: keras.Conv1DTranspose(3, 3, 2, output_padding=2), "under the stride"),
        (lambda: keras.MaxPooling2D((2, 2, 2)), "has 3 entries"),
        (lambda: keras.Conv1D(2, 3)(values((1, 5, 1)), values((3, 1, 2))), "there is no bias"),
        (lambda: keras.Conv1D(2, 3, use_bias=False)(values((1, 5, 1)), values((3, 1, 4))), "filters=2 contradicts"),
        (lambda: keras.MaxPooling1D(4)(values((1, 3, 1))), "Shrink the window"),
        (lambda: keras.MaxPooling1D(dtype="float16")(values((1, 4, 1))), "not the input's type"),
        (lambda: keras.Conv1D(1, 1, activation="relu", use_bias=False)(*[values((1, 1, 1))] * 2), "is not applied"),
        (lambda: jax.conv_general_dilated([1], "SAME", [2]), "excludes a dilated input"),
        (lambda: jax.conv_general_dilated([1], "SAME", dimension_numbers=("NWC", "WIO", "NHC")), "does not name"),
        (lambda: jax.conv_general_dilated([1], "SAME", None, None, None, 2, 2), "excludes feature_group_count"),
        (lambda: jax.conv_transpose([2], "SAME")(*[values((1, 1, 1))] * 2, values((1,))), "take no bias"),
        (lambda: flax.Conv(2, (3, 3), padding="CAUSAL"), "1-D alone"),
        (lambda: flax.Conv(2, 3, input_dilation=2), "excludes input_dilation"),
        (lambda: flax.ConvTranspose(2, 3, padding="REFLECT"), "'SAME', 'VALID' or 'CIRCULAR'"),
        (lambda: flax.max_pool(2), "is not a list"),
        (lambda: flax.avg_pool((2,), padding=[(1, 1)])(values((2, 2, 4, 1))), "several batch axes"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(sash.SashError, match=message):
        make()


def test_what_moves_no_window_is_accepted():
    assert keras.Conv2D(4, 3, name="a", kernel_initializer=object(), activation="linear") == keras.Conv2D(4, 3)
    assert keras.Conv2D(4, 3, activation="relu").output_shape((1, 5, 5, 2)) == (1, 3, 3, 4)
    x = values((1, 4, 1))
    assert_allclose(keras.MaxPooling1D(dtype=np.float32)(x), keras.MaxPooling1D()(x))
