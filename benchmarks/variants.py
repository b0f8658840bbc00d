"""Compare sash with itself: narrow types, ten times the size, one thread; and indices with PyTorch."""

import statistics
from dataclasses import replace
from functools import partial

import numpy as np

from . import arrays, convolution_workloads, pooling_workloads, report
from .measure import in_fresh_process, median_seconds, side_by_side
from .workload import Workload

NARROW_TYPES = ("uint8", "float16", "bfloat16")
GROWN = ("resnet-stem-b1", "yolo-spp13", "inception-avg", "1x1", "3x3-56", "depthwise-3")
_PAST_THE_CACHE = 2**24  # elements

Ratios = dict[str, float]


def bound(workload: Workload, layout: str):
    op, (x, *weights) = workload.operation(), workload.make_inputs(layout)
    return partial(op.bind(*weights) if weights else op, x)


def rows(workloads):
    return [(f"{each.name}, {layout}", each, layout) for each in workloads for layout in arrays.LAYOUTS]


def narrow_type(dtype: str) -> Ratios:
    import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)

    ratios = {}
    for name, workload, layout in rows(pooling_workloads.WORKLOADS):
        if dtype != "uint8" or "max" in workload.op:  # PyTorch's dialect has no average of bytes
            op, (x,) = workload.operation(), workload.make_inputs(layout)
            narrow = arrays.empty(x.shape, layout, dtype)
            narrow[...] = np.abs(x) * 40
            wide, own = side_by_side(partial(op, x), partial(op, narrow))
            ratios[name] = wide / own
    return ratios


def second_thread() -> Ratios:
    import sash

    def on(threads: int, call) -> None:
        sash.set_num_threads(threads)
        call()

    ratios = {}
    for name, workload, layout in rows(pooling_workloads.WORKLOADS + convolution_workloads.WORKLOADS):
        call = bound(workload, layout)
        one, two = side_by_side(partial(on, 1, call), partial(on, 2, call))
        ratios[name] = one / two
    return ratios


def tenfold() -> Ratios:
    """From an input that has outgrown the cache already, or the cache's speed would be what is measured."""
    ratios, workloads = {}, pooling_workloads.WORKLOADS + convolution_workloads.WORKLOADS
    for name, workload, layout in rows([each for each in workloads if each.name in GROWN]):
        (batch, channels, height, width), *weights = workload.shapes
        batch = _PAST_THE_CACHE // (channels * height * width)
        shapes = [(batch, channels, height * times, width) for times in (1, 10)]
        calls = [bound(replace(workload, shapes=[shape, *weights]), layout) for shape in shapes]
        small, large = side_by_side(*(partial(call, out=call()) for call in calls))
        ratios[name] = large / small
    return ratios


def time_indices(library: str) -> dict[str, float]:
    times = {}
    for workload in pooling_workloads.WORKLOADS:
        if "max" in workload.op:
            workload = replace(workload, arguments=workload.arguments | {"return_indices": True})
            if library == "sash":
                call = bound(workload, arrays.CHANNELS_FIRST)
            else:
                import torch

                x = torch.from_numpy(*workload.make_inputs(arrays.CHANNELS_FIRST))
                call = partial(getattr(torch.nn.functional, workload.op), x, **workload.arguments)
            times[workload.name] = median_seconds(call)
    return times


def run() -> None:
    found = {f"float32 / {dtype}": in_fresh_process(narrow_type, dtype) for dtype in NARROW_TYPES}
    theirs, ours = (in_fresh_process(time_indices, library) for library in ("PyTorch", "sash"))
    found["PyTorch / sash, maxima with indices, channels first"] = {name: theirs[name] / ours[name] for name in ours}
    found["One thread / two"] = in_fresh_process(second_thread)
    found["Ten times the height / once, into `out`"] = in_fresh_process(tenfold)
    table = []
    for title, ratios in found.items():
        ends = (f"{ratios[name]:.2f} ({name})" for name in (pick(ratios, key=ratios.get) for pick in (min, max)))
        table.append([title, str(len(ratios)), f"{statistics.geometric_mean(ratios.values()):.2f}", *ends])
    report.print_setup()
    report.print_table("Ratios of times.", ["Ratio", "Rows", "Geometric mean", "Least", "Most"], table)
