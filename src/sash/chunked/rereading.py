"""Chunks that a task can read for itself.

A chunk that gives borders to its neighbours would wait in memory for theirs, and so would a whole slab of the array.
If it comes straight from a file, it is read once for the borders and dropped, and again by the task that uses it.
"""

# mypy: allow-untyped-calls

import operator
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.task_spec import DataNode, Task, TaskRef

# A smaller array may wait in memory, all of it.
LEAST_BYTES = 256 * 2**20
_MOST_LAYERS = 8

# Only what is cheap and gives the same cells every time. A user's own function need be neither.
_READS = (da.core.getter, da.core.getter_nofancy, da.core.getter_inline)
_FILES = ("numpy", "zarr", "h5py")  # An array of another package may be a stream, or draw its cells anew.
_SEEDED = ("_apply_random", "_apply_random_func")  # These get a seed. `choice` gets a generator, which a call moves on.
_STEPS = (da.chunk.getitem, da.chunk.astype, np.transpose, operator.add, operator.sub, operator.mul, operator.truediv)


def rereads(x: da.core.Array) -> dict[Any, Task]:
    """For each chunk that can be read again, its steps from the source as one task."""
    layers = x.dask.layers
    if x.nbytes < LEAST_BYTES or len(layers) > _MOST_LAYERS or any(layer.annotations for layer in layers.values()):
        return {}
    keys = set(flatten(x.__dask_keys__()))
    tasks = dict(x.dask.cull(keys))
    return {key: task for key in keys if (task := _inlined(tasks, key)) and task.dependencies <= layers.keys()}


def _inlined(tasks: Mapping[Any, Any], key: Any) -> Task | None:
    task = tasks[key]
    if not isinstance(task, Task):
        return None
    if task.func in _READS:
        source = tasks.get(task.args[0].key) if isinstance(task.args[0], TaskRef) else task.args[0]
        source = source.value if isinstance(source, DataNode) else source
        return task if type(source).__module__.partition(".")[0] in _FILES else None
    if getattr(task.func, "__module__", None) == "dask.array.random" and task.func.__name__ in _SEEDED:
        return task
    if task.func not in _STEPS or len(task.dependencies) != 1:
        return None
    (source,) = task.dependencies
    inner = _inlined(tasks, source)
    return inner and task.substitute({source: inner})
