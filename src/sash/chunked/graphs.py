"""From the pieces of each axis to a Dask graph."""

# mypy: allow-untyped-calls

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from sash.chunked import Store
from sash.chunked.cuts import Chunking, InputCells, Piece
from sash.chunked.rereading import rereads
from sash.chunked.tasks import assemble, cut_out, region_of
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.problems import DType

Lazy = da.core.Array  # This is the array of a graph of tasks. With query planning, `da.Array` is one of an expression.
Key = tuple[Any, ...]

_FAN_IN = 4  # partial results that one task merges. Each may be as large as a chunk of the result
_BORDER_SHARE = 8  # of a chunk that can be read again, no more than one cell in so many waits as a border


def as_lazy(value: Any, name: str = "the input") -> Lazy:
    """A Dask array that sash can work on, from one or from a NumPy array."""
    if isinstance(value, np.ndarray):
        value = da.core.from_array(value, chunks=-1)
    if isinstance(value, list | tuple):
        raise SashError(f"{name} is a {type(value).__name__} of Dask arrays. Join them with dask.array.stack.")
    if not isinstance(value, Lazy | da.Array):
        raise SashError(
            f"{name} is a lazy {type(value).__name__}, not a Dask array. "
            "Pass the array inside it (x.data in xarray), or compute it first."
        )
    if np.isnan(sum(value.shape)):
        raise SashError(
            f"{name} has chunks of unknown size, in a shape of {value.shape}, so its windows cannot be placed. "
            "Call x.compute_chunk_sizes() first."
        )
    cut_out(value._meta, ...)  # refuses what a task would
    if isinstance(value, Lazy):
        return value
    lowered = value.optimize()
    return Lazy(dict(lowered.__dask_graph__()), lowered.name, lowered.chunks, meta=lowered._meta)


def for_user(result: Lazy) -> Any:
    """The result as the kind of array that the user's own Dask functions take."""
    if da.Array is Lazy:
        return result
    from dask.array._array_expr._collection import from_graph

    keys = [(result.name, *at) for at in np.ndindex(*result.numblocks)]
    return from_graph(dict(result.dask), result._meta, result.chunks, keys, result.name)


def empty(shape: Shape, dtype: DType) -> Lazy:
    """The result where there is nothing to compute."""
    return as_lazy(np.zeros(shape, dtype))


class _Reads(MaterializedLayer):
    store: Store


def from_store(store: Store, block: Shape, name: str) -> Lazy:
    """A task on this array reads its own cells from the store, so no chunk waits in memory for its neighbours."""
    chunks = da.core.normalize_chunks(block, store.shape)
    regions = zip(np.ndindex(*map(len, chunks)), da.core.slices_from_chunks(chunks), strict=True)
    layer = _Reads({(name, *at): Task((name, *at), store.read, region) for at, region in regions})
    layer.store = store
    return Lazy(HighLevelGraph({name: layer}, {name: set()}), name, chunks, dtype=store.dtype)


