"""Measure the memory that a call takes beyond its output, and whether it grows with the input or over many calls."""

import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import arrays, report
from .measure import STATM, in_fresh_process, resident_bytes


@dataclass(frozen=True)
class Kind:
    shape: Callable[[int], tuple[int, ...]]  # from the scale
    function: str
    window: int | tuple[int, ...]  # of a convolution, the weight's shape
    arguments: dict
    layout: str = arrays.CHANNELS_FIRST


KINDS = {
    "3x3 maximum, channels first": Kind(lambda scale: (scale, 64, 112, 112), "max_pool", 3, {"stride": 2}),
    "3x3 average, channels last": Kind(
        lambda scale: (1, 64, 112 * scale, 112), "avg_pool", 3, {"stride": 1, "padding": 1}, arrays.CHANNELS_LAST
    ),
    "31x31 maximum of a tall plane": Kind(lambda scale: (1024 * scale, 1024), "max_pool", 31, {"stride": 1}),
    "31x31 average of a wide plane": Kind(lambda scale: (1024, 1024 * scale), "avg_pool", 31, {"stride": 1}),
    "adaptive average to 6x6": Kind(lambda scale: (1, 64, 65 * scale, 65), "adaptive_avg_pool", 6, {}),
    "101-point average of a signal": Kind(lambda scale: (2_000_000 * scale,), "avg_pool", 101, {"stride": 1}),
    "3x3 convolution, channels first": Kind(
        lambda scale: (1, 64, 56 * scale, 56), "conv", (64, 64, 3, 3), {"padding": 1}
    ),
    "3x3 convolution, channels last": Kind(
        lambda scale: (1, 64, 56, 56 * scale), "conv", (64, 64, 3, 3), {"padding": 1}, arrays.CHANNELS_LAST
    ),
    "7x7 convolution at stride 2": Kind(
        lambda scale: (1, 3, 224, 224 * scale), "conv", (64, 3, 7, 7), {"stride": 2, "padding": "same"}
    ),
    "3x3 depthwise convolution": Kind(
        lambda scale: (1, 144, 56 * scale, 56), "conv", (144, 1, 3, 3), {"padding": 1, "groups": 144}
    ),
    "4x4 transposed convolution": Kind(
        lambda scale: (1, 128, 32 * scale, 32), "conv_transpose", (128, 64, 4, 4), {"stride": 2, "padding": 1}
    ),
    "convolution of a signal": Kind(lambda scale: (1, 80, 3000 * scale), "conv", (384, 80, 3), {"padding": 1}),
}


def peaks_beyond_output(name: str, scale: int) -> list[int]:
    """Bytes in the first call, which compiles and allocates any scratch that is kept, and in the second."""
    import sash

    kind, peaks = KINDS[name], []
    x = arrays.random(kind.shape(scale), kind.layout)
    window = arrays.random(kind.window) if kind.function.startswith("conv") else kind.window
    for _ in range(2):
        tracemalloc.start()
        output = getattr(sash, kind.function)(x, window, **kind.arguments)
        peaks.append(tracemalloc.get_traced_memory()[1] - output.nbytes)
        tracemalloc.stop()
    return peaks


def _call_again(number: int) -> None:
    import sash

    sash.max_pool(_SIGNAL, 2)


def _call_on_a_new_size(number: int) -> None:
    import sash

    sash.max_pool(_SIGNAL[: 100 + number], 2)


def _call_a_new_kernel(number: int) -> None:
    import sash

    sash.max_pool(_SIGNAL, 2, dilation=1 + number)


_SIGNAL = np.ones(20_000, np.float32)
REPEATS = {
    "The same call": (_call_again, 25_000),
    "A new size each time": (_call_on_a_new_size, 2500),
    "A new kernel each time": (_call_a_new_kernel, 1250),
}


def growth(name: str) -> list[int]:
    """After each quarter of the calls. The first quarter fills the caches."""
    (call, count), sizes = REPEATS[name], []
    for quarter in range(4):
        for number in range(quarter * count, (quarter + 1) * count):
            call(number)
        sizes.append(resident_bytes())
    return sizes


def print_growth() -> None:
    rows = [
        [name, f"{4 * count:,}", *(f"{size / 2**20:.1f}" for size in in_fresh_process(growth, name))]
        for name, (_, count) in REPEATS.items()
    ]
    header = ["Calls", "Number", "A quarter", "Half", "Three quarters", "All"]
    report.print_table("Resident MiB of the process, after a share of the calls.", header, rows, labels=1)


def run() -> None:
    rows = []
    for name, kind in KINDS.items():
        for scale in (1, 10):
            peaks = in_fresh_process(peaks_beyond_output, name, scale)
            rows.append([name, report.spell(kind.shape(scale)), *(f"{peak / 1024:,.0f}" for peak in peaks)])
    report.print_setup()
    caption = (
        "Peak KiB beyond the output, float32, as tracemalloc sees it: Python's and NumPy's memory, but not LLVM's. "
        "The first call of the process also compiles. A convolution's figure includes its packed weights."
    )
    report.print_table(caption, ["Operation", "Input", "First call", "Second call"], rows, labels=2)
    if STATM.exists():
        print_growth()
