"""The networks of the `models` and `activations` benchmarks. Each takes one tensor and returns one."""

import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn
from torch.nn import functional as F


class Logits(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images):
        return self.classifier(images).logits


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Inception(nn.Module):
    def __init__(self, inputs, point, narrow, wide, second_narrow, second_wide, pooled) -> None:
        super().__init__()
        chains = [
            nn.Sequential(unit(inputs, a, 1), unit(a, b, 3)) for a, b in ((narrow, wide), (second_narrow, second_wide))
        ]
        self.branches, self.after_pool = nn.ModuleList([unit(inputs, point, 1), *chains]), unit(inputs, pooled, 1)

    def forward(self, x):
        pooled = self.after_pool(F.max_pool2d(x, 3, 1, 1, ceil_mode=True))
        return torch.cat([*(branch(x) for branch in self.branches), pooled], 1)


def googlenet() -> nn.Module:
    """The widths are those of Szegedy and others, 2014, with 3x3 kernels in place of the 5x5."""
    stages = [
        [(192, 64, 96, 128, 16, 32, 32), (256, 128, 128, 192, 32, 96, 64)],
        [
            (480, 192, 96, 208, 16, 48, 64),
            (512, 160, 112, 224, 24, 64, 64),
            (512, 128, 128, 256, 24, 64, 64),
            (512, 112, 144, 288, 32, 64, 64),
            (528, 256, 160, 320, 32, 128, 128),
        ],
        [(832, 256, 160, 320, 32, 128, 128), (832, 384, 192, 384, 48, 128, 128)],
    ]
    layers = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, ceil_mode=True), unit(64, 64, 1), unit(64, 192, 3)]
    for stage in stages:
        layers += [nn.MaxPool2d(3, 2, ceil_mode=True), *(Inception(*widths) for widths in stage)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1024, 1000))


def from_config(family: str, **settings):
    config, classifier = (getattr(transformers, family + part) for part in ("Config", "ForImageClassification"))
    return lambda: Logits(classifier(config(num_labels=1000, **settings)))


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256, 512)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return unit(inputs, outputs, 3) + unit(outputs, outputs, 3)

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skipped = []
        for block in self.down[:-1]:
            skipped.append(block(x))
            x = F.max_pool2d(skipped[-1], 2)
        x = self.down[-1](x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skipped.pop(), grow(x)], 1))
        return self.head(x)


IMAGE = 1, 3, 224, 224
NETWORKS = {
    "ResNet-50": (from_config("ResNet"), IMAGE),
    "ResNet-18": (from_config("ResNet", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]), IMAGE),
    "GoogLeNet": (googlenet, IMAGE),
    "MobileNetV2": (from_config("MobileNetV2"), IMAGE),
    "RegNetY": (from_config("RegNet"), IMAGE),
    "ConvNeXt": (from_config("ConvNext"), IMAGE),
    "PoolFormer": (from_config("PoolFormer"), IMAGE),
    "U-Net": (UNet, IMAGE),
    "HiFi-GAN": (lambda: transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig()), (1, 64, 80)),
}


def _to_unit_variance(layer: nn.Module, _, output):
    """Random weights would let the activations dwindle into subnormal numbers, which are slow."""
    for parameter in layer.parameters(recurse=False):
        parameter /= output.std()
    return output / output.std()


def save(name: str, stem: Path, open_axes: list[int] | None = None) -> None:
    """Write the network for PyTorch and for ONNX, with an input and its answer. It turns gradients off for good."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    make, shape = NETWORKS[name]
    model, x = make().eval(), torch.randn(shape)
    layers = [own for own in model.modules() if isinstance(own, nn.modules.conv._ConvNd | nn.Linear)]
    hooks = [layer.register_forward_hook(_to_unit_variance) for layer in layers]
    model(x)
    for hook in hooks:
        hook.remove()
    torch.save((model, x), f"{stem}.pt")
    np.savez(f"{stem}.npz", x=x, y=model(x))
    with warnings.catch_warnings(action="ignore"):
        settings = {"input_names": ["x"], "dynamic_axes": open_axes and {"x": open_axes}}
        torch.onnx.export(model, (x,), f"{stem}.onnx", dynamo=False, opset_version=17, **settings)


def load(stem: Path) -> tuple[nn.Module, torch.Tensor]:
    return torch.load(f"{stem}.pt", weights_only=False)