class Graph:
    """The tasks of one operation. `description` is all that its result depends on besides the inputs."""

    def __init__(self, label: str, inputs: Sequence[Lazy], *description: object) -> None:
        self._label, self._inputs = label, inputs
        self._token = tokenize([(x.name, x.chunks, sorted(x.dask.layers)) for x in inputs], repr(description))
        self._tasks: dict[Key, Task] = {}
        self._chunkings = {x.name: [*map(Chunking, x.chunks)] for x in inputs}
        self._rereads = {key: task for x in inputs for key, task in rereads(x).items()}
        self._sources: set[Any] = set()  # the layers that hold the files which tasks read again

    def _name(self, step: str) -> str:
        return "-".join(filter(None, (self._label, step, self._token)))

    def chunkings(self, x: Lazy) -> list[Chunking]:
        return self._chunkings[x.name]

    def add(self, step: str, at: Sequence[int], function: Callable[..., Any], *arguments: object) -> TaskRef:
        """A task. Those of the step "" are the chunks of the result."""
        key: Key = (self._name(step), *at)
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def gather(self, x: Lazy, reaches: Sequence[InputCells]) -> Task:
        """An argument for `add`: the cells of x within a reach on each axis, as one array."""
        cells = [reach.cells for reach in reaches]
        if isinstance(layer := x.dask.layers.get(x.name), _Reads):
            return Task(None, layer.store.read, region_of(cells))
        places, parts, waits = [], [], any(len(reach.parts) > 1 for reach in reaches)
        for chosen in product(*(reach.parts for reach in reaches)):
            at, shared = zip(*chosen, strict=True)
            places.append(region_of(shared, [axis.start for axis in cells]))
            parts.append(self._part(x, at, shared, waits))
        return Task(None, assemble, tuple(map(len, cells)), x.dtype, places, *parts)

    def stages(self, x: Lazy, block: Sequence[Piece]) -> list[tuple[list[range], Task]]:
        """For each stage of a chunk of the result, its cells of x and the argument that gathers them."""
        return [
            ([reach.cells for reach in reaches], self.gather(x, reaches))
            for reaches in product(*(piece.reaches for piece in block))
        ]

    def _part(self, x: Lazy, at: Shape, cells: Sequence[range], waits: bool) -> Task | TaskRef:
        """Some cells of a chunk. If the task `waits` for other chunks too, they stay in memory meanwhile."""
        origin = [chunking.edges[number] for chunking, number in zip(self.chunkings(x), at, strict=True)]
        chunk, region = TaskRef((x.name, *at)), region_of(cells, origin)
        share = prod(map(len, cells)) / prod(lengths[number] for lengths, number in zip(x.chunks, at, strict=True))
        if waits and share * _BORDER_SHARE > 1 and (reread := self._rereads.get(chunk.key)):
            self._sources |= reread.dependencies
            return Task(None, cut_out, reread, region, share <= 1 / 2)
        if share > 1 / 2:
            return Task(None, cut_out, chunk, region)
        # A border is copied by a task of its own, so that the rest of its chunk is neither kept nor sent anywhere.
        ends = [end for axis in cells for end in (axis.start, axis.stop)]
        return self.add("border", ([*self._chunkings].index(x.name), *ends), cut_out, chunk, region, True)

    def merged(self, at: Shape, merge: Callable[..., Any], partials: Sequence[TaskRef], *first: object) -> TaskRef:
        """All partial results in one, through a tree of calls to merge(*first, *some_partials)."""
        level = 0
        while len(partials) > 1:
            groups = [partials[start : start + _FAN_IN] for start in range(0, len(partials), _FAN_IN)]
            partials = [
                self.add("merge", (*at, level, number), merge, *first, *group) if len(group) > 1 else group[0]
                for number, group in enumerate(groups)
            ]
            level += 1
        return partials[0]

    def result(self, pieces: Sequence[Sequence[Piece]], dtype: DType) -> Lazy:
        chunks = tuple(tuple(len(piece.outputs) for piece in axis) for axis in pieces)
        graph = HighLevelGraph.from_collections(self._name(""), self._tasks, self._inputs)  # type: ignore[arg-type]
        graph.dependencies[self._name("")] |= self._sources
        return Lazy(graph, self._name(""), chunks, meta=np.empty((0,) * len(chunks), dtype))

    def results(self, pieces: Sequence[Sequence[Piece]], dtypes: Sequence[DType]) -> list[Lazy]:
        """Where each chunk's task gives a tuple of values and indices."""
        pairs, arrays = self.result(pieces, dtypes[0]), []
        for number, (step, dtype) in enumerate(zip(("values", "indices"), dtypes, strict=True)):
            name = self._name(step)
            tasks = {
                (name, *at): Task((name, *at), getitem, TaskRef((pairs.name, *at)), number)
                for at in np.ndindex(*pairs.numblocks)
            }
            graph = HighLevelGraph.from_collections(name, tasks, [pairs])  # type: ignore[arg-type, list-item]
            arrays.append(Lazy(graph, name, pairs.chunks, meta=np.empty((0,) * pairs.ndim, dtype)))
        return arrays


def blocks(pieces: Sequence[Sequence[Piece]]) -> Iterator[tuple[Shape, tuple[Piece, ...]]]:
    """Each chunk of the result: its position, and its piece of each axis."""
    return zip(np.ndindex(*map(len, pieces)), product(*pieces), strict=True)
