"""Measure the error of float32 convolution against float64, with Winograd on and off."""

import numpy as np

from . import arrays, report
from .convolution_workloads import WORKLOADS
from .measure import in_fresh_process
from .workload import Workload


def errors(workload: Workload) -> list[float]:
    """With Winograd on, then off: the worse of the two layouts."""
    import sash

    op = workload.operation()
    exact = sash.reference.evaluate(
        op, *(array.astype(np.float64) for array in workload.make_inputs(arrays.LAYOUTS[0]))
    )
    found = []
    for winograd in (True, False):
        sash.set_winograd(winograd)
        worst = np.max([np.abs(op(*workload.make_inputs(layout)) - exact).max() for layout in arrays.LAYOUTS])
        found.append(float(worst / np.abs(exact).max()))
    return found


def run() -> None:
    rows = [[each.name, *(f"{error:.1e}" for error in in_fresh_process(errors, each))] for each in WORKLOADS]
    report.print_setup()
    caption = (
        "The largest error of float32 over the largest output, against the float64 reference, for normally "
        "distributed inputs and weights in either layout. The columns are equal where Winograd is not chosen."
    )
    report.print_table(caption, ["Workload", "Winograd on", "Winograd off"], rows)
