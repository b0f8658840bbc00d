"""Convolution layers of the kinds that common networks are made of."""

from .workload import Workload


def layer(name: str, op: str, shape: tuple[int, ...], weight: tuple[int, ...], **arguments) -> Workload:
    return Workload(name, op, [shape, weight], arguments)


WORKLOADS = [
    layer("stem-7x7", "conv2d", (1, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
    layer("3x3-56", "conv2d", (1, 64, 56, 56), (64, 64, 3, 3), padding=1),
    layer("3x3-14-b8", "conv2d", (8, 256, 14, 14), (256, 256, 3, 3), padding=1),
    layer("3x3-s2", "conv2d", (1, 128, 56, 56), (128, 128, 3, 3), stride=2, padding=1),
    layer("1x1", "conv2d", (1, 256, 56, 56), (64, 256, 1, 1)),
    layer("atrous", "conv2d", (1, 256, 33, 33), (256, 256, 3, 3), padding=6, dilation=6),
    layer("depthwise-3", "conv2d", (1, 144, 56, 56), (144, 1, 3, 3), padding=1, groups=144),
    layer("depthwise-7", "conv2d", (8, 96, 56, 56), (96, 1, 7, 7), padding=3, groups=96),
    layer("grouped", "conv2d", (1, 256, 28, 28), (256, 8, 3, 3), padding=1, groups=32),
    layer("audio-1d", "conv1d", (1, 80, 3000), (384, 80, 3), padding=1),
    layer("unet-3d", "conv3d", (1, 32, 16, 32, 32), (32, 32, 3, 3, 3), padding=1),
    layer("dcgan-up", "conv_transpose2d", (8, 256, 16, 16), (256, 128, 4, 4), stride=2, padding=1),
    layer("unet-up", "conv_transpose2d", (1, 128, 64, 64), (128, 64, 2, 2), stride=2),
]
