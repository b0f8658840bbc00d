"""The networks of the `models` benchmark. Each takes a batch of images and returns one tensor."""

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


NETWORKS = {
    "ResNet-50": lambda: Logits(transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")),
    "ResNet-18": from_config("ResNet", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]),
    "PoolFormer": from_config("PoolFormer"),
    "MobileNetV2": from_config("MobileNetV2"),
    "ConvNeXt": from_config("ConvNext"),
    "GoogLeNet": googlenet,
}


def build(name: str) -> tuple[nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    model, images = NETWORKS[name](), torch.randn(2, 3, 224, 224)
    if name != "ResNet-50":  # untrained statistics would let the activations dwindle into subnormal numbers
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        with torch.no_grad():
            model.train()(images)
    return model.eval(), images[:1].clone()
