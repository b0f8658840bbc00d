"""Measure what compiling costs, starting from an empty code cache."""

import itertools
import statistics
import sys
from functools import partial, reduce

import numpy as np

from . import arrays, peers, report
from .convolution_workloads import WORKLOADS
from .measure import in_fresh_process, timed
from .workload import Workload

CHANNELS = 64
SIZES = list(itertools.product(range(60, 201), repeat=2))
WEIGHT_SHAPE = (CHANNELS, CHANNELS, 3, 3)

FUNCTIONS = ("max_pool", "avg_pool", "sum_pool")
STRIDES = (1, 2, 3)
DTYPES = ("float32", "float64", "uint8")


def sash_pool():
    import sash

    return lambda image: sash.max_pool(image, 3, stride=2)


def pytorch_pool():
    import torch

    return lambda image: torch.nn.functional.max_pool2d(torch.from_numpy(image), 3, stride=2).numpy()


def numpy_pool(image: np.ndarray) -> np.ndarray:
    rows = reduce(np.maximum, (image[:, :, :-2:2], image[:, :, 1:-1:2], image[:, :, 2::2]))
    return reduce(np.maximum, (rows[..., :-2:2], rows[..., 1:-1:2], rows[..., 2::2]))


def verify_pool(image: np.ndarray, result: np.ndarray) -> None:
    np.testing.assert_array_equal(result, numpy_pool(image))


def sash_convolution():
    import sash

    weight = arrays.random(WEIGHT_SHAPE)
    return lambda image: sash.conv(image, weight, padding=1)


def pytorch_convolution():
    import torch

    weight = torch.from_numpy(arrays.random(WEIGHT_SHAPE))
    return lambda image: torch.nn.functional.conv2d(torch.from_numpy(image), weight, padding=1).numpy()


def verify_convolution(image: np.ndarray, result: np.ndarray) -> None:
    """Check a grid of outputs that includes the corners: checking all of them would take NumPy minutes."""
    assert result.shape == image.shape
    padded = np.pad(image[0], ((0, 0), (1, 1), (1, 1)))
    grid = (slice(None), *np.ix_(*(np.linspace(0, size - 1, 8, dtype=int) for size in image.shape[2:])))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))[grid]
    expected = np.einsum("cyxij,fcij->fyx", windows, arrays.random(WEIGHT_SHAPE), dtype=np.float64)
    np.testing.assert_allclose(result[0][grid], expected, rtol=0, atol=1e-4 * np.abs(expected).max())


# What is run on the images: how each library loads it, and the check of a result.
TASKS = {
    "a 3x3 max pool at stride 2": ({"PyTorch": pytorch_pool, "sash": sash_pool}, verify_pool),
    f"a padded 3x3 convolution to {CHANNELS} channels": (
        {"PyTorch": pytorch_convolution, "sash": sash_convolution},
        verify_convolution,
    ),
}


def time_images(load, verify, count: int, back_to_back: bool) -> list[float]:
    """Making and checking an image between calls drives the interpreter out of the caches, as other work would."""
    call, samples = load(), []
    images = (
        arrays.random((1, CHANNELS, *size)) for size in np.random.default_rng(0).permutation(SIZES)[:count].tolist()
    )
    if back_to_back:
        images = list(images)
        samples = [timed(partial(call, image))[0] for image in images]
    for image in images:
        seconds, result = timed(partial(call, image))
        verify(image, result)
        samples.append(seconds)
    return samples[:count]


def time_first_calls(window: int) -> dict[str, float]:
    import sash

    times = {}
    for function, stride, dtype, layout in itertools.product(FUNCTIONS, STRIDES, DTYPES, arrays.LAYOUTS):
        # Wide and padded, so that the edges and the interior are all compiled; low, so that running adds little.
        x = arrays.random((1, 16, 4, window + 200), layout, dtype)
        call = partial(getattr(sash, function), x, window, stride=stride, padding="same")
        times[f"{function}, stride {stride}, {dtype}, {layout}"] = timed(call)[0]
    return times


def time_first_convolution(workload: Workload, layout: str) -> list[float]:
    """The first forward call, and the first backward one."""
    op, inputs = workload.operation(), workload.make_inputs(layout)
    seconds, output = timed(partial(op, *inputs))
    return [seconds, timed(partial(op.backward, output, *inputs))[0]]


def milliseconds(*seconds: float) -> list[str]:
    return [f"{each * 1e3:,.1f}" for each in seconds]


def run(images: int, windows: list[int]) -> None:
    if images > len(SIZES):
        sys.exit(f"--images {images} is more than the {len(SIZES)} sizes there are.")
    versions = {name: number for name, number in peers.installed().items() if name == "PyTorch"}
    report.print_setup(versions)

    for task, (loaders, verify) in TASKS.items():
        rows = []
        for name, load in loaders.items():
            if name == "sash" or name in versions:
                samples, apart = (in_fresh_process(time_images, load, verify, images, mode) for mode in (True, False))
                rows.append([name, *milliseconds(sum(samples), statistics.median(samples), max(samples), sum(apart))])
        caption = (
            f"Milliseconds for {task} over {images} float32 channels-first images of {CHANNELS} channels, each of "
            "another size from 60 to 200 a side. Compiling counts, and so do the imports that sash puts off until "
            "its first call. Importing PyTorch and making the images do not."
        )
        report.print_table(
            caption, ["Library", "Total, back to back", "Median call", "Slowest call", "Total, with work between"], rows
        )

    rows = []
    for window in windows:
        times = in_fresh_process(time_first_calls, window)
        slowest = max(times, key=times.get)
        rows.append([f"{window}x{window}", slowest, *milliseconds(times[slowest], statistics.median(times.values()))])
    caption = (
        f"Milliseconds for a first call, which bounds the time to compile, over {', '.join(FUNCTIONS)}; "
        f"strides {', '.join(map(str, STRIDES))}; {', '.join(DTYPES)}; and both layouts."
    )
    report.print_table(caption, ["Window", "Slowest case", "Slowest", "Median"], rows, labels=2)

    rows = [
        [workload.name, layout, *milliseconds(*in_fresh_process(time_first_convolution, workload, layout))]
        for workload, layout in itertools.product(WORKLOADS, arrays.LAYOUTS)
    ]
    caption = "Milliseconds for a first convolution, which bounds the time to compile. Backward computes two gradients."
    report.print_table(caption, ["Workload", "Layout", "Forward", "Backward"], rows, labels=2)
