"""What xarray, the CF conventions and OME-Zarr read from Zarr's metadata, and what a run must do to keep it true."""

import base64
import struct
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import isnan
from typing import Any, Self

import numpy as np

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.problems import Array, DType

DIMENSIONS = "_ARRAY_DIMENSIONS"  # Format 2 has no dimension names, so xarray keeps them in this attribute.
_UNREAD = ("valid_range", "valid_min", "valid_max", "_Unsigned")

Names = tuple[str | None, ...]


@dataclass(frozen=True, slots=True)
class Coding:
    """How stored numbers stand for values: some mean that a cell is missing, and the rest are scaled."""

    missing: tuple[float, ...]
    scale: float
    offset: float
    dtype: DType

    @classmethod
    def of(cls, array: Any) -> Self | None:
        """None says that the stored numbers are the values."""
        attributes, stored = array.attrs, array.dtype
        if stored.kind not in "iuf":
            return None
        if unread := [name for name in _UNREAD if name in attributes]:
            raise SashError(f"it declares {unread[0]}, which sash does not apply. Decode it first, as with xarray.")
        if " since " in str(attributes.get("units")):
            raise SashError(f"it holds dates, as {attributes['units']!r:.60}, which the result would lose. Use xarray.")
        declared = [*_declared(attributes, "_FillValue"), *_declared(attributes, "missing_value")]
        if array.metadata.zarr_format == 2 and DIMENSIONS in attributes:  # There xarray's _FillValue is Zarr's own.
            declared += _numbers(array.fill_value)
        missing = tuple(number for number in declared if not isnan(number))
        scales, offsets = _declared(attributes, "scale_factor") or [1], _declared(attributes, "add_offset") or [0]
        if len(scales + offsets) > 2:
            raise SashError("its scale_factor or add_offset is not one number. Decode it first.")
        scale, offset = scales[0], offsets[0]
        is_scaled = (scale, offset) != (1, 0)
        dtype = np.promote_types(stored, np.float64 if is_scaled else np.float32)
        return cls(missing, scale, offset, dtype) if missing or is_scaled else None

    def decoded(self, stored: Array) -> Array:
        values: Array = stored.astype(self.dtype) * self.scale + self.offset
        with np.errstate(over="ignore"):
            for number in self.missing:  # A float32's marker is written with the digits of a float64.
                values[stored == (stored.dtype.type(number) if stored.dtype.kind == "f" else number)] = np.nan
        return values


def _declared(attributes: Mapping[str, Any], name: str) -> list[float]:
    try:
        numbers = _numbers(attributes.get(name))
        np.array(numbers, np.float64)
    except (TypeError, ValueError, OverflowError, struct.error):
        raise SashError(f"its {name} is {attributes[name]!r:.40}, and not a number. Mend that attribute.") from None
    return numbers


def _numbers(value: Any) -> list[float]:
    if isinstance(value, list):
        return [number for own in value for number in _numbers(own)]
    if isinstance(value, str):  # xarray writes a float as the base64 of its 8 bytes, and JSON has no NaN.
        return [struct.unpack("<d", base64.b64decode(value))[0] if value.endswith("=") else float(value)]
    return [] if value is None else [value.item() if isinstance(value, np.generic) else value + 0]


def dimension_names(array: Any) -> Names | None:
    names = array.attrs.get(DIMENSIONS) if array.metadata.zarr_format == 2 else array.metadata.dimension_names
    return tuple(names) if isinstance(names, list | tuple) and len(names) == array.ndim else None


def names_for_output(given: Names | None, shape: Shape, name: str, groups: Sequence[Any]) -> Names | None:
    """The input's names, but for those that would keep xarray from opening the groups above, the nearest first.

    There, every array must have names, and each name one size.
    """
    sizes: dict[str | None, set[int]] = {}
    for number, group in enumerate(groups):
        for own, array in _arrays_in(group):
            if number or own != name:
                for dimension, size in zip(dimension_names(array) or [None] * array.ndim, array.shape, strict=True):
                    sizes.setdefault(dimension, set()).add(size)
    if not sizes.keys() - {None} or (groups and _multiscales(groups[0].attrs)):  # A pyramid's levels share their names.
        return given
    names: list[str | None] = []
    for axis, (wish, size) in enumerate(zip(given or [None] * len(shape), shape, strict=True)):
        names.append(next(own for own in _candidates(wish, axis, name) if sizes.setdefault(own, {size}) == {size}))
    return tuple(names)


def _candidates(wish: str | None, axis: int, name: str) -> Iterator[str]:
    yield from filter(None, [wish])
    yield from (f"{wish or f'axis{axis}'}_{name}{'_' * more}" for more in count())


def _arrays_in(group: Any) -> list[tuple[str, Any]]:
    with warnings.catch_warnings(action="ignore"):  # They are about drafts, which are no part of the group.
        return [*group.arrays()]


def _multiscales(attributes: Mapping[str, Any]) -> Any:
    """From version 0.5 on, OME-Zarr keeps its metadata under one key."""
    own = attributes.get("ome", attributes)
    return own.get("multiscales") if isinstance(own, Mapping) else None


def is_unlisted(path: str, group: Any) -> bool:
    """Whether the group is an OME-Zarr image whose levels do not include this one."""
    try:
        paths = [level["path"] for image in _multiscales(group.attrs) for level in image["datasets"]]
    except (TypeError, KeyError):  # It has no multiscales that a viewer would read.
        return False
    return path not in paths
