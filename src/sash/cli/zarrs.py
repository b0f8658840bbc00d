"""Zarr arrays in folders, of format 2 or 3. Zarr itself is imported only to open one."""

import functools
import json
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product, takewhile
from math import prod
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from sash.chunked import Region
from sash.chunked.tasks import region_of
from sash.cli.conventions import Coding
from sash.cli.files import reading
from sash.errors import SashError, require_extra
from sash.geometry.axes import Shape, ceil_div, inside
from sash.ops.operation import blaming
from sash.problems import Array, DType
from sash.runtime.lazy import cached_property

Format = Literal[2, 3]

_METADATA = ("zarr.json", ".zarray")
_MOST_LISTED = 12
MOST_CHUNK_BYTES, _MOST_CHUNKS = 2**31, 2**26
# A block's border costs a whole chunk of each neighbour, so the chunks last decoded are kept. Not small ones: a block
# holds many of those, and Zarr is faster when asked for them all at once.
_KEPT_BYTES = 256 * 2**20
_SMALLEST_KEPT = 2**20


def is_zarr(folder: Path) -> bool:
    """An array or a group."""
    return any((folder / name).is_file() for name in (*_METADATA, ".zgroup"))


def is_zarr_array(folder: Path) -> bool:
    """Told without Zarr, which an output in .npy does not need."""
    try:
        return (folder / ".zarray").is_file() or json.loads((folder / "zarr.json").read_bytes())["node_type"] == "array"
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return False


def reconsolidate(array: Path) -> None:
    """A group above may hold a copy of its members' metadata, which readers believe in place of the array's own."""
    import zarr

    for group in takewhile(is_zarr, array.parents):
        try:
            if open_node(group).metadata.consolidated_metadata is not None:
                with warnings.catch_warnings(action="ignore"):  # about drafts, and that format 3 does not specify it
                    zarr.consolidate_metadata(group)
        except Exception as error:  # any member's metadata may be damaged
            raise SashError(
                f"{array} is written, but the consolidated metadata of {group} could not be updated: {error!s:.200}. "
                "Call zarr.consolidate_metadata on that group."
            ) from None


def open_node(path: Path) -> Any:
    require_extra("dask", "dask", "zarr")
    import zarr

    # Zarr asks its callers to opt in to rectilinear chunks, whose format is new.
    with reading(path), zarr.config.set({"array.rectilinear_chunks": True}):
        return zarr.open(path.absolute(), mode="r")


@dataclass(frozen=True)
class ZarrArray:
    path: Path  # absolute, as a worker has a working folder of its own
    array: Any
    coding: Coding | None = None  # What is read is decoded.

    @classmethod
    def open(cls, path: Path) -> Self:
        if not is_zarr(path):
            raise SashError(f"{path} is a folder, but not a Zarr array. Name a .npy file or a Zarr array.")
        node = open_node(path)
        if hasattr(node, "shape"):
            with reading(path), blaming(f"cannot read {path}"):
                opened = cls(path.absolute(), node, Coding.of(node))
                opened._require_within_limits()
                return opened
        with reading(path), warnings.catch_warnings(action="ignore"):  # about files that are no part of the group
            names = sorted(name for name, member in node.members(max_depth=None) if hasattr(member, "shape"))
        listed = ", ".join(str(path / name) for name in names[:_MOST_LISTED])
        more = f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
        advice = f"Name one of its arrays: {listed}{more}." if names else "It holds none."
        raise SashError(f"{path} is a Zarr group, not an array. {advice}")

    @classmethod
    def create(cls, path: Path, options: Mapping[str, Any]) -> Self:
        """With its metadata under another name, so that nothing can open it until `seal` puts that back."""
        import zarr

        array = zarr.create_array(path, **options)
        metadata = path / _METADATA[options["zarr_format"] == 2]
        metadata.rename(path / "unsealed")
        return cls(path, array)

    def seal(self) -> None:
        (self.path / "unsealed").rename(self.path / _METADATA[self.version == 2])

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.coding.dtype if self.coding else self.array.dtype
        return dtype

    @cached_property
    def chunks(self) -> Shape:
        """Of rectilinear chunks, the longest."""
        try:
            return tuple(self.array.chunks)
        except NotImplementedError:
            return tuple(max(lengths, default=1) for lengths in self.array.read_chunk_sizes)

    @property
    def shards(self) -> Shape | None:
        """Rectilinear ones do not count, as they suit only this array's shape."""
        with suppress(NotImplementedError):
            return self.array.shards  # type: ignore[no-any-return]
        return None

    def _require_within_limits(self) -> None:
        np.broadcast_to(np.empty((), self.dtype), self.shape)  # This refuses a shape that no array can have.
        if self._chunk_bytes > MOST_CHUNK_BYTES:
            raise SashError(f"its chunks of {self._chunk_bytes:,} bytes are past the limit of 2**31. Rechunk it.")
        if (count := prod(map(ceil_div, self.shape, self.chunks))) > _MOST_CHUNKS:
            raise SashError(f"its {count:,} chunks are past the limit of 2**26. Work on parts of it.")

    @property
    def version(self) -> Format:
        return 2 if self.array.metadata.zarr_format == 2 else 3

    def read(self, region: Region) -> Array:
        return self.coding.decoded(self._stored(region)) if self.coding else self._stored(region)

    def _stored(self, region: Region) -> Array:
        with reading(self.path):
            self.path.stat()  # where the folder is missing, as on a worker that lacks the disk, Zarr gives fill values
            edges = zip(region, self.chunks, self.shape, strict=True)
            aligned = all(
                cut.start % step == 0 and (cut.stop % step == 0 or cut.stop == size) for cut, step, size in edges
            )
            if aligned or self._chunk_bytes < _SMALLEST_KEPT:
                return np.asarray(self.array[region])
            return self._from_kept_chunks(region)

    def _from_kept_chunks(self, region: Region) -> Array:
        cells = [range(cut.start, cut.stop) for cut in region]
        block, steps = np.empty([*map(len, cells)], self.array.dtype, self.array.order), self.chunks
        starts = (range(axis.start // step * step, axis.stop, step) for axis, step in zip(cells, steps, strict=True))
        for corner in product(*starts):
            chunk = [range(start, start + step) for start, step in zip(corner, steps, strict=True)]
            shared = [inside(axis, whole.start, whole.stop) for axis, whole in zip(cells, chunk, strict=True)]
            block[region_of(shared, [axis.start for axis in cells])] = self._decoded(*chunk)[region_of(shared, corner)]
        return block

    @property
    def _chunk_bytes(self) -> int:
        return prod(self.chunks) * self.dtype.itemsize

    @cached_property
    def _decoded(self) -> Callable[..., Array]:
        return functools.lru_cache(_KEPT_BYTES // self._chunk_bytes)(lambda *chunk: self.array[region_of(chunk)])

    def __reduce__(self) -> tuple[type[Self], tuple[Path, Any, Coding | None]]:
        return type(self), (self.path, self.array, self.coding)  # without the kept chunks

    def write(self, region: Region, block: Array) -> None:
        (self.path / "unsealed").stat()  # Zarr would make the folder anew, on a worker's own disk or after a failure
        self.array[region] = block
