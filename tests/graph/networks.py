"""Seeded random networks of the engine's nodes, which take inputs of any size from 6 cells a side.

`SASH_TEST_NETWORKS` sets how many are tried, and `SASH_TEST_FIRST_SEED` which.
"""

import os
import random
from functools import partial
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

_FIRST_SEED = int(os.environ.get("SASH_TEST_FIRST_SEED", 0))
SEEDS = range(_FIRST_SEED, _FIRST_SEED + int(os.environ.get("SASH_TEST_NETWORKS", 12)))

ACTIVATIONS = [
    F.relu, F.relu6, partial(F.leaky_relu, negative_slope=0.2), F.elu, torch.sigmoid, torch.tanh, F.silu, F.gelu,
    partial(F.gelu, approximate="tanh"), F.hardswish, F.hardsigmoid,
]  # fmt: skip
FOREIGN = [torch.sin, F.softplus, lambda x: x.cumsum(1) / 4, lambda x: torch.where(x > 0.1, x, 0.2 - x)]


class Value(NamedTuple):
    number: int
    channels: int
    grid: int  # Values with the same grid have the same spatial sizes, whatever the input's are.


class RandomNetwork(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.random = random.Random(seed)
        self.rank, self.channels = self.random.choice([1, 2, 2, 3]), self._width()
        self.layers, self.steps, self.values = nn.ModuleList(), [], [Value(0, self.channels, 0)]
        self.small_grids = set()  # These may have a single cell, so only pointwise layers read them.
        kinds = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("_draw_")]
        kinds += [self._draw_convolution, self._draw_activation, self._draw_arithmetic] * 3
        self._draw_convolution(self.values[0])
        while len(self.steps) < 16:
            self.random.choice(kinds)(self.random.choice([self.values[-1]] * 3 + [self.random.choice(self.values)]))
        read = {number for _, inputs in self.steps for number in inputs}
        self.outputs = [own.number for own in self.values[1:] if own.number not in read or self.random.random() < 0.1]
        del self.random
        with torch.no_grad():
            for name, tensor in self.state_dict().items():
                if tensor.dim() == 1:
                    tensor.uniform_(0.5, 1.5) if name.endswith("var") else tensor.uniform_(-1.5, 1.5)
        self.eval()

    def forward(self, x):
        values = [x]
        for function, inputs in self.steps:
            values.append(function(*[values[number] for number in inputs]))
        return tuple(values[number] for number in self.outputs)

    def examples(self):
        sides = {1: [(40,), (7,), (101,)], 2: [(12, 18), (6, 7), (21, 9)], 3: [(6, 8, 10), (7, 6, 17), (9, 7, 6)]}
        return [torch.randn(batch, self.channels, *own) for batch, own in zip((2, 1, 3), sides[self.rank], strict=True)]

    def _width(self):
        return self.random.choice([2, 4, 6, 16, 16, 20, 32])

    def _module(self, family, *args, **keywords):
        return getattr(nn, f"{family}{self.rank}d")(*args, **keywords)

    def _append(self, function, *inputs, channels=None, grid=None):
        """The result has the channels and the grid of the first input. A grid of "new" or "small" is one of its own."""
        if isinstance(function, nn.Module):
            self.layers.append(function)
        first, number = inputs[0], len(self.steps) + 1
        if grid == "small" or (grid and first.grid in self.small_grids):
            self.small_grids.add(number)
        self.steps.append((function, [own.number for own in inputs]))
        self.values.append(Value(number, channels or first.channels, number if grid else first.grid))
        return self.values[-1]

    def _draw_convolution(self, x):
        kernel = 1 if x.grid in self.small_grids else self.random.choice([1, 3, 3, 5])
        groups = self.random.choice([1, 1, 1, 2 - x.channels % 2, x.channels])
        filters = x.channels if groups > 1 or self.random.random() < 0.4 else self._width()
        stride, mode = self.random.choice([1, 1, 1, 2]), self.random.choice(["zeros"] * 4 + ["reflect", "replicate"])
        layer = self._module("Conv", x.channels, filters, kernel, stride, kernel // 2, 1, groups, filters > 4, mode)
        y = self._append(layer, x, channels=filters, grid="small" if stride > 1 else None)
        if filters == x.channels and stride == 1 and self.random.random() < 0.3:
            self._append(layer, self._append(F.relu, y))  # The two share their weights.

    def _draw_transposed_convolution(self, x):
        filters, kernel = self._width(), self.random.choice([2, 3, 4])
        if x.grid == 0 or x.grid in self.small_grids:
            layer = self._module("ConvTranspose", x.channels, filters, kernel, 2, kernel // 4)
            self._append(layer, x, channels=filters, grid="new")

    def _draw_pool(self, x):
        family = self.random.choice(["MaxPool", "AvgPool"])
        if x.grid in self.small_grids:
            self._append(self._module("AdaptiveAvgPool", 1), x, grid="small")
        else:
            stride = self.random.choice([1, 2])
            self._append(self._module(family, 3, stride, 1), x, grid="small" if stride > 1 else None)

    def _draw_activation(self, x):
        self._append(self.random.choice([*ACTIVATIONS, nn.PReLU(x.channels)]), x)

    def _draw_foreign(self, x):
        self._append(self.random.choice(FOREIGN), x)

    def _draw_norm(self, x):
        layers = [self._module("BatchNorm", x.channels)] * 3
        if x.grid not in self.small_grids:
            layers += [
                self._module("InstanceNorm", x.channels, affine=True),
                nn.GroupNorm(2 - x.channels % 2, x.channels),
            ]
        self._append(self.random.choice(layers), x)

    def _draw_channels_last(self, x):
        filters, last, offered = self._width(), (0, *range(2, self.rank + 2), 1), [*self.values]
        y = self._append(lambda x: x.permute(last), x)
        if x.channels > 4 and self.random.random() < 0.5:  # The deviation of a few channels can be nearly 0.
            y = self._append(nn.LayerNorm(x.channels, eps=0.01), y)
        y = self._append(nn.Linear(x.channels, filters), y, channels=filters)
        y = self._append(self.random.choice([F.gelu, partial(F.softmax, dim=-1), lambda x: x * 0.5]), y)
        self.values = [*offered, self._append(lambda x: x.permute(0, len(last) - 1, *range(1, len(last) - 1)), y)]

    def _draw_arithmetic(self, x):
        other = self.random.choice([own for own in self.values if own[1:] == x[1:]])
        functions = [torch.add] * 3 + [torch.sub, lambda a, b: a * b.sigmoid(), lambda a, b: a / (b * b + 1)]
        self._append(self.random.choice(functions), *self.random.sample([x, other], 2))

    def _draw_broadcast(self, x):
        axes = self.random.sample(range(self.rank + 2), self.random.randint(1, self.rank + 1))
        function = self.random.choice([torch.sub, torch.mul])
        self._append(lambda x: function(x, x.mean(axes, keepdim=True).tanh()), x)

    def _draw_softmax(self, x):
        self._append(partial(F.softmax, dim=self.random.randrange(self.rank + 2)), x)

    def _draw_pad(self, x):
        mode = "constant" if x.grid in self.small_grids else self.random.choice(["constant", "reflect", "replicate"])
        amounts, value = [self.random.randint(0, 2) for _ in range(2 * self.rank)], self.random.choice([0.0, 0.5])
        self._append(partial(F.pad, pad=amounts, mode=mode, value=value if mode == "constant" else None), x, grid="new")

    def _draw_concatenation(self, x):
        parts = [
            x,
            *self.random.choices([own for own in self.values if own.grid == x.grid], k=self.random.randint(1, 2)),
        ]
        self.random.shuffle(parts)
        if (channels := sum(own.channels for own in parts)) <= 80:
            self._append(lambda *parts: torch.cat(parts, 1), *parts, channels=channels)

    def _draw_split(self, x):
        if x.channels % 2 == 0:
            for half in range(2):
                self._append(lambda x, half=half: x.split(x.shape[1] // 2, 1)[half], x, channels=x.channels // 2)

    def _draw_slice(self, x):
        if x.grid not in self.small_grids:
            step = self.random.choice([1, 2])
            self._append(lambda x: x[..., 1::step], x, grid="small")

    def _draw_reshape(self, x):
        if x.channels % 2 == 0:  # This is ShuffleNet's shuffle.
            half = x.channels // 2
            self._append(lambda x: x.reshape(x.shape[0], 2, half, -1).transpose(1, 2).reshape(x.shape), x)

    def _draw_resize(self, x):
        linear = {
            "mode": ["linear", "bilinear", "trilinear"][self.rank - 1],
            "align_corners": self.random.random() < 0.5,
        }
        if x.grid == 0 or x.grid in self.small_grids:
            self._append(partial(F.interpolate, scale_factor=2.0, **self.random.choice([{}, linear])), x, grid="new")

    def _draw_pixel_shuffle(self, x):
        if self.rank == 2 and x.channels % 4 == 0:
            self._append(nn.PixelShuffle(2), x, channels=x.channels // 4, grid="new")


def assert_agree(got, expected):
    assert len(got) == len(expected)
    for own, wanted in zip(map(torch.as_tensor, got), map(torch.as_tensor, expected), strict=True):
        torch.testing.assert_close(own, wanted, rtol=0, atol=1e-4 * max(1, float(wanted.detach().abs().max())))
