"""Layers that a library tuned for usual networks is apt to lose on, stock and under `accelerate`. Needs torch."""

import copy
from functools import partial

from . import report
from .measure import side_by_side

# Each has a kind, a layer, its input, its mode, and whether the channels come last.
LAYERS = [
    (
        "A kernel that meets mostly padding",
        "Conv2d(256, 256, 3, padding=36, dilation=36)",
        (1, 256, 33, 33),
        "frozen",
        True,
    ),
    ("A kernel wider than its plane", "Conv2d(128, 128, 31, padding=15, groups=128)", (1, 128, 14, 14), "frozen", True),
    ("An inverse STFT", "ConvTranspose1d(1026, 1, 1024, 256)", (1, 1026, 188), "frozen", False),
    ("An STFT", "Conv1d(1, 514, 512, 128)", (1, 1, 16000), "training", False),
    ("One filter", "Conv2d(64, 1, 1)", (1, 64, 256, 256), "frozen", True),
    ("Few filters over many channels", "Conv2d(320, 8, 4, 4, 2)", (1, 320, 112, 112), "inference", True),
    ("Depthwise, with few channels", "Conv2d(8, 8, 3, padding=1, groups=8)", (2, 8, 200, 200), "frozen", True),
    ("More weights than inputs", "ConvTranspose1d(512, 256, 16, 8, 4)", (1, 512, 16), "inference", False),
    ("A long stride at batch 1", "Conv3d(128, 256, 3, 4, 1)", (1, 128, 8, 16, 16), "training", False),
    ("A sparse maximum", "MaxPool3d(2, 5)", (1, 320, 8, 7, 7), "training", False),
    ("A global average of few planes", "AdaptiveAvgPool3d(1)", (8, 3, 16, 64, 64), "inference", False),
    ("Large windows from memory", "AdaptiveAvgPool2d(7)", (1, 320, 200, 203), "inference", True),
    ("A volume that is mostly padding", "Conv3d(48, 64, 2, 1, 6, 6)", (8, 48, 11, 8, 8), "frozen", False),
    ("A large kernel on a small volume", "Conv3d(64, 16, 7, 1, 3)", (1, 64, 14, 14, 14), "training", False),
    ("Narrow groups of many channels", "Conv2d(512, 144, 1, groups=16)", (8, 512, 31, 28), "frozen", True),
    ("A call that is left to PyTorch", "Conv2d(1152, 48, 1)", (1, 1152, 1, 1), "inference", False),
]


def seconds(source: str, shape: tuple[int, ...], mode: str, channels_last: bool) -> list[float]:
    """Those of the stock layer, and of the accelerated one."""
    import torch

    import sash.torch

    stock, x = eval(source, vars(torch.nn).copy()), torch.randn(shape)
    if channels_last:
        stock, x = (own.to(memory_format=torch.channels_last) for own in (stock, x))
    layers = stock, sash.torch.accelerate(copy.deepcopy(stock), frozen=mode == "frozen")

    def call(layer):
        y = layer(x)
        return torch.autograd.grad(y, [x, *layer.parameters()], y.detach()) if y.requires_grad else [y]

    x.requires_grad_(mode == "training")
    with torch.set_grad_enabled(mode == "training"):
        for expected, got in zip(*map(call, layers), strict=True):
            torch.testing.assert_close(got, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
        return side_by_side(*(partial(call, layer) for layer in layers))


def run() -> None:
    rows = []
    for kind, source, shape, mode, channels_last in LAYERS:
        theirs, ours = seconds(source, shape, mode, channels_last)
        input = report.spell(shape) + ", channels last" * channels_last
        times = f"{theirs * 1e6:,.0f}", f"{ours * 1e6:,.0f}", f"{theirs / ours:.2f}"
        rows.append([kind, f"`{source}`, {mode}", input, *times])
    report.print_setup()
    caption = "Microseconds for a call, float32: the median in the best round of 3. Training is forward and backward."
    report.print_table(caption, ["Kind", "Example", "Input", "PyTorch", "sash", "PyTorch / sash"], rows, labels=3)
