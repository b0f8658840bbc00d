"""`sash.torch.functional` beside PyTorch's own, on PyTorch's samples and on our further arguments."""

import inspect
import re
from dataclasses import replace
from random import Random

import pytest
import torch
from torch._prims_common import suggest_memory_format
from torch.nn import functional as theirs
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

import sash
from sash.jit.target import current_target
from sash.runtime.layout import Layout
from sash.torch import functional as ours
from sash.torch import preparing, stock
from sash.torch.tensors import is_channels_last

ENTRIES = [op for op in op_db if op.name.removeprefix("nn.functional.") in ours.__all__]
each_entry = pytest.mark.parametrize("entry", ENTRIES, ids=lambda op: op.full_name.removeprefix("nn.functional."))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def with_gradients(function, *args, **kwargs):
    result = function(*args, **kwargs)
    first = result[0] if isinstance(result, tuple) else result
    inputs = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor) and x.requires_grad]
    grad = torch.randn(first.shape, dtype=first.dtype, generator=torch.Generator().manual_seed(0))
    return result, torch.autograd.grad(first, inputs, grad)


@pytest.fixture
def only_sash(monkeypatch):
    """Handing a call to PyTorch would pass any comparison with it."""
    run = stock.run

    def only_if_empty(call, tensors):
        result = run(call, tensors)
        assert (result[0] if isinstance(result, tuple) else result).numel() == 0 or 0 in tensors[0].shape, call
        return result

    monkeypatch.setattr(stock, "run", only_if_empty)


@each_entry
def test_pytorchs_samples(entry, only_sash):
    name = entry.name.removeprefix("nn.functional.")
    samples = list(entry.sample_inputs("cpu", torch.float32, requires_grad=True))
    assert samples
    for sample in samples:
        args = sample.input, *sample.args
        got, expected = (with_gradients(getattr(module, name), *args, **sample.kwargs) for module in (ours, theirs))
        values = expected[0][0] if isinstance(expected[0], tuple) else expected[0]
        scale = max([1.0, *(float(tensor.abs().max()) for tensor in (values, *expected[1]) if tensor.numel())])
        assert_close(got, expected, rtol=1e-5, atol=1e-5 * scale, msg=lambda text, sample=sample: f"{sample}: {text}")


@pytest.mark.parametrize("entry", [op for op in ENTRIES if op.error_inputs_func], ids=lambda op: op.full_name)
def test_pytorchs_error_inputs(entry):
    function = getattr(ours, entry.name.removeprefix("nn.functional."))
    for error in entry.error_inputs("cpu"):
        if "padding='same' is not supported for strided" in error.error_regex:
            continue
        with pytest.raises(error.error_type, match=error.error_regex):
            function(error.sample_input.input, *error.sample_input.args, **error.sample_input.kwargs)


@pytest.mark.parametrize("name", [name for name in ours.__all__ if inspect.isfunction(getattr(theirs, name))])
def test_signatures(name):
    function = getattr(theirs, "_" + name, getattr(theirs, name))
    described = [
        [(p.name, p.default) for p in inspect.signature(f).parameters.values()] for f in (getattr(ours, name), function)
    ]
    assert described[0] == described[1]


def standard_call(name, x):
    rank = int(re.search(r"\d", name)[0])
    if "conv" in name:
        return x, torch.randn(4, 4, *[3] * rank, dtype=x.dtype)
    if "unpool" in name:
        return x, torch.arange(6**rank).view([6] * rank).expand(x.shape).contiguous(), 2
    return (x, 2.0, 2) if "lp" in name else (x, 4 if "adaptive" in name else 2)


NAMES = [name for name in ours.__all__ if "indices" not in name]


