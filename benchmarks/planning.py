"""Measure what a new size of input costs a layer whose kernels are loaded."""

import statistics
from functools import partial
from itertools import product

import numpy as np

from . import report
from .measure import timed

CHANNELS = 64
SIZES = list(product(range(20, 60), range(70, 100, 3)))


def layers() -> dict:
    """For each layer, a function from a shape to its problem, and one from that to its program."""
    from sash.dialects import torch
    from sash.jit.target import current_target
    from sash.pooling.planning import Options
    from sash.programs import convolution, pooling
    from sash.runtime.layout import Layout

    dtype, target = np.dtype(np.float32), current_target()

    def pool(op):
        order = 0, 1, 2, 3
        plan = partial(pooling.forward, options=Options(order), result_order=order, target=target)
        return lambda shape: op.resolve_shape(shape, dtype), plan

    def convolve(op, weight):
        resolve = partial(op.resolve_shapes, weight_shape=weight, bias_shape=None, dtype=dtype)
        pitches = Layout.dense(resolve((1, CHANNELS, 9, 9)).weight_shape, dtype).pitches
        arrangement = convolution.Arrangement(False, pitches, True)
        return resolve, lambda problem: convolution.forward(problem, arrangement, True, target)

    return {
        "3x3 convolution": convolve(torch.conv2d(padding=1), (64, 64, 3, 3)),
        "3x3 convolution at stride 2": convolve(torch.conv2d(2, 1), (64, 64, 3, 3)),
        "1x1 convolution": convolve(torch.conv2d(), (64, 64, 1, 1)),
        "4x4 transposed convolution": convolve(torch.conv_transpose2d(2, 1), (64, 64, 4, 4)),
        "3x3 depthwise convolution": convolve(torch.conv2d(1, 1, groups=64), (64, 1, 3, 3)),
        "3x3 maximum at stride 2": pool(torch.max_pool2d(3, 2, 1)),
        "13x13 average": pool(torch.avg_pool2d(13, 1, 6)),
        "Global average": pool(torch.adaptive_avg_pool2d(1)),
    }


def run() -> None:
    from sash.codegen import schedule

    rows = []
    for name, (resolve, plan) in layers().items():
        plan(resolve((1, CHANNELS, 56, 56)))
        loaded, rounds = len(schedule._loaded), []
        for _ in range(5):  # No cache of programs lies on this path, so every round plans every size anew.
            resolving, problems = zip(*(timed(partial(resolve, (1, CHANNELS, *size))) for size in SIZES), strict=True)
            rounds.append(
                [statistics.median(own) for own in (resolving, [timed(partial(plan, p))[0] for p in problems])]
            )
        rows.append(
            [name, *(f"{seconds * 1e6:.0f}" for seconds in np.min(rounds, 0)), str(len(schedule._loaded) - loaded)]
        )
    report.print_setup()
    caption = (
        f"Microseconds for a new size, over {len(SIZES)} channels-first sizes of {CHANNELS} channels: the median in "
        "the best round of 5. The last column counts the functions compiled after the first size."
    )
    report.print_table(caption, ["Layer", "Placing the windows", "Planning", "Further functions"], rows)
