"""An operation from files to files, a block at a time, on this machine's threads or on a Dask cluster."""

# mypy: allow-untyped-calls

import logging
import sys
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any

import click
import dask.array as da
import dask.threaded
import numpy as np
from dask.callbacks import Callback
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from sash.chunked import Region
from sash.chunked.graphs import Key, Lazy, as_lazy, from_store
from sash.cli.blocks import block_for
from sash.cli.calls import Runnable
from sash.cli.drafts import Draft, flush
from sash.cli.files import NpyFile, load, writing
from sash.cli.zarr_outputs import options_for
from sash.cli.zarrs import MOST_CHUNK_BYTES, ZarrArray
from sash.errors import SashError, require_extra
from sash.geometry.axes import ceil_div
from sash.ops.convolution import Convolve
from sash.ops.pooling import Unpool
from sash.ops.viewed import as_viewed
from sash.problems import Array
from sash.runtime.threads import get_num_threads

File = NpyFile | ZarrArray

_MOST_THREADS = 16  # each holds a block or two, and no disk feeds more
_SECONDS_TO_CONNECT = 10
MOST_BLOCKS = 2**17  # Dask's graph takes about 10 KB for each.


def lazy_results(op: Runnable, files: Sequence[File]) -> Any:
    """The input is streamed, and an unpooling's indices. Weights are loaded."""
    streamed = files[: 2 if isinstance(op, Unpool) else 1]
    loaded = [*map(load, files[len(streamed) :])]

    def lazily(blocks: Sequence[tuple[int, ...]]) -> list[Any]:
        # Nothing short of reading a file tells whether it has changed, so no two runs share a name.
        return [from_store(*pair, f"sash-read-{uuid.uuid4().hex}") for pair in zip(streamed, blocks, strict=True)]

    problem = op.resolve(*lazily([file.shape for file in streamed]), *loaded)
    block = block_for(files[0], problem, isinstance(core := as_viewed(op).core, Convolve) and core.channels_last)
    if (count := prod(map(ceil_div, files[0].shape, block))) > MOST_BLOCKS:
        raise SashError(f"the run would have {count:,} tasks that read, past the limit of 2**17. Work on parts of it.")
    return op(*lazily([block] * len(streamed)), *loaded)


def store(
    results: Sequence[Lazy], drafts: Sequence[Draft], source: File, scheduler: str | None, progress: bool
) -> None:
    """Compute the results into the drafts, which become loadable only at the end."""
    writes: dict[Key, Task] = {}
    name, arrays, files = f"sash-write-{uuid.uuid4().hex}", [], []
    for number, (array, draft) in enumerate(zip(results, drafts, strict=True)):
        array = as_lazy(array)
        if (size := prod(array.chunksize) * array.dtype.itemsize) > MOST_CHUNK_BYTES:
            raise SashError(f"one task would make {size:,} bytes, past the limit of 2**31. Ask for a smaller result.")
        with writing(draft.destination):
            array, file = _created(array, draft, source, holds_indices=number > 0)
        arrays.append(array)
        files.append(file)
        for at, region in zip(np.ndindex(*array.numblocks), da.core.slices_from_chunks(array.chunks), strict=True):
            key = (name, *at, number)
            writes[key] = Task(key, _write, file, draft, region, TaskRef((array.name, *at)))
    graph = HighLevelGraph.from_collections(name, writes, arrays).cull(set(writes))  # type: ignore[arg-type]
    with click.progressbar(length=len(graph), file=sys.stderr, hidden=not progress) as bar:
        if scheduler is None:
            _compute_here(graph, [*writes], bar.update)
        else:
            bar.length = len(writes)
            _compute_there(scheduler, graph, [*writes], bar.update)
    for file, draft in zip(files, drafts, strict=True):
        with writing(draft.destination):
            flush(file.path)
            file.seal()


def _created(array: Lazy, draft: Draft, source: File, *, holds_indices: bool) -> tuple[Lazy, File]:
    if not draft.is_zarr:
        is_fortran = isinstance(source, NpyFile) and source.fortran
        return array, NpyFile.create(draft.path, array.shape, array.dtype, is_fortran)
    block = tuple(max(lengths[0], 1) for lengths in array.chunks)
    options = options_for(draft.destination, source, array.shape, array.dtype, block, holds_indices=holds_indices)
    file = ZarrArray.create(draft.path, options)
    # Two tasks must not write into one chunk or shard, so each takes whole ones.
    units = file.shards or file.chunks
    return array.rechunk(tuple(max(length // unit, 1) * unit for length, unit in zip(block, units, strict=True))), file


def _write(file: File, draft: Draft, region: Region, block: Array) -> None:
    with writing(draft.destination):
        file.write(region, block)


def _compute_here(graph: HighLevelGraph, keys: list[Key], advance: Callable[[int], None]) -> None:
    # Leaving the executor waits for the tasks that are running, so none writes into a draft that is being removed.
    with ThreadPoolExecutor(min(get_num_threads(), _MOST_THREADS)) as threads, Callback(posttask=lambda *_: advance(1)):
        dask.threaded.get(dict(graph), keys, pool=threads)


def _compute_there(address: str, graph: HighLevelGraph, keys: list[Key], advance: Callable[[int], None]) -> None:
    require_extra("dask", "distributed")
    import distributed

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # a failure is one line
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SashError(
            f"cannot reach a scheduler at {address}: {error}. Pass the address that `dask scheduler` printed."
        ) from None
    with client:
        try:
            if not client.nthreads():  # an adaptive cluster starts them only once it has tasks
                click.echo(f"sash: waiting for a worker, as the scheduler at {address} has none yet.", err=True)
            for future in distributed.as_completed(client.get(graph, keys, sync=False), loop=client.loop):
                future.result()
                advance(1)
        except SashError:
            raise
        except Exception as error:  # whatever the cluster raises: a lost worker, or one that lacks sash
            raise SashError(
                f"the run on {address} failed: {error!r:.300}. "
                "The scheduler and every worker need this version of sash, and the files under the same paths."
            ) from None