@pytest.mark.parametrize("name", sorted({*ours.__all__} - {*NAMES}))
def test_values_and_indices_have_pytorchs_memory_format(name, only_sash):
    x = torch.rand(2, *[6] * int(re.search(r"\d", name)[0]), 4).movedim(-1, 1)
    for given in x, x.contiguous():
        got, expected = (getattr(module, name)(*standard_call(name, given)) for module in (ours, theirs))
        if name == "max_pool1d_with_indices":  # Released programs may call `view` on these.
            expected = tuple(own.contiguous() for own in expected)
        torch.testing.assert_close(got, expected, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("name", NAMES)
def test_the_memory_format_is_pytorchs(name, only_sash):
    x = torch.rand(2, *[6] * int(re.search(r"\d", name)[0]), 4).movedim(-1, 1)
    for given in x, x.contiguous(), x[0]:
        args = standard_call(name, given)
        got, expected = getattr(ours, name)(*args), getattr(theirs, name)(*args)
        assert_close(got, expected, rtol=1e-4, atol=1e-4)
        assert got.is_contiguous() == expected.is_contiguous()


@pytest.mark.parametrize("name", ours.__all__)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_pytorchs_types(name, dtype):
    args = standard_call(name, torch.rand(2, 4, *[6] * int(re.search(r"\d", name)[0]), dtype=dtype))
    with torch.autocast("cpu"):
        got, expected = getattr(ours, name)(*args), getattr(theirs, name)(*args)
    if "conv" in name:  # some of PyTorch's kernels sum in bfloat16, so only its type is the standard
        expected = getattr(theirs, name)(*(arg.bfloat16().float() for arg in args)).to(expected.dtype)
    assert_close(got, expected, rtol=2e-2, atol=1e-4)


def test_further_arguments_by_hand(only_sash):
    x = torch.arange(1.0, 7.0).view(1, 1, 6)
    assert ours.max_pool1d(x, 3, 2, "same").tolist() == [[[3, 5, 6]]]
    assert ours.avg_pool1d(x, 2, 1, [(2, 0)], count_include_pad=False, dilation=2).tolist() == [[[1, 2, 2, 3, 4, 5]]]
    assert ours.conv1d(x, torch.ones(1, 1, 3), stride=2, padding="same").tolist() == [[[6, 12, 11]]]
    with pytest.raises(sash.SashError, match="padding='SAME'"):
        ours.max_pool1d(x, 3, 2, "SAME")


@pytest.mark.parametrize("seed", range(40))
def test_further_arguments_compose_to_the_same_from_pytorchs_operators(seed):
    class Foreign(torch.Tensor):
        pass

    random, rank = Random(seed), seed % 3 + 1
    torch.manual_seed(seed)
    x = torch.randn(2, 2, *[random.randint(6, 9) for _ in range(rank)], dtype=torch.float64, requires_grad=True)
    kernel, stride, dilation = (
        [random.randint(low, high) for _ in range(rank)] for low, high in ((2, 3), (1, 4), (1, 2))
    )
    options = {"stride": stride, "dilation": dilation}
    options["padding"] = random.choice(["same", [(random.randint(0, 1), random.randint(0, 1)) for _ in range(rank)]])
    family = ["max_pool", "avg_pool", "conv", "conv_transpose", "avg_pool"][seed % 5]
    second = torch.randn(2, 2, *kernel, dtype=torch.float64, requires_grad=True) if "conv" in family else kernel
    if "pool" in family:
        options["ceil_mode"] = options["padding"] != "same" and random.random() < 0.5
        options["return_indices" if family == "max_pool" else "count_include_pad"] = random.random() < 0.5
    if seed % 5 == 4 and rank > 1:
        options["divisor_override"] = 3
    function = getattr(ours, f"{family}{rank}d")
    got, expected = (with_gradients(function, given, second, **options) for given in (x, x.as_subclass(Foreign)))
    assert_close(got, expected, allow_subclasses=True)


@pytest.mark.parametrize(
    "name", ["max_pool2d", "avg_pool2d", "lp_pool2d", "conv2d", "conv_transpose1d", "max_unpool1d"]
)
def test_second_derivatives_batched_gradients_and_forward_mode(name):
    torch.manual_seed(0)
    x = torch.rand(1, 4, *[6] * int(name[-2]), dtype=torch.float64)
    args = [a.requires_grad_() if torch.is_tensor(a) and a.is_floating_point() else a for a in standard_call(name, x)]
    options = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(getattr(ours, name), args, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(getattr(ours, name), args, **options)


def test_what_sash_does_not_compute_goes_to_pytorch():
    x, weight = torch.randn(1, 2, 7, 7, dtype=torch.complex64), torch.randn(3, 2, 2, 2, dtype=torch.complex64)
    assert_close(ours.conv2d(x, weight, None, 2, "same"), theirs.conv2d(theirs.pad(x, (0, 1, 0, 1)), weight, None, 2))
    assert ours.max_pool2d(x.real.to("meta"), 3, 2, "same").shape == (1, 2, 4, 4)
    quantized = torch.quantize_per_tensor(x.real, 0.1, 128, torch.quint8)
    assert torch.equal(ours.max_pool2d(quantized, 2), theirs.max_pool2d(quantized, 2))
    batch = torch.randn(3, 2, 7, 7)
    assert_close(
        torch.func.vmap(lambda one: ours.max_pool2d(one, 3, 2, "same"))(batch), ours.max_pool2d(batch, 3, 2, "same")
    )


def test_onednn_tensors_get_the_dense_answer():
    x = torch.randn(1, 8, 10, 10)
    for function in lambda x: ours.max_pool2d(x, 3, dilation=2), lambda x: ours.adaptive_avg_pool2d(x, 3):
        result = function(x.to_mkldnn())
        assert result.is_mkldnn
        assert_close(result.to_dense(), function(x))


def test_tensors_with_no_data_go_to_pytorch():
    x, weight = torch.randn(2, 4, 8, 8, requires_grad=True), torch.randn(4, 4, 3, 3, requires_grad=True)
    assert not torch.autograd.grad(ours.conv2d(x, weight).sgn().sum(), weight)[0].any()
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert not ours.max_pool2d(zeros, 2).any()


@pytest.mark.parametrize("name", ["conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d"])
@pytest.mark.parametrize(("batch", "dtype"), [(1, torch.float32), (2, torch.float64), (2, torch.bfloat16)])
def test_a_convolutions_format_follows_pytorchs_back_end(name, batch, dtype):
    args = standard_call(name, torch.rand(batch, *[6] * int(name[-2]), 4, dtype=dtype).movedim(-1, 1))
    assert getattr(ours, name)(*args).stride() == getattr(theirs, name)(*args).stride()


def test_a_refusal_does_not_stick_to_an_equal_valid_argument(only_sash):
    x = torch.ones(1, 1, 3, 41)
    with pytest.raises(TypeError):
        ours.avg_pool2d(x, 3.0)
    assert ours.avg_pool2d(x, 3).sum() == 13


def test_a_divisor_is_applied_before_rounding():
    assert ours.avg_pool2d(torch.full((1, 1, 3, 3), 3e4).half(), 3, padding="valid", divisor_override=9).item() == 3e4


def test_channels_last_is_recognised_as_pytorch_recognises_it():
    random, answers = Random(0), []
    for _ in range(3000):
        shape = tuple(random.choice([1, 1, 2, 3]) for _ in range(random.randint(3, 5)))
        order = random.choice([(0, *range(2, len(shape)), 1), random.sample(range(len(shape)), len(shape))])
        strides = tuple(pitch * random.choice([1] * 12 + [0, 2]) for pitch in Layout.dense(shape, None, order).pitches)
        tensor = torch.empty_strided(shape, strides, device="meta")
        answers.append(
            suggest_memory_format(tensor.unsqueeze(-2) if len(shape) == 3 else tensor) != torch.contiguous_format
        )
        assert is_channels_last(shape, strides) == answers[-1], (shape, strides)
    assert 500 < sum(answers) < 2500


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("seed", range(14))
def test_a_padding_mode_gives_pytorchs_answer_with_no_padded_copy(mode, seed, monkeypatch):
    random, rank = Random(seed), seed % 3 + 1
    torch.manual_seed(seed)
    channels, groups = random.choice([(4, 1), (16, 1), (32, 32), (12, 4)])
    stride, padding = random.choice([(1, "same"), (1, 1), (2, 2), (1, 4), (3, (0, 3, 1)[-rank:])])
    window = random.choice([2, 3, 3]), stride, padding, random.choice([1, 2]), groups
    stock = getattr(torch.nn, f"Conv{rank}d")(channels, channels, *window, padding_mode=mode)
    x = torch.randn(2, channels, *(random.randint(5, 60 // rank**2 + 3) for _ in range(rank)))
    x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if seed % 2 else x).requires_grad_()
    expected = stock(x)
    grad = torch.randn_like(expected)
    gradients = torch.autograd.grad(expected, [x, *stock.parameters()], grad)
    monkeypatch.setattr(torch.nn.functional, "pad", lambda *_, **__: pytest.fail("it padded a copy"))
    got = sash.torch.accelerate(stock)(x)
    assert got.stride() == expected.stride()
    results = [got, *torch.autograd.grad(got, [x, *stock.parameters()], grad)]
    for actual, wanted in zip(results, [expected, *gradients], strict=True):
        torch.testing.assert_close(actual, wanted, rtol=0, atol=2e-5 * wanted.abs().max().item())


def test_a_padding_mode_pads_by_what_the_module_was_made_with():
    layer, x = torch.nn.Conv2d(2, 2, 3, padding=(1, 2), padding_mode="reflect"), torch.randn(1, 2, 8, 8)
    layer.padding = 0, 0
    expected = layer(x)
    torch.testing.assert_close(sash.torch.accelerate(layer)(x), expected)


@pytest.mark.parametrize(("mode", "padding"), [("reflect", 3), ("circular", 4)])
def test_a_padding_mode_is_refused_where_pytorch_refuses_it(mode, padding):
    layer = sash.torch.Conv1d(2, 2, 3, padding=padding, padding_mode=mode)
    assert layer(torch.ones(1, 2, 4)).shape == (1, 2, 2 + 2 * padding)
    with pytest.raises(RuntimeError, match="Padding"):
        layer(torch.ones(1, 2, 3))


def test_a_divisor_of_its_own_is_not_taken_for_another():
    x = torch.ones(1, 1, 4, 4)
    results = [sash.torch.functional.avg_pool2d(x, 2, padding="same", divisor_override=own) for own in (None, 2, 8)]
    assert [y.unique().item() for y in results] == [1, 2, 0.5]


@pytest.mark.parametrize("name", ["adaptive_avg_pool3d", "adaptive_max_pool3d"])
def test_a_global_pool_reads_channels_last_where_they_lie(name, monkeypatch):
    x = torch.randn(2, 24, 5, 6, 7).to(memory_format=torch.channels_last_3d).requires_grad_()
    expected = getattr(torch.nn.functional, name)(x, 1)
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "copy_", lambda *_: pytest.fail("the input was copied"))
        got = getattr(sash.torch.functional, name)(x, 1)
    torch.testing.assert_close(got, expected)
    gradients = [torch.autograd.grad(y, x, expected.detach()) for y in (got, expected)]
    torch.testing.assert_close(*gradients)
    assert gradients[0][0].is_contiguous()  # Released programs may call `view` on it.


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("Conv1d(24, 40, 3, padding=1, padding_mode='reflect')", (2, 24, 50)),
        ("Conv1d(32, 32, 31, padding=15, groups=32)", (2, 32, 50)),
        ("Conv2d(3, 16, 7, 2, 3)", (1, 3, 30, 31)),
        ("Conv2d(20, 20, 3, groups=20)", (2, 20, 9, 8)),
        ("ConvTranspose3d(24, 1, 2, 1, 1)", (1, 24, 4, 5, 6)),
        ("AdaptiveAvgPool3d(3)", (2, 24, 5, 6, 7)),
        ("AdaptiveMaxPool3d(3, return_indices=True)", (2, 24, 5, 6, 7)),
        ("AvgPool3d(3, 1, 1)", (2, 3, 5, 6, 7)),
        ("MaxPool1d(3, 2)", (2, 24, 50)),
    ],
)
def test_an_input_in_another_format_than_the_answer_is_read_where_it_lies(source, shape, frozen, monkeypatch):
    stock, x = eval(source, vars(torch.nn).copy()), torch.randn(shape)
    if len(shape) == 4:
        stock.to(memory_format=torch.channels_last)
    else:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    with torch.no_grad():
        expected, layer = stock(x), sash.torch.accelerate(stock, frozen=frozen)
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "copy_", lambda *_: pytest.fail("the input was copied"))
            got = layer(x)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)
    for mine, its in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        assert mine.squeeze().stride() == its.squeeze().stride()  # An axis of one cell may have any stride.


def test_with_amx_bfloat16_convolutions_are_left_to_pytorch(monkeypatch, request):
    monkeypatch.setattr(preparing, "current_target", lambda: replace(current_target(), expanded=("amx-bf16",)))
    preparing.prepare.cache_clear()
    request.addfinalizer(preparing.prepare.cache_clear)
    model, x = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 5), torch.nn.MaxPool2d(2)), torch.randn(4, 16, 64, 64)
    with torch.autocast("cpu"):
        reasons = [row.reason for row in sash.torch.report(sash.torch.accelerate(model), x).rows]
    assert reasons == ["PyTorch is faster in bfloat16 on a CPU with AMX", None]
    assert [row.reason for row in sash.torch.report(model, x).rows] == [None, None]
