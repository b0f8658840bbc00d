"""How a Zarr output is stored: as the input is, wherever that stays true of the result."""

from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from sash.cli.conventions import DIMENSIONS, dimension_names, is_unlisted, names_for_output
from sash.cli.files import NpyFile, reading
from sash.cli.zarrs import ZarrArray, is_zarr, open_node
from sash.geometry.axes import Shape
from sash.problems import DType

# A codec that may lose digits, or that was tuned for the input's values, would change the result.
_LOSSLESS = {"blosc", "bz2", "bytes", "gzip", "lz4", "lzma", "zlib", "zstd", "adler32", "crc32", "crc32c", "fletcher32"}
_REARRANGING = {"transpose", "shuffle"}


def options_for(
    destination: Path, source: NpyFile | ZarrArray, shape: Shape, dtype: DType, block: Shape, *, holds_indices: bool
) -> dict[str, Any]:
    """The arguments of `zarr.create_array`. Where the input has no chunks to keep, each block is one."""
    groups = [*map(open_node, takewhile(is_zarr, destination.parents))]
    like = source.array if isinstance(source, ZarrArray) else None
    # The format is that of the group which it joins, else the input's, else 3.
    version = next((node.metadata.zarr_format for node in (*groups, like) if node is not None), 3)
    with reading(destination.parent):
        names = names_for_output(None if like is None else dimension_names(like), shape, destination.name, groups)
    options: dict[str, Any] = {"shape": shape, "dtype": dtype, "chunks": block, "zarr_format": version}
    if isinstance(source, ZarrArray):
        keeps_numbers = dtype == source.dtype and not holds_indices and not source.coding
        options |= _storage_of(source, version, keeps_numbers=keeps_numbers)
        if source.coding and not holds_indices:
            options["fill_value"] = np.nan
    if version == 3:
        return options | {"dimension_names": names}
    if names and None not in names:
        # xarray would take any other fill value for a mark of missing cells.
        options |= {"attributes": {DIMENSIONS: [*names]}, "fill_value": np.nan if dtype.kind == "f" else None}
    return options


def _storage_of(source: ZarrArray, version: int, *, keeps_numbers: bool) -> dict[str, Any]:
    array = source.array
    options: dict[str, Any] = {"chunks": source.chunks} | ({"fill_value": array.fill_value} if keeps_numbers else {})
    if version != array.metadata.zarr_format:
        return options
    if version == 2:
        encoding = {"name": "v2", "separator": array.metadata.dimension_separator}
        options |= {"order": array.metadata.order, "chunk_key_encoding": encoding}
    else:
        options |= {"shards": source.shards, "chunk_key_encoding": array.metadata.chunk_key_encoding}
        if keeps_numbers and _name_of(array.serializer) in _LOSSLESS:
            options["serializer"] = array.serializer
    if all(_name_of(codec) in _LOSSLESS | _REARRANGING for codec in array.compressors):
        options["compressors"] = array.compressors or None
    exact = _LOSSLESS | _REARRANGING | ({"delta"} if array.dtype.kind in "iu" else set())
    if keeps_numbers and array.filters and all(_is_exact(codec, exact) for codec in array.filters):
        options["filters"] = array.filters
    return options


def _name_of(codec: Any) -> str:
    return str(codec.codec_id if hasattr(codec, "codec_id") else codec.to_dict()["name"]).removeprefix("numcodecs.")


def _is_exact(codec: Any, names: set[str]) -> bool:
    """A filter may store its result in a narrower type, which the input's values happened to fit."""
    settings = codec.get_config() if hasattr(codec, "codec_id") else codec.to_dict().get("configuration", {})
    return _name_of(codec) in names and settings.get("astype") in (None, settings.get("dtype"))


def remark_on(destination: Path) -> str | None:
    for group in takewhile(is_zarr, destination.parents):
        if is_unlisted(destination.relative_to(group).as_posix(), open_node(group)):
            return f"the multiscales of {group} do not list {destination.name}. Add it there, or viewers will miss it."
    return None
