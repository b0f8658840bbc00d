"""Measure what compiling costs, starting from an empty code cache."""

import itertools
import statistics
import sys
from functools import partial, reduce

import numpy as np

from . import arrays, peers, report
from .measure import in_fresh_process, timed

CHANNELS = 64
SIZES = list(itertools.product(range(60, 201), repeat=2))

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


def time_images(load_pool, count: int) -> list[float]:
    pool, samples = load_pool(), []
    for size in np.random.default_rng(0).permutation(SIZES)[:count].tolist():
        image = arrays.random((1, CHANNELS, *size))
        seconds, result = timed(partial(pool, image))
        np.testing.assert_array_equal(result, numpy_pool(image))
        samples.append(seconds)
    return samples


def time_first_calls(window: int) -> dict[str, float]:
    import sash

    times = {}
    for function, stride, dtype, layout in itertools.product(FUNCTIONS, STRIDES, DTYPES, arrays.LAYOUTS):
        # Wide and padded, so that the edges and the interior are all compiled; low, so that running adds little.
        x = arrays.random((1, 16, 4, window + 200), layout, dtype)
        call = partial(getattr(sash, function), x, window, stride=stride, padding="same")
        times[f"{function}, stride {stride}, {dtype}, {layout}"] = timed(call)[0]
    return times


def milliseconds(*seconds: float) -> list[str]:
    return [f"{each * 1e3:,.1f}" for each in seconds]


def run(images: int, windows: list[int]) -> None:
    if images > len(SIZES):
        sys.exit(f"--images {images} is more than the {len(SIZES)} sizes there are.")
    versions = {name: number for name, number in peers.installed().items() if name == "PyTorch"}
    report.print_setup(versions)

    rows = []
    for name, load_pool in {"PyTorch": pytorch_pool, "sash": sash_pool}.items():
        if name == "sash" or name in versions:
            samples = in_fresh_process(time_images, load_pool, images)
            rows.append([name, *milliseconds(sum(samples), statistics.median(samples), max(samples))])
    caption = (
        f"Milliseconds for a 3x3 max pool at stride 2 over {images} float32 channels-first images of {CHANNELS} "
        "channels, each of another size from 60 to 200 a side. Compiling counts; imports and making the images do not."
    )
    report.print_table(caption, ["Library", "Total", "Median call", "Slowest call"], rows)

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
