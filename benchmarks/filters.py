"""Race rolling means against bottleneck, and correlations against SciPy, OpenCV and the FFT. Time a border's cost."""

from functools import partial

import numpy as np

from . import arrays, report
from .measure import median_ratio, side_by_side, threads

SIGNAL = 10_000_000
IMAGES = (
    ((2048, 2048), "float32"),
    ((2048, 2048), "uint8"),
    ((1500, 2000, 3), "uint8"),
    ((256, 256), "float32"),
    ((64, 64), "float32"),
)
LARGE_IMAGES = (((4096, 4096), "float32"), ((4096, 4096), "uint8"), ((3000, 4000, 3), "uint8"))


def raced(calls, tolerance: float) -> list[str]:
    """The last call is sash's. All must give its result."""
    ours = calls[-1]().astype(float)
    for call in calls[:-1]:
        np.testing.assert_allclose(call(), ours, rtol=0, atol=tolerance)
    *others, own = side_by_side(*calls)
    return [*(f"{seconds * 1e3:,.3g}" for seconds in (*others, own)), f"{min(others) / own:.2f}"]


def kernel_of(*sizes: int) -> np.ndarray:
    """It is no outer product, and keeps a result within its image's range."""
    weights = np.random.default_rng(0).random(sizes)
    return (weights / weights.sum()).astype(np.float32)


def rolling_means():
    import bottleneck

    import sash

    signal = np.random.default_rng(0).random(SIGNAL)
    gaps = np.where(np.arange(SIGNAL) % 97 == 96, np.nan, signal)
    for x, skips in ((signal, False), (gaps, True)):
        for window in (100, 1000, 20_000):
            ours = partial(sash.avg_pool, x, window, stride=1, padding=((window - 1, 0),), skip_nan=skips)
            yield [str(skips), f"{window:,}", *raced([partial(bottleneck.move_mean, x, window, 1), ours], 1e-9)]


def correlations():
    import cv2
    from scipy import ndimage

    import sash

    cv2.setNumThreads(threads())
    for shape, dtype in IMAGES:
        image = arrays.random(shape, dtype=dtype)
        for kernel in (kernel_of(size, size) for size in (3, 5, 9)):
            calls = [
                partial(ndimage.correlate, image, kernel, mode="mirror", axes=(0, 1)),
                partial(cv2.filter2D, image, -1, kernel),
                partial(sash.correlate, image, kernel, axes=(0, 1), padding="same", border="reflect", dtype=dtype),
            ]
            tolerance = 1e-5 if dtype == "float32" else 1  # SciPy truncates.
            yield [f"{report.spell(shape)} {dtype}", report.spell(kernel.shape), *raced(calls, tolerance)]


def large_kernels():
    import cv2
    from scipy import signal

    import sash

    def with_opencv(image, kernel):
        return cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_CONSTANT).reshape(image.shape)

    for shape, sizes in (((2048, 2048), (11, 21, 31, 45, 63)), ((1, 4_000_000), (127, 511, 1023, 2047))):
        x = arrays.random(shape, dtype="float32")
        for kernel in (kernel_of(min(size, shape[0]), size) for size in sizes):
            calls = [
                partial(signal.oaconvolve if shape[0] == 1 else signal.fftconvolve, x, np.flip(kernel), "same"),
                partial(with_opencv, x, kernel),
                partial(sash.correlate, x, kernel, padding="same"),
            ]
            yield [report.spell(shape), report.spell(kernel.shape), *raced(calls, 1e-4)]


def borders():
    import sash

    for shape, dtype in LARGE_IMAGES:
        image = arrays.random(shape, dtype=dtype)
        options = {"stride": 1, "padding": "same", "axes": (0, 1)}
        calls = [partial(sash.max_pool, image, window, **options) for window in (3, 15, 101)]
        calls += [partial(sash.avg_pool, image, window, dtype=dtype, **options) for window in (3, 15, 101)]
        calls += [partial(sash.correlate, image, kernel_of(5, 5), dtype=dtype, **options)]
        for border in ("reflect", "wrap"):
            ratios = [median_ratio(partial(call, border=border), call, seconds=1) for call in calls]
            yield [f"{report.spell(shape)} {dtype}", border, *(f"{ratio:.2f}" for ratio in ratios)]


def run() -> None:
    report.print_setup()
    method = "the median in the best round of 3"
    report.print_table(
        f"Milliseconds for a rolling mean of {SIGNAL:,} float64 values, {method}. With `skip_nan`, one in 97 is NaN.",
        ["`skip_nan`", "Window", "bottleneck", "sash", "bottleneck / sash"],
        [*rolling_means()],
        labels=2,
    )
    report.print_table(
        f"Milliseconds for a correlation with a kernel that is no outer product, {method}.",
        ["Image", "Kernel", "SciPy", "OpenCV", "sash", "Best peer / sash"],
        [*correlations()],
        labels=2,
    )
    report.print_table(
        "Milliseconds for a large kernel in float32, timed in the same way. OpenCV uses an FFT for these.",
        ["Array", "Kernel", "SciPy's FFT", "OpenCV", "sash", "Best peer / sash"],
        [*large_kernels()],
        labels=2,
    )
    report.print_table(
        "The time with a border divided by the time without one, as the median over many turns.",
        [
            "Image",
            "Border",
            *(f"{job} of {size}" for job in ("Maximum", "Mean") for size in (3, 15, 101)),
            "5x5 kernel",
        ],
        [*borders()],
        labels=2,
    )
