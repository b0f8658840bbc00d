"""Convolution as users call it, and its inner loops on every target."""

import pickle
import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import sash
from sash.convolution import planning
from sash.dialects import plain, tensorflow, torch
from sash.jit.target import SCHEDULES, current_target, foreign_target
from sash.programs import convolution
from sash.runtime.layout import Layout
from tests.assembly import assemblies
from tests.processes import run

OP = torch.conv2d(padding=1)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def uses_winograd(op, x, weight):
    return op.explain(x.shape, weight.shape).strategy == "winograd"


@pytest.fixture
def winograd():
    yield sash.set_winograd
    sash.set_winograd(True)


@pytest.mark.parametrize("arrange", [np.copy, channels_last])
def test_the_result_and_the_gradient_take_the_inputs_order(arrange):
    x, weight = arrange(normal(2, 5, 9, 8)), normal(7, 5, 3, 3)
    y, pullback = OP.vjp(x, weight)
    for array in y, pullback(y)[0]:
        assert np.argsort(array.strides).tolist() == np.argsort(x.strides).tolist()


def test_bind_copies_and_packs_once_and_an_unbound_call_sees_changes(monkeypatch):
    x, weight, bias = normal(1, 4, 9, 9), normal(6, 4, 3, 3), normal(6)
    layer, before = OP.bind(weight, bias), OP(x, weight, bias)
    weight *= 2
    bias *= 2
    np.testing.assert_array_equal(OP(x, weight, bias), 2 * before)
    packed, pack = [], convolution.PackedWeights.packed
    monkeypatch.setattr(convolution.PackedWeights, "packed", lambda *args: packed.append(pack(*args)) or packed[-1])
    np.testing.assert_array_equal(layer(x), before)
    layer(normal(3, 4, 12, 7))
    assert packed[0] is packed[1]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(layer))(x), before)


@pytest.mark.parametrize(("channels", "size"), [(16, 40), (64, 28), (512, 14), (2048, 8)])
@pytest.mark.parametrize("rectified", [False, True])
def test_winograd_stays_within_its_bound(channels, size, rectified):
    x, weight = normal(2, channels, size, size), normal(32, channels, 3, 3, seed=1)
    x = np.maximum(x, 0) if rectified else x
    assert uses_winograd(OP, x, weight)
    expected = sash.reference.evaluate(OP, x.astype(float), weight.astype(float))
    assert abs(OP(x, weight) - expected).max() < 1e-5 * abs(expected).max()


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [(0, 0, 0, 0), (1, 31, 13, 6), (1, 5, 26, 26)])
def test_what_is_not_finite_reaches_only_its_own_windows(special, place):
    x, weight = normal(2, 32, 27, 27), normal(32, 32, 3, 3, seed=1)
    x[place] = special
    assert uses_winograd(OP, x, weight)
    np.testing.assert_allclose(OP(x, weight), sash.reference.evaluate(OP, x, weight), atol=1e-3)


def error_of_each_output(op, x, weight):
    """In units of the sum of its own terms' magnitudes."""
    x64, weight64 = x.astype(float), weight.astype(float)
    scale = sash.reference.evaluate(op, abs(x64), abs(weight64))
    return abs(op(x, weight) - sash.reference.evaluate(op, x64, weight64)) / np.maximum(scale, 1e-300)


@pytest.mark.parametrize("fill", [3e4, -1e7, 1e20, 9.97e36])
@pytest.mark.parametrize(
    "filled",
    [np.s_[0, 0, 13, 13], np.s_[1, 39, 0, 26], np.s_[:, :, :10], np.s_[0, 7, :, ::4], np.s_[1, :, 3:], np.s_[..., 25:]],
)
@pytest.mark.parametrize("op", [OP, torch.conv2d(), torch.conv2d(1, 2, 2), torch.conv_transpose2d()])
def test_a_fill_value_spoils_only_its_own_windows(op, filled, fill):
    x, weight = normal(2, 40, 27, 27), normal(40, 40, 3, 3, seed=1) / 1000
    x[filled] = fill
    assert uses_winograd(op, x, weight)
    assert error_of_each_output(op, x, weight).max() < 1e-5


@pytest.mark.parametrize(("rest", "fill"), [(1e-20, 1), (0, 1e20)])
def test_a_cell_dwarfs_others_at_any_scale(rest, fill):
    x, weight = normal(1, 32, 28, 28) * np.float32(rest), normal(32, 32, 3, 3, seed=1)
    x[0, 20, 9, 9] = fill
    assert error_of_each_output(OP, x, weight).max() < 1e-5


