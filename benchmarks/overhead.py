"""Measure what does not grow with the array: importing sash, and a call on a tiny one."""

import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np

from . import report
from .measure import in_fresh_process

_IMPORT = "import numpy, time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
STATEMENTS = ("import sash", "from sash import max_pool", "from sash.dialects import torch")


def seconds_to_import(statement: str) -> float:
    """With bytecode at hand, as pip leaves it."""
    with tempfile.TemporaryDirectory() as bytecode:
        settings = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", _IMPORT.format(statement)]
        return min(float(subprocess.check_output(command, env=settings)) for _ in range(7))


def tiny_calls() -> list[list[str]]:
    import torch
    from torch.nn import functional as stock

    import sash
    from sash.dialects import torch as dialect
    from sash.torch import functional as ours

    x, weight = np.ones((1, 2, 8, 8), np.float32), np.ones((2, 2, 3, 3), np.float32)
    arrays, table = (x, weight), []
    tensors = tuple(map(torch.from_numpy, arrays))
    for name, plain, inputs, arguments in (
        ("max_pool2d", sash.max_pool, 1, [2]),
        ("avg_pool2d", sash.avg_pool, 1, [2]),
        ("adaptive_avg_pool2d", sash.adaptive_avg_pool, 1, [3]),
        ("conv2d", sash.conv, 2, []),
    ):
        op = getattr(dialect, name)(*arguments)
        calls = (
            (getattr(stock, name), [*tensors[:inputs], *arguments]),
            (op.bind(weight) if inputs == 2 else op, [x]),
            (plain, [*arrays[:inputs], *arguments]),
            (getattr(ours, name), [*tensors[:inputs], *arguments]),
        )
        timers = [timeit.Timer("call(*given)", globals={"call": call, "given": given}) for call, given in calls]
        rounds = [[timer.timeit(1000) for timer in timers] for _ in range(15)]
        table.append([name, *(f"{seconds * 1e3:.1f}" for seconds in np.min(rounds, axis=0))])
    return table


def run() -> None:
    report.print_setup()
    imports = [[f"`{statement}`", f"{seconds_to_import(statement) * 1e3:.0f}"] for statement in STATEMENTS]
    report.print_table("Milliseconds beyond NumPy's import, the best of 7.", ["Statement", "Time"], imports)
    header = ["Function", "PyTorch", "Operation or bound layer", "Plain function", "sash.torch"]
    report.print_table("Microseconds for a warm call on 1x2x8x8, the best of 15.", header, in_fresh_process(tiny_calls))
