"""Measure the memory that a call takes beyond its output, and whether that grows with the input."""

import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

from . import arrays, report
from .measure import in_fresh_process


@dataclass(frozen=True)
class Kind:
    shape: Callable[[int], tuple[int, ...]]  # from the scale
    function: str
    window: int | tuple[int, ...]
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
}


def peaks_beyond_output(name: str, scale: int) -> list[int]:
    """Bytes in the first call, which compiles and allocates any scratch that is kept, and in the second."""
    import sash

    kind, peaks = KINDS[name], []
    x = arrays.random(kind.shape(scale), kind.layout)
    for _ in range(2):
        tracemalloc.start()
        output = getattr(sash, kind.function)(x, kind.window, **kind.arguments)
        peaks.append(tracemalloc.get_traced_memory()[1] - output.nbytes)
        tracemalloc.stop()
    return peaks


def run() -> None:
    rows = []
    for name, kind in KINDS.items():
        for scale in (1, 10):
            peaks = in_fresh_process(peaks_beyond_output, name, scale)
            rows.append([name, report.spell(kind.shape(scale)), *(f"{peak / 1024:,.0f}" for peak in peaks)])
    report.print_setup()
    caption = (
        "Peak KiB beyond the output, float32, as tracemalloc sees it: Python's and NumPy's memory, but not LLVM's. "
        "The first call of the process also compiles."
    )
    report.print_table(caption, ["Pooling", "Input", "First call", "Second call"], rows, labels=2)
