"""Pool a file that is larger than the memory used, beside Dask's coarsen and scikit-image's block_reduce."""

import math
import os
import re
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from . import report
from .measure import in_fresh_process, threads, timed

ROUNDS = 3
PLANE = (1000, 1000)  # of float32, so 4 MB
CHUNKS = (20, 200, 1000)
BLOCK = (4, 4, 4)
MEAN, OVERLAPPING = f"avg_pool({BLOCK})", "max_pool((5, 5, 5), stride=4, padding=2)"


class Mapped:
    """A .npy file as Dask takes it. It is mapped anew for each chunk, as mapped pages count as memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        mapped = np.load(path, "r")
        self.shape, self.dtype, self.ndim = mapped.shape, mapped.dtype, mapped.ndim

    def __getitem__(self, region):
        return np.array(np.load(self.path, "r")[region])

    def __setitem__(self, region, block):
        np.load(self.path, "r+")[region] = block


def write_volume(path: Path, planes: int) -> None:
    plane = np.random.default_rng(0).random(PLANE, np.float32)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (planes, *PLANE)})
        for number in range(planes):
            file.write(plane * np.float32(1 + number % 7))
        file.flush()
        os.fsync(file.fileno())  # or the first contender would wait for the disk


def through_dask(apply, source: Path, output: Path) -> int:
    import dask.array as da

    result = apply(da.from_array(Mapped(source), CHUNKS, meta=np.empty((0, 0, 0), np.float32)))
    np.lib.format.open_memmap(output, "w+", result.dtype, result.shape)
    result.store(Mapped(output), lock=False, num_workers=threads())
    return len(result.dask)


def sash_run(call: str, source: Path, output: Path) -> None:
    from sash.cli.commands.run import command

    command.main([call, str(source), "-o", str(output), "--no-progress"], standalone_mode=False)


def sash_on_dask(call: str, source: Path, output: Path) -> int:
    from sash.cli.calls import parse_call

    return through_dask(parse_call(call), source, output)


def coarsen(call: str, source: Path, output: Path) -> int:
    import dask.array as da

    return through_dask(lambda x: da.coarsen(np.mean, x, dict(enumerate(BLOCK))), source, output)


def block_reduce(call: str, source: Path, output: Path) -> None:
    import skimage.measure

    np.save(output, skimage.measure.block_reduce(np.load(source, "r"), BLOCK, np.mean))


CONTENDERS = {
    MEAN: {
        "sash run": sash_run,
        "sash on a Dask array": sash_on_dask,
        "dask.array.coarsen": coarsen,
        "skimage.measure.block_reduce": block_reduce,
    },
    OVERLAPPING: {"sash run": sash_run, "sash on a Dask array": sash_on_dask},
}


def measure(contender, call: str, source: Path, warm_up: Path, output: Path) -> tuple[float, int, int | None]:
    """The seconds, the process's peak of resident bytes, and the tasks in the graph."""
    contender(call, warm_up, output)  # imports and compiles
    seconds, tasks = timed(lambda: contender(call, source, output))
    return seconds, 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]), tasks


def run(megabytes: int, folder: str | None) -> None:
    step = 10 * BLOCK[0]  # so that a tenth is whole blocks too, which coarsen needs
    planes = math.ceil(megabytes * 1e6 / (4 * math.prod(PLANE)) / step) * step
    peers = {"dask": version("dask")} | ({"scikit-image": version("scikit-image")} if find_spec("skimage") else {})
    rows = []
    with tempfile.TemporaryDirectory(prefix="sash-large-", dir=folder) as name:
        warm_up, tenth, whole, output, first = (Path(name, f"{number}.npy") for number in range(5))
        for path, count in (warm_up, CHUNKS[0]), (tenth, planes // 10), (whole, planes):
            write_volume(path, count)
        for call, contenders in CONTENDERS.items():
            for label, contender in contenders.items():
                if contender is block_reduce and "scikit-image" not in peers:
                    rows.append([f"`{call}`", f"{label} (not installed)", *[""] * 7])
                    continue
                (short, low, few), (long, peak, many) = (
                    min(in_fresh_process(measure, contender, call, source, warm_up, output) for _ in range(ROUNDS))
                    for source in (tenth, whole)
                )
                if contender is sash_run:
                    output.replace(first)
                elif not np.allclose(np.load(output), np.load(first), rtol=1e-5):
                    raise SystemExit(f"{label} and sash run disagree on {call}")
                times = f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}"
                sizes = (f"{count:,.0f}" if count else "" for count in (low / 1e6, peak / 1e6, few, many))
                rows.append([f"`{call}`", label, *times, *sizes])
    report.print_setup(peers)
    caption = (
        f"From a .npy file of {report.spell((planes, *PLANE))} float32 ({4 * planes * math.prod(PLANE) / 1e9:g} GB), "
        f"and from one a tenth as long, to a .npy file: the fastest of {ROUNDS} runs. "
        "Each run has a process of its own, which has first imported "
        f"and compiled on a small file. The input is in the page cache if it fits. Dask's chunks are "
        f"{report.spell(CHUNKS)}. Memory is the resident peak, which for block_reduce includes the mapped file."
    )
    header = ["Call", "By", "Seconds, tenth", "Seconds", "Ratio", "MB, tenth", "MB", "Tasks, tenth", "Tasks"]
    report.print_table(caption, header, rows, labels=2)
