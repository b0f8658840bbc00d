"""Arrays in files, whole or a region at a time. A path is a .npy file or, with the Dask extra, a Zarr array."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO
from itertools import product
from math import prod
from pathlib import Path
from typing import Self

import numpy as np

from sash.chunked import Region, Store
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.problems import Array, DType

# An output of such a name would hold .npy bytes, and no reader of that format would open it.
OTHER_FORMATS = {
    ".csv",
    ".gz",
    ".h5",
    ".hdf5",
    ".jpeg",
    ".jpg",
    ".n5",
    ".nc",
    ".nii",
    ".npz",
    ".png",
    ".tif",
    ".tiff",
    ".zip",
}


def load(file: Store) -> Array:
    return file.read(tuple(slice(0, size) for size in file.shape))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SashError, MemoryError):
        raise
    except OSError as error:
        raise SashError(
            f"cannot read {path}: {error.strerror or error}. Name a readable .npy file or Zarr array."
        ) from None
    except Exception as error:  # damage raises whatever a parser or a codec happens to
        raise SashError(
            f"cannot load {path}: {error!s:.200}. Pass a whole array of numbers from np.save or Zarr."
        ) from None


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SashError(f"cannot write {destination}: {error.strerror or error}. Pass another path to -o.") from None


@dataclass(frozen=True, slots=True)
class NpyFile:
    """It is never mapped: touched pages would count as this process's memory, and a full disk would kill it."""

    path: Path  # absolute, as a worker has a working folder of its own
    shape: Shape
    dtype: DType
    fortran: bool
    offset: int  # of the first cell

    @classmethod
    def open(cls, path: Path) -> Self:
        with reading(path), path.open("rb") as file:
            if not file.peek().startswith(np.lib.format.MAGIC_PREFIX):
                raise SashError(
                    f"{path} is not a .npy file. Unpack an archive, name a Zarr array by its folder, "
                    "and convert another format with np.save or Zarr."
                )
            version = np.lib.format.read_magic(file)
            header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            shape, fortran, dtype = header(file)
            if dtype.hasobject or min(shape, default=0) < 0:
                raise ValueError(f"it holds {dtype} in a shape of {shape}")
            np.broadcast_to(np.empty((), dtype), shape)  # This refuses a shape that no array can have.
            opened = cls(path.absolute(), shape, dtype, fortran, file.tell())
            if (size := os.fstat(file.fileno()).st_size) < opened.end:
                raise ValueError(f"it is cut short, at {size} of {opened.end} bytes")
            return opened

    @classmethod
    def create(cls, path: Path, shape: Shape, dtype: DType, fortran: bool) -> Self:
        """Without a header, so that nothing can load it until `seal` writes one."""
        path.touch()
        created = cls(path, shape, dtype, fortran, 0)
        created = cls(path, shape, dtype, fortran, created.seal())
        os.truncate(path, 0)
        if created.end > (free := shutil.disk_usage(path).free):  # or the run would fill the disk, and then fail
            raise OSError(errno.ENOSPC, f"it takes {created.end:,} bytes, and the disk has {free:,} free")
        os.truncate(path, created.end)
        return created

    def seal(self) -> int:
        """Write the header, and give its length."""
        header = {"descr": np.lib.format.dtype_to_descr(self.dtype), "fortran_order": self.fortran, "shape": self.shape}
        with self.path.open("r+b") as file:
            np.lib.format.write_array_header_1_0(file, header)
            return file.tell()

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * self.dtype.itemsize

    def read(self, region: Region) -> Array:
        block = np.empty([axis.stop - axis.start for axis in region], self.dtype, "F" if self.fortran else "C")
        with reading(self.path), FileIO(self.path) as file:
            for run in self._runs(file, region, block):
                while run.size:
                    if not (count := file.readinto(run.data)):
                        raise ValueError("it was cut short while it was read")
                    run = run[count:]
        return block

    def write(self, region: Region, block: Array) -> None:
        with FileIO(self.path, "r+") as file:
            for run in self._runs(file, region, np.asarray(block, self.dtype, "F" if self.fortran else "C")):
                while run.size:
                    run = run[file.write(run.data) :]

    def _runs(self, file: FileIO, region: Region, block: Array) -> Iterator[Array]:
        """The bytes of each part of the block that is contiguous in the file, with the file at its start."""
        if not block.size:
            return
        shape, region, block = (
            (self.shape[::-1], region[::-1], block.T) if self.fortran else (self.shape, region, block)
        )
        pitches = [prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        corner = self.offset + sum(axis.start * pitch for axis, pitch in zip(region, pitches, strict=True))
        outer = max((axis for axis in range(len(shape)) if block.shape[axis] < shape[axis]), default=0)
        steps = product(*(range(0, block.shape[axis] * pitches[axis], pitches[axis]) for axis in range(outer)))
        for step, run in zip(steps, block.reshape(prod(block.shape[:outer]), -1).view(np.uint8), strict=True):
            file.seek(corner + sum(step))
            yield run
