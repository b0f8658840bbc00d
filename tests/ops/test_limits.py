"""Requests at and past the limits, under a cap on memory and on CPU time."""

import sys

import pytest

from tests.processes import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")

SETUP = """
import resource
from sash.dialects import paddle, plain, torch
signal, x, w = np.ones(8, np.float32), np.ones((1, 1, 8, 8), np.float32), np.ones((1, 1, 3, 3), np.float32)
vast = np.broadcast_to(np.float32(1), (1, 1, 2**18, 2**18))
first = np.zeros(x.shape, int)
sash.max_pool(signal, 2)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

def attempt(call):
    try:
        return eval(call)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""

WORD, PAST, MEMORY = "does not fit in 64 bits", "past the limit", "more memory than this process can get"
REFUSALS = {
    "sash.max_pool(signal, 2**63, padding=2**62)": WORD,
    "sash.max_pool(signal, 2**62, padding=2**61)": PAST,
    "sash.max_pool(signal, 2, stride=2**63)": WORD,
    "sash.max_pool(signal, 2, stride=2**41)": PAST,
    "sash.sum_pool(signal, 2, dilation=2**32, padding=2**32)": PAST,
    "sash.sum_pool(x, 1, padding=2**30)": PAST,
    "sash.adaptive_avg_pool(x, 2**20)": PAST,
    "sash.adaptive_avg_pool(signal, 10**30)": WORD,
    "sash.conv(x, w, padding=2**62)": PAST,
    "sash.conv_transpose(x, w, stride=2**30)": PAST,
    "torch.max_unpool2d(2**30)(x, first)": PAST,
    "plain.max_pool(2**30, stride=2**31, padding=2**29).vjp(x)": PAST,
    "paddle.max_pool2d(2**17, return_mask=True)(vast)": PAST,  # its indices are int32
    "plain.conv(stride=3, padding=2**31, dilation=2**31).backward(x[..., :3, :3], x, w)": PAST,
    "sash.adaptive_avg_pool(x, 2**19 - 1)": MEMORY,
    "sash.adaptive_max_pool(x, 2**14, return_indices=True)": MEMORY,  # the machine may have it, but not the process
    "sash.sum_pool(x, 1, padding=2**17)": MEMORY,
    "plain.avg_pool(1, padding=2**17).vjp(x)": MEMORY,
    "sash.conv(x, w, padding=2**17)": MEMORY,
    "sash.conv(x[0], w[0].swapaxes(0, 1)[:, [0] * 8], padding=2**34)": MEMORY,
    "sash.conv_transpose(x, w, stride=2**15)": PAST,
    "sash.conv_transpose(x[0], w[0][[0] * 8], stride=2**32)": PAST,
    "sash.conv_transpose(x[..., :2, :2], w, stride=2**12)": PAST,
    "sash.conv_transpose(x, w, dilation=2**16)": MEMORY,
    "torch.max_unpool2d(2**15)(x, first)": MEMORY,
    "sash.adaptive_avg_pool(vast, 1)": MEMORY,
    "sash.conv(vast, w, stride=2**17)": MEMORY,
    "plain.lp_pool(2**17, p=2).vjp(vast)": MEMORY,
}
ANSWERS = {
    "sash.sum_pool(signal, 2**39, padding=2**38)": "[8.]",
    "sash.max_pool(signal, 2, stride=2**40)": "[1.]",
    "sash.sum_pool(signal, 2, dilation=2**31, stride=8, padding=((0, 2**31),))": "[1.]",
    "sash.avg_pool(x, 2**30, padding=2**29)": "[[[[1.]]]]",
    "plain.sum_pool(2**39, padding=2**38).backward(signal[:1], signal)[0].sum()": "8.0",
    "plain.max_pool(2**27, padding=2**26).backward(x[..., :1, :1], x)[0].sum()": "1.0",
    "plain.sum_pool(2**35, stride=2**30, padding=2**35 - 1).backward(np.ones(33, 'f'), signal)[0].sum()": "256.0",
    "sash.sum_pool(signal, 1, stride=2**30, padding=((0, 2**30),))": "[1. 0.]",
    "sash.conv(x, w, stride=2**40)": "[[[[9.]]]]",
    "sash.conv(x, w, dilation=2**30, padding=2**30).sum()": "64.0",
    "sash.conv(x, w, stride=2**30, padding=2**30).sum()": "9.0",
    "plain.conv(stride=2**30).backward(x[..., :1, :1], x, w)[0].sum()": "9.0",
    "sash.conv_transpose(x[..., :2, :2], w, stride=2**5).sum()": "36.0",
    "sash.conv_transpose(x[..., :1, :1], w, stride=2**30).sum()": "9.0",
}


def attempt(calls):
    return dict(zip(calls, run(f"{SETUP}\nfor call in {[*calls]}: print(attempt(call))").splitlines(), strict=True))


def test_what_is_too_large_is_refused():
    messages = attempt(REFUSALS).items()
    assert {c: text for c, text in messages if not text.startswith("SashError") or REFUSALS[c] not in text} == {}


def test_a_vast_window_on_a_small_array_costs_little():
    assert attempt(ANSWERS) == ANSWERS
