import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import numpy as np

from sash.cli.calls import Runnable, parse_call
from sash.cli.drafts import drafting, names_zarr
from sash.cli.failures import tell
from sash.cli.files import NpyFile, load, writing
from sash.cli.zarr_outputs import remark_on
from sash.cli.zarrs import ZarrArray
from sash.errors import SashError, require_extra
from sash.problems import Array, result_bytes

_FILE = click.Path(path_type=Path, readable=False)  # `files` does the checking

# Up to here, importing Dask would take longer than the run.
STREAMED_FROM_BYTES = 64 * 2**20


@click.command("run")
@click.argument("call")
@click.argument("inputs", nargs=-1, required=True, type=_FILE)
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    required=True,
    type=_FILE,
    help="The .npy file or .zarr array to write. Give a second for indices.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster whose workers see the same files.")
@click.option("--progress/--no-progress", default=None, help="Show a bar while streaming. By default, on a terminal.")
def command(
    call: str, inputs: tuple[Path, ...], outputs: tuple[Path, ...], scheduler: str | None, progress: bool | None
) -> None:
    """Apply CALL to INPUTS, which are .npy files or Zarr arrays. Large ones are streamed.

    \b
    sash run 'torch.max_pool2d(3, stride=2, ceil_mode=True)' in.npy -o out.npy
    sash run 'avg_pool((2, 2, 2))' volume.zarr -o half.zarr
    sash run 'correlate(padding="same")' in.npy kernel.npy -o out.npy
    sash run 'conv(stride=2, padding="same")' in.npy weight.npy bias.npy -o out.npy
    """
    op = parse_call(call)
    files = [ZarrArray.open(path) if path.is_dir() else NpyFile.open(path) for path in inputs]
    plain = [file for file in files if isinstance(file, NpyFile)]
    with_zarr = len(plain) < len(files) or any(map(names_zarr, outputs))
    if not with_zarr and scheduler is None and not (find_spec("dask") and _is_large(op, plain)):
        _save(_one_each(op, op(*map(load, plain)), outputs), outputs)
        return
    require_extra("dask", "dask", *["zarr"] * with_zarr)
    from sash.cli import streaming

    results = _one_each(op, streaming.lazy_results(op, files), outputs)
    with drafting(outputs) as drafts:
        streaming.store(results, drafts, files[0], scheduler, sys.stderr.isatty() if progress is None else progress)
    tell(*filter(None, [remark_on(draft.destination) for draft in drafts if draft.is_zarr]))


def _is_large(op: Runnable, files: Sequence[NpyFile]) -> bool:
    """By the inputs or by the result."""
    if sum(file.end for file in files) > STREAMED_FROM_BYTES:
        return True
    return result_bytes(op.resolve(*map(load, files))) > STREAMED_FROM_BYTES


def _one_each(op: Runnable, result: Any, outputs: Sequence[Path]) -> tuple[Any, ...]:
    arrays = result if isinstance(result, tuple) else (result,)
    if len(arrays) != len(outputs):
        advice = "values and indices. Pass -o twice" if len(arrays) == 2 else "one array. Pass -o once"
        raise SashError(f"{op} gives {advice}, in place of the {len(outputs)} given.")
    return arrays


def _save(arrays: Sequence[Array], outputs: Sequence[Path]) -> None:
    with drafting(outputs) as drafts:
        for array, draft in zip(arrays, drafts, strict=True):
            with writing(draft.destination), draft.path.open("wb") as file:
                np.save(file, array, allow_pickle=False)
                file.flush()
                # NumPy writes through a C stream of its own, and can miss a failure in the last bytes.
                if os.fstat(file.fileno()).st_size != file.tell():
                    raise OSError("the disk took only part of it")
