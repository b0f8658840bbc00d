"""Race filters and downscales of large images against SciPy, scikit-image and OpenCV."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from . import arrays, report
from .measure import in_fresh_process, median_seconds, threads

ROUNDS = 3
IMAGES = (((4096, 4096), "float32"), ((4096, 4096), "uint8"), ((3000, 4000, 3), "uint8"))
WINDOWS = (2, 3, 15, 101)
JOBS = ("maximum filter", "mean filter", "block mean")


def with_sash(job: str, image: np.ndarray, window: int):
    import sash

    if job == "block mean":
        return partial(sash.avg_pool, image, window, axes=(0, 1), dtype=image.dtype)
    options = {"stride": 1, "axes": (0, 1), "padding": "same_lower", "border": "reflect"}
    if job == "mean filter":
        return partial(sash.avg_pool, image, window, **options, dtype=image.dtype)
    return partial(sash.max_pool, image, window, **options)


def with_scipy(job: str, image: np.ndarray, window: int):
    from scipy.ndimage import maximum_filter, uniform_filter
    from skimage.measure import block_reduce

    size = (window, window, 1)[: image.ndim]
    if job == "block mean":
        return partial(block_reduce, image, size, np.mean)
    return partial(uniform_filter if job == "mean filter" else maximum_filter, image, size)


def with_opencv(job: str, image: np.ndarray, window: int):
    import cv2

    cv2.setNumThreads(threads())
    if job == "block mean":
        size = image.shape[1] // window, image.shape[0] // window
        return partial(cv2.resize, image, size, interpolation=cv2.INTER_AREA)
    if job == "mean filter":
        return partial(cv2.blur, image, (window, window))
    return partial(cv2.dilate, image, np.ones((window, window), np.uint8))


CONTENDERS = {
    "SciPy, scikit-image": (with_scipy, "skimage"),
    "OpenCV": (with_opencv, "cv2"),
    "sash": (with_sash, "sash"),
}


def verify(result: np.ndarray, image: np.ndarray, job: str, window: int) -> None:
    """Check a grid of outputs clear of the borders, where each library has a rule of its own."""
    reduction = np.max if job == "maximum filter" else partial(np.mean, dtype=np.float64)
    tolerance = 0 if job == "maximum filter" else 1e-4 if image.dtype.kind == "f" else 2  # SciPy truncates twice
    stride, shift = (window, 0) if job == "block mean" else (1, window // 2)
    rows, columns = (np.linspace(0, (size - window) // stride, 8, dtype=int) for size in image.shape[:2])
    for row in rows:
        for column in columns:
            expected = reduction(image[row * stride :, column * stride :][:window, :window], axis=(0, 1))
            np.testing.assert_allclose(result[row + shift, column + shift], expected, rtol=0, atol=tolerance)


def time_contender(contender) -> dict[tuple[str, str, str], float]:
    times = {}
    for shape, dtype in IMAGES:
        whole = arrays.random(shape, dtype=dtype)
        for job in JOBS:
            for window in WINDOWS:
                unit = window if job == "block mean" else 1  # only sash needs no whole blocks
                image = np.ascontiguousarray(whole[: shape[0] // unit * unit, : shape[1] // unit * unit])
                call = contender(job, image, window)
                verify(call(), image, job, window)
                times[f"{report.spell(shape)} {dtype}", job, str(window)] = median_seconds(call)
    return times


def run() -> None:
    present = {name: contender for name, (contender, package) in CONTENDERS.items() if find_spec(package)}
    rounds = [{name: in_fresh_process(time_contender, own) for name, own in present.items()} for _ in range(ROUNDS)]
    table, ratios = [], {}
    for row in rounds[0]["sash"]:
        best = {name: min(times[name][row] for times in rounds) for name in present}
        ratio = min((best[name] for name in best if name != "sash"), default=np.nan) / best["sash"]
        ratios[", ".join(row)] = ratio
        table.append([*row, *(f"{seconds * 1e3:,.1f}" for seconds in best.values()), f"{ratio:.2f}"])
    report.print_setup()
    caption = f"Milliseconds for a call, the median in the best round of {ROUNDS}. Results have the image's type."
    report.print_table(caption, ["Image", "Job", "Window", *present, "Best peer / sash"], table, labels=2)
    report.print_summary("Best peer / sash", ratios)