@pytest.mark.parametrize("scale", [1e-20, 1, 1e9])
def test_sparse_masked_and_uneven_data_stay_on_winograd(winograd, scale):
    x, weight = np.maximum(normal(2, 16, 61, 61) - 1, 0) * np.float32(scale), normal(32, 16, 3, 3, seed=1)
    x[0, :, 30:] = 0
    x[1] /= 1e6
    x[:, 3] /= 1e6
    fast = OP(x, weight)
    winograd(False)
    assert not np.array_equal(fast, OP(x, weight))


@pytest.mark.parametrize("padding", [0, 2])
@pytest.mark.parametrize(
    ("kernel", "rest"), [((3,), ()), ((3, 1), (4,)), ((3, 1, 1), (4, 4)), ((3, 1, 3), (2, 16)), ((3, 3, 3), (8, 8))]
)
def test_a_layer_that_may_be_causal_does_not_see_the_future(kernel, rest, padding):
    op = getattr(torch, f"conv{len(kernel)}d")(padding=(padding, *(taps // 2 for taps in kernel[1:])))
    x, weight = normal(1, 32, 128, *rest), normal(32, 32, *kernel, seed=1)
    (y, pullback), later = op.vjp(x, weight), x.copy()
    later[:, :, 67:] *= 1e4
    np.testing.assert_array_equal(op(later, weight)[:, :, : 65 + padding], y[:, :, : 65 + padding])
    y[:, :, 65 + padding :] = 0
    assert not pullback(y)[0][:, :, 67:].any()


# Each has an operation, and the shapes of its input and its weights.
OTHER_FORMS = {
    "5x5": (torch.conv2d(padding=2), (1, 48, 40, 41), (48, 48, 5, 5)),
    "7x7": (torch.conv2d(padding=3), (1, 32, 40, 41), (32, 32, 7, 7)),
    "a stem": (torch.conv2d(2, 3), (1, 3, 224, 224), (64, 3, 7, 7)),
    "stride 2": (torch.conv2d(2, 2), (1, 64, 80, 81), (64, 64, 5, 5)),
    "11 taps": (torch.conv1d(padding=15, dilation=3), (1, 64, 2000), (64, 64, 11)),
    "31 taps": (torch.conv1d(padding=15), (1, 128, 2000), (64, 128, 31)),
    "phases": (torch.conv_transpose2d(2, 1), (2, 128, 32, 32), (128, 64, 4, 4)),
}


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize("form", OTHER_FORMS)
def test_long_kernels_strides_and_phases_stay_within_the_bound(form, rectified):
    op, shape, weight_shape = OTHER_FORMS[form]
    x, weight = np.maximum(normal(*shape), 0 if rectified else -np.inf), normal(*weight_shape, seed=1)
    assert uses_winograd(op, x, weight)
    expected = sash.reference.evaluate(op, x.astype(float), weight.astype(float))
    assert abs(op(x, weight) - expected).max() < 1e-5 * abs(expected).max()


@pytest.mark.parametrize("fill", [-1e7, 9.97e36, np.nan])
@pytest.mark.parametrize("filled", [np.s_[0, 1, ..., 17], np.s_[..., 25:]], ids=["a column", "the right"])
@pytest.mark.parametrize("form", OTHER_FORMS)
def test_a_fill_value_spoils_only_its_own_windows_in_every_form(form, filled, fill):
    op, shape, weight_shape = OTHER_FORMS[form]
    x, weight, reached = normal(*shape), normal(*weight_shape, seed=1) / 1000, np.zeros(shape)
    x[filled], reached[filled] = 0, 1
    expected, is_clear = op(x.astype(float), weight.astype(float)), op(reached, np.ones(weight_shape)) < 0.5
    x[filled] = fill
    assert abs(op(x, weight) - expected)[is_clear].max() < 1e-5 * abs(expected).max()


@pytest.mark.parametrize(("taps", "stride", "dilation"), [(7, 1, 1), (11, 1, 3), (4, 2, 1), (8, 4, 1), (5, 2, 1)])
def test_a_long_or_strided_causal_layer_does_not_see_the_future(taps, stride, dilation):
    x, weight = normal(1, 64, 2000), normal(64, 64, taps, seed=1)
    later = np.concatenate([x[..., :1004], x[..., 1004:] * 100], -1)
    for left in dilation * (taps - 1), dilation * (taps - 1) + 1 - stride:
        op = plain.conv(stride=stride, padding=[(left, 0)], dilation=dilation)
        np.testing.assert_array_equal(op(later, weight)[..., : 1004 // stride], op(x, weight)[..., : 1004 // stride])
    op = torch.conv_transpose1d(stride, dilation=dilation)
    np.testing.assert_array_equal(op(later, weight)[..., : 1004 * stride], op(x, weight)[..., : 1004 * stride])


def test_a_centred_signal_uses_winograd():
    assert uses_winograd(torch.conv1d(padding=2, dilation=2), normal(1, 64, 999), normal(64, 64, 3))


def test_winograd_can_be_switched_off(winograd):
    x, weight = np.round(normal(1, 32, 28, 28) * 8), np.round(normal(32, 32, 3, 3) * 8)
    layer = OP.bind(weight)
    assert uses_winograd(OP, x, weight)
    layer(x)
    winograd(False)
    np.testing.assert_array_equal(layer(x), sash.reference.evaluate(OP, x, weight))


@pytest.mark.parametrize(
    ("op", "weight"),
    [
        (OP, (48, 48, 3, 3)),
        (torch.conv2d(groups=48), (48, 1, 5, 5)),
        (torch.conv_transpose2d(stride=2), (48, 20, 4, 4)),
    ],
    ids=str,
)
def test_the_bits_do_not_depend_on_the_threads(op, weight, threads):
    x, weight, results = normal(3, 48, 30, 31), normal(*weight), set()
    for count in (1, 2, 5):
        threads(count)
        y, pullback = op.vjp(x, weight)
        results.add(tuple(array.tobytes() for array in (y, *pullback(y))))
    assert len(results) == 1


def test_results_and_gradients_go_into_the_callers_arrays():
    op, inputs = tensorflow.conv2d(2, "SAME"), [normal(2, 9, 9, 5), normal(3, 3, 5, 7)]
    y = op(*inputs)
    np.testing.assert_array_equal(op(*inputs, out=np.ones_like(y), accumulate=True), y + 1)
    op, inputs = plain.conv(padding="same"), [normal(2, 5, 9), normal(7, 5, 4), normal(7)]
    grad, out = op(*inputs), tuple(np.ones_like(array) for array in inputs)
    expected = op.backward(grad, *inputs)
    for got, given, wanted in zip(op.backward(grad, *inputs, out=out, accumulate=True), out, expected, strict=True):
        assert got is given
        np.testing.assert_array_equal(got, wanted + 1)


def test_a_new_size_or_layer_is_not_a_new_kernel():
    script = """
from sash.codegen import schedule
sash.set_winograd(False)
def kernels_after(filters, channels, kernel, stride, sizes):
    layer = sash.dialects.torch.conv2d(stride, padding=1).bind(np.ones((filters, channels, kernel, kernel), np.float32))
    for size in sizes:
        layer(np.ones((1, channels, size, size + 2), np.float32))
    return len(schedule._loaded)
print(kernels_after(64, 32, 3, 2, [20]), kernels_after(64, 32, 3, 2, range(5, 90, 7)))
print(kernels_after(128, 16, 4, 3, [31]), kernels_after(192, 80, 5, 3, [31]), kernels_after(256, 96, 7, 2, [12]))
"""
    first, other_sizes, other_layer, large, other_large = map(int, run(script).split())
    # Weights that do not fit in L2 have one more microkernel, which prefetches them.
    assert first == other_sizes == other_layer and large == other_large <= first + 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("channels", [(128, 128), (200, 72)], ids=str)
def test_packed_weights_stay_within_five_times_the_weights_at_any_sizes(channels, dtype):
    weight = normal(*channels, 3, 3).astype(dtype)
    layer, strategies = OP.bind(weight), set()
    for shape in [(1, 1), (28, 28), (2, 3), (6, 6), (4, 4), (9, 9), (1, 50), (14, 14), (1, 2)]:
        x = normal(1, channels[1], *shape).astype(dtype)
        # Only where both kinds of copy fit does the layer choose as the operation does, and only if that packs too.
        expected, strategy = OP(x, weight), OP.explain(x.shape, weight.shape).strategy
        rounding = 0 if channels == (128, 128) and strategy != "unfolded" else 1e-5 * abs(expected).max()
        np.testing.assert_allclose(layer(x), expected, atol=0.2 if dtype is np.float16 else rounding)
        (packed,) = layer._packings._packed.values()
        assert sum(copy.nbytes for copy in packed.copies.values()) <= 5 * weight.nbytes
        strategies.add(strategy)
    assert "winograd" in strategies and strategies & {"direct", "clipped", "unfolded"}


@pytest.mark.parametrize(("channels", "dtype"), [((128, 128), "e"), ((20, 512), "f"), ((128, 128), "f")], ids=str)
def test_sizes_that_take_turns_do_not_pack_again(channels, dtype):
    layer, seen = OP.bind(normal(*channels, 3, 3).astype(dtype)), {}
    for size in [2, 28] * 3:
        layer(np.ones((1, channels[1], size, size), dtype))
        (packed,) = layer._packings._packed.values()
        assert all(seen.setdefault(packing, copy) is copy for packing, copy in packed.copies.items())


def test_a_nan_leaves_a_layer_with_no_other_packed_copy():
    x, layer = normal(1, 32, 28, 28), OP.bind(normal(32, 32, 3, 3))
    x[0, 0, 0, 0] = np.nan
    assert np.isnan(layer(x)).sum() == 32 * 4
    assert [len(packed.copies) for packed in layer._packings._packed.values()] == [1]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("weight", [(48, 48, 3, 3), (160, 48, 1, 1), (48, 48, 2, 5)], ids=str)
def test_the_bits_do_not_depend_on_the_machines_cores(weight, channels_last):
    x, weight, results = normal(2, 48, 30, 31), normal(*weight), set()
    problem, pitches = OP.resolve(x, weight), Layout.of(weight[np.newaxis]).pitches
    arrangement, wanted = (
        convolution.Arrangement(channels_last, pitches, True),
        convolution.WantedGradients(True, pitches, False),
    )
    for cores in 1, 2, 16:
        target, y = replace(current_target(), cores=cores), np.empty(problem.output_shape, np.float32)
        gradients = np.empty_like(x), np.empty_like(weight)
        convolution.forward(problem, arrangement, False, target)(x, weight, y)
        convolution.backward(problem, arrangement, wanted, target)(y, x, weight, *gradients)
        results.add(tuple(array.tobytes() for array in (y, *gradients)))
    assert len(results) == 1


def innermost_loops(text):
    """The bodies that run from a label to a jump back to it, with no label between."""
    blocks = re.split(r"^(\.LBB\w+):", text, flags=re.MULTILINE)
    pairs = zip(blocks[1::2], blocks[2::2], strict=True)
    return [body[: jump.end()] for label, body in pairs if (jump := re.search(re.escape(label) + r"\b", body))]


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize(
    ("weight", "groups", "channels_first"),
    [
        ((64, 64, 5, 5), 1, False),
        ((24, 64, 1, 1), 1, False),
        ((24, 64, 1, 1), 1, True),
        ((64, 8, 5, 5), 8, False),
        ((128, 1, 3, 3), 64, False),
        ((64, 1, 7, 7), 64, False),
        ((48, 4, 3, 3), 16, False),
        ((1, 64, 3, 3), 1, False),
        ((64, 1, 3, 3), 64, True),
    ],
    ids=str,
)
def test_the_inner_loop_keeps_its_vectors_in_registers(name, weight, groups, channels_first):
    target, problem = foreign_target(name), torch.conv2d(groups=groups).resolve(normal(1, 64, 30, 30), normal(*weight))
    arrangement = convolution.Arrangement(
        not channels_first, Layout.dense(problem.weight_shape, problem.dtype).pitches, False
    )
    planning._candidates_without_winograd.cache_clear()  # They would remember what they have linked.
    texts = assemblies(lambda: convolution.forward(problem, arrangement, True, target))
    planning._candidates_without_winograd.cache_clear()
    multiplying = [
        loop for text in texts.values() for loop in innermost_loops(text) if re.search(r"vfmadd|mulps|fmla", loop)
    ]
    assert multiplying
    for loop in multiplying:
        assert not re.search(r"mm\d+.*\(%rsp\)|\(%rsp\).*mm\d+|\b[qsd]\d+, \[sp", loop), loop


def test_long_sums_of_equal_terms_stay_within_the_bound():
    blurred = sash.conv(np.full((1, 1, 80, 80), 0.1, np.float32), np.full((1, 1, 51, 51), 1 / 2601, np.float32))
    np.testing.assert_allclose(blurred, 0.1, rtol=1e-5)
    x, grad = np.full((64, 3, 224, 224), 0.7, np.float32), np.full((64, 4, 224, 224), 0.1, np.float32)
    np.testing.assert_allclose(plain.conv().backward(grad, x, normal(4, 3, 1, 1))[1], 0.07 * 64 * 224**2, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_very_long_filters_on_a_tiny_plane_are_read_where_they_lie(dtype):
    numbers, op = np.random.default_rng(0), sash.dialects.torch.conv2d(3, 2)
    x, weight = (numbers.standard_normal(shape).astype(dtype) for shape in ((1, 1001, 4, 4), (40, 1001, 5, 5)))
    assert op.explain(x.shape, weight.shape).strategy == "unfolded"
    expected = sash.reference.evaluate(op, x, weight).astype(float)
    bound = (1e-5 if dtype == np.float32 else 2**-7) * abs(expected).max()
    np.testing.assert_allclose(op(x, weight).astype(float), expected, rtol=0, atol=bound)
