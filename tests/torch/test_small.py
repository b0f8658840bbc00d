"""The calls that `accelerate` leaves to PyTorch for their size, and what `report` says of them."""

import copy
import gc

import pytest
import torch
from torch import nn

import sash.torch
from sash.torch import eager, small


@pytest.fixture
def calls_on_sash(monkeypatch):
    found, run = [], eager._run_prepared
    monkeypatch.setattr(eager, "_run_prepared", lambda call, *rest: (found.append(call), run(call, *rest))[1])
    return found


def tensor(*shape, channels_last=False):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return x.to(memory_format=torch.channels_last) if channels_last else x


@pytest.mark.parametrize(
    ("layer", "x", "is_left"),
    [
        (nn.Conv2d(1152, 48, 1), tensor(1, 1152, 1, 1), True),
        (nn.Conv2d(1152, 48, 1), tensor(2, 1152, 1, 1), False),
        (nn.Conv2d(64, 64, 3), tensor(1, 64, 14, 14), False),
        (nn.Conv2d(4, 4, 5), tensor(1, 4, 8, 8), False),
        (nn.Conv2d(4, 4, 3, groups=2), tensor(1, 4, 8, 8), False),
        (nn.ConvTranspose1d(4, 4, 2, 2), tensor(1, 4, 8), True),
        (nn.MaxPool2d(2), tensor(1, 8, 16, 16), True),
        (nn.MaxPool2d(2), tensor(1, 64, 48, 48), False),
        (nn.MaxPool2d(2), tensor(1, 64, 48, 48, channels_last=True), True),
        (nn.MaxPool2d(2), tensor(1, 64, 112, 112, channels_last=True), False),
        (nn.AdaptiveAvgPool2d(1), tensor(1, 512, 7, 7), True),
        (nn.AdaptiveAvgPool2d((None, 1)), tensor(1, 512, 14, 14), False),
    ],
    ids=lambda own: str(tuple(own.shape)) if isinstance(own, torch.Tensor) else str(own),
)
@pytest.mark.parametrize("is_in_a_model", [False, True])
def test_a_small_call_is_left_to_pytorch_and_the_report_says_so(layer, x, is_left, is_in_a_model, calls_on_sash):
    stock = nn.Sequential(layer) if is_in_a_model else layer
    fast = sash.torch.accelerate(copy.deepcopy(stock))
    with torch.no_grad():
        torch.testing.assert_close(fast(x), stock(x))
    assert len(calls_on_sash) == (not is_left)
    for model in stock, fast:
        (row,) = sash.torch.report(model, x).rows
        assert row.reason == ("it is too small for any kernel to win" if is_left else None)


def test_training_leaves_larger_calls_to_pytorch(calls_on_sash):
    fast, x = sash.torch.accelerate(nn.MaxPool2d(2)), tensor(1, 32, 32, 32).requires_grad_()
    fast(x).sum().backward()
    assert not calls_on_sash and x.grad.sum() == x.numel() / 4
    with torch.no_grad():
        fast(x)
    assert calls_on_sash


@pytest.mark.parametrize(
    "layer",
    [
        sash.torch.MaxPool2d(3, 2, padding="same"),
        sash.torch.AvgPool2d(2, dilation=2),
        sash.torch.Conv2d(2, 2, 3, 2, padding="same"),
        sash.torch.Conv2d(2, 2, 3, padding=((0, 1), (2, 0))),
    ],
    ids=str,
)
def test_a_small_call_that_pytorch_lacks_still_runs_on_sash(layer):
    x = tensor(1, 2, 8, 8)
    torch.testing.assert_close(sash.torch.accelerate(copy.deepcopy(layer))(x), layer(x))


@pytest.mark.parametrize(
    ("layer", "changes"),
    [
        (nn.MaxPool2d(3, 2), {"padding": "same"}),
        (nn.AvgPool2d(2), {"dilation": 2}),
        (nn.Conv2d(2, 2, 3, 2), {"padding": "same"}),
        (nn.Conv2d(2, 2, 3, padding="same"), {"stride": (2, 2)}),
    ],
    ids=str,
)
@pytest.mark.parametrize("has_run", [False, True])
def test_an_accelerated_layer_may_be_given_arguments_that_pytorch_lacks(layer, changes, has_run):
    fast, x = sash.torch.accelerate(copy.deepcopy(layer)), tensor(1, 2, 8, 8)
    if has_run:
        fast(x)
    vars(fast).update(changes)
    assert fast(x).shape == ((1, 2, 3, 3) if "dilation" in changes else (1, 2, 4, 4))


@pytest.mark.parametrize(
    "family", ["MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool", "Conv", "ConvTranspose"]
)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_small_call_takes_every_type_that_sash_takes(family, rank):
    def outcome(layer, x):
        try:
            return layer(x).dtype
        except RuntimeError:
            return None

    name, arguments = f"{family}{rank}d", (2, 2, 2) if "Conv" in family else (2,)
    for dtype in torch.float16, torch.bfloat16, torch.float64, torch.uint8, torch.int32, torch.int64, torch.bool:
        layers = sash.torch.accelerate(getattr(nn, name)(*arguments)), getattr(sash.torch, name)(*arguments)
        x = torch.ones((1, 2) + (4,) * rank, dtype=dtype)
        left, on_sash = (outcome(layer.to(dtype) if dtype.is_floating_point else layer, x) for layer in layers)
        assert left == on_sash, dtype


def test_the_limits_go_with_their_module():
    fast = sash.torch.accelerate(nn.MaxPool2d(2))
    fast(tensor(1, 1, 4, 4))
    assert (key := id(fast)) in small._NOTED
    del fast
    gc.collect()
    assert key not in small._NOTED
