"""Pooling layers, mostly with the shapes that they have in the networks they are named after."""

from .workload import Workload


def layer(name: str, op: str, shape: tuple[int, ...], **arguments) -> Workload:
    return Workload(name, op, [shape], arguments)


WORKLOADS = [
    layer("resnet-stem-b1", "max_pool2d", (1, 64, 112, 112), kernel_size=3, stride=2, padding=1),
    layer("resnet-stem-b32", "max_pool2d", (32, 64, 112, 112), kernel_size=3, stride=2, padding=1),
    layer("googlenet-ceil", "max_pool2d", (1, 192, 56, 56), kernel_size=3, stride=2, ceil_mode=True),
    layer("googlenet-branch", "max_pool2d", (1, 480, 14, 14), kernel_size=3, stride=1, padding=1, ceil_mode=True),
    layer("squeezenet-ceil", "max_pool2d", (8, 64, 111, 111), kernel_size=3, stride=2, ceil_mode=True),
    layer("vgg", "max_pool2d", (1, 128, 112, 112), kernel_size=2, stride=2),
    layer("ceil-k7", "max_pool2d", (8, 8, 64, 64), kernel_size=7, stride=2, padding=1, ceil_mode=True),
    layer("dilated", "max_pool2d", (1, 256, 64, 64), kernel_size=3, stride=1, padding=1, dilation=2),
    layer("yolo-sppf", "max_pool2d", (1, 256, 20, 20), kernel_size=5, stride=1, padding=2),
    layer("yolo-spp13", "max_pool2d", (1, 512, 19, 19), kernel_size=13, stride=1, padding=6),
    layer("keypoint-nms", "max_pool2d", (1, 1, 480, 640), kernel_size=9, stride=1, padding=4),
    layer("inception-avg", "avg_pool2d", (1, 288, 35, 35), kernel_size=3, stride=1, padding=1),
    layer("poolformer", "avg_pool2d", (8, 64, 56, 56), kernel_size=3, stride=1, padding=1, count_include_pad=False),
    layer("resnet-d", "avg_pool2d", (8, 256, 57, 57), kernel_size=2, stride=2, ceil_mode=True, count_include_pad=False),
    layer("ssim-box", "avg_pool2d", (1, 3, 512, 512), kernel_size=11, stride=1),
    layer("global", "adaptive_avg_pool2d", (8, 2048, 7, 7), output_size=1),
    layer("pspnet", "adaptive_avg_pool2d", (1, 2048, 65, 65), output_size=6),
    layer("adaptive-max", "adaptive_max_pool2d", (8, 256, 38, 50), output_size=7),
    layer("audio-1d", "max_pool1d", (8, 128, 4000), kernel_size=4, stride=4),
    layer("video-3d", "max_pool3d", (1, 64, 16, 56, 56), kernel_size=3, stride=2, padding=1),
]
