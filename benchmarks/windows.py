"""Measure how the time to filter a large image grows with the window."""

from functools import partial

import numpy as np

from . import arrays, report
from .measure import in_fresh_process, median_seconds

IMAGES = (((4096, 4096), "float32"), ((2048, 2048, 3), "uint8"))
REDUCTIONS = {"max_pool": np.max, "avg_pool": partial(np.mean, dtype=np.float64)}


def verify(result: np.ndarray, image: np.ndarray, function: str, window: int) -> None:
    """Check a grid of outputs that includes the corners: checking all of them would take NumPy minutes."""
    tolerance = 1e-4 if result.dtype.kind == "f" else 0.5  # an integer average is rounded
    grid = np.linspace(0, len(image) - window, 12, dtype=int)
    for row in grid:
        for column in grid:
            expected = REDUCTIONS[function](image[row : row + window, column : column + window], axis=(0, 1))
            np.testing.assert_allclose(result[row, column].astype(float), expected, rtol=0, atol=tolerance)


def time_windows(function: str, shape: tuple[int, ...], dtype: str, windows: list[int]) -> list[float]:
    import sash

    image, times = arrays.random(shape, dtype=dtype), []
    for window in windows:
        call = partial(getattr(sash, function), image, (window, window), stride=1, axes=(0, 1))
        verify(call(), image, function, window)
        times.append(median_seconds(call))
    return times


def run(windows: list[int]) -> None:
    rows = []
    for shape, dtype in IMAGES:
        for function in REDUCTIONS:
            times = in_fresh_process(time_windows, function, shape, dtype, windows)
            rows.append([f"{report.spell(shape)} {dtype}", function, *(f"{seconds * 1e3:,.1f}" for seconds in times)])
    report.print_setup()
    header = ["Image", "Function", *(f"{window}x{window}" for window in windows)]
    report.print_table("Milliseconds for a call at stride 1, by window.", header, rows, labels=2)
