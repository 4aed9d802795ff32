"""The register of awkward files, and the means to write them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import defs, h5d, h5p, h5s, h5t
from numpy.typing import DTypeLike, NDArray

Case = Callable[[Path], None]
Shape = tuple[int, ...]

CASES: dict[str, Case] = {}
SHAPE = (11, 14)
CHUNKS = (4, 5)  # divides neither axis of SHAPE
HDF5 = h5py.version.hdf5_version_tuple
V110 = ("v110", "v110")  # the format that brought in the newer chunk indexes
LIB = ctypes.PyDLL(defs.__file__)  # its symbols include those of h5py's libhdf5


def case(func: Case) -> Case:
    """Register a case under its function's name."""
    CASES[func.__name__] = func
    return func


def case_if(supported: bool) -> Callable[[Case], Case]:
    """Register a case only where the libraries can write it."""
    return case if supported else lambda func: func


def ramp(dtype: DTypeLike = "<i4", shape: Shape = SHAPE) -> NDArray[Any]:
    """Return 1, 2, 3, ... so that a zero or a misplaced value shows."""
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


def noise(shape: Shape = SHAPE) -> NDArray[np.uint8]:
    """Return bytes that do not compress."""
    return np.random.RandomState(0).randint(0, 256, shape, dtype=np.uint8)


@contextmanager
def dataset(path: Path, file: dict[str, Any] | None = None, **options: Any) -> Iterator[h5py.Dataset]:
    """Create ``/x`` in a new file, by default as unwritten int32 of SHAPE."""
    if "data" not in options:
        options = {"shape": SHAPE, "dtype": "<i4", **options}
    with h5py.File(path, "w", **(file or {})) as f:
        yield f.create_dataset("x", track_times=False, **options)


def write(path: Path, data: Any, file: dict[str, Any] | None = None, **options: Any) -> None:
    """Store ``data`` as ``/x`` in a new file."""
    with dataset(path, file, data=data, **options):
        pass


def plist(*filters: str, chunks: Shape | None = CHUNKS) -> h5p.PropDCID:
    """Return creation properties with the named filters in the given order."""
    dcpl = h5p.create(h5p.DATASET_CREATE)
    dcpl.set_obj_track_times(False)
    if chunks:
        dcpl.set_chunk(chunks)
    for name in filters:
        getattr(dcpl, f"set_{name}")()
    return dcpl


@contextmanager
def low_level(
    path: Path, dcpl: h5p.PropDCID, tid: h5t.TypeID = h5t.STD_I32LE, shape: Shape = SHAPE, libver: Any = None
) -> Iterator[h5py.Dataset]:
    """Create ``/x`` from an HDF5 type and creation properties."""
    with h5py.File(path, "w", libver=libver) as f:
        yield h5py.Dataset(h5d.create(f.id, b"x", tid, h5s.create_simple(shape), dcpl))


def write_with(path: Path, data: NDArray[Any], dcpl: h5p.PropDCID, libver: Any = None) -> None:
    """Store ``data`` with the given creation properties."""
    with low_level(path, dcpl, h5t.py_create(data.dtype), data.shape, libver) as x:
        x[...] = data


def write_as(path: Path, data: NDArray[Any], tid: h5t.TypeID, dcpl: h5p.PropDCID | None = None) -> None:
    """Store ``data``, converted by HDF5 to the type ``tid``."""
    with low_level(path, dcpl or plist(), tid, data.shape) as x:
        x.id.write(h5s.ALL, h5s.ALL, data)


def write_bytes_as(path: Path, data: NDArray[Any], tid: h5t.TypeID) -> None:
    """Store the bytes of ``data`` unconverted, labelled with the type ``tid``."""
    with low_level(path, plist(chunks=data.shape), tid, data.shape) as x:
        x.id.write_direct_chunk((0,) * data.ndim, data.tobytes())


def stored_chunk(x: h5py.Dataset) -> bytes:
    """Return the first chunk as it is in the file."""
    x.file.flush()
    return bytes(x.id.read_direct_chunk((0,) * x.ndim)[1])


def part(path: Path, suffix: str = ".h5") -> Path:
    """Return the path of a file that the case at ``path`` refers to."""
    (path.parent / "parts").mkdir(exist_ok=True)
    return path.parent / "parts" / (path.stem + suffix)


def library_type(symbol: str) -> h5t.TypeID:
    """Copy a predefined HDF5 type that h5py may not expose."""
    LIB.H5Tcopy.restype = ctypes.c_int64
    return h5t.typewrap(LIB.H5Tcopy(ctypes.c_int64.in_dll(LIB, symbol)))


def raw_edges(*filters: str) -> h5p.PropDCID:
    """Return creation properties that leave partial edge chunks unfiltered."""
    dcpl = plist(*filters)
    if LIB.H5Pset_chunk_opts(ctypes.c_int64(dcpl.id), ctypes.c_uint(2)) < 0:
        raise RuntimeError("H5Pset_chunk_opts failed")
    return dcpl


def narrow_int(precision: int, offset: int = 0) -> h5t.TypeID:
    """Return a signed 4-byte integer type that uses only some of its bits."""
    tid = h5t.STD_I32LE.copy()
    tid.set_precision(precision)
    tid.set_offset(offset)
    return tid


def bfloat16_type(base: h5t.TypeID) -> h5t.TypeID:
    """Return the upper two bytes of the four-byte float type ``base``."""
    tid = base.copy()
    tid.set_fields(15, 7, 8, 0, 7)
    tid.set_precision(16)
    tid.set_size(2)
    return tid


def narrow_float() -> h5t.TypeID:
    """Return a 4-byte float type of 20 bits, whose largest value is under 2**32."""
    tid = h5t.IEEE_F32LE.copy()
    tid.set_fields(19, 13, 6, 0, 13)
    tid.set_precision(20)
    tid.set_ebias(31)
    return tid


def string_type(pad: int, size: int = 6) -> h5t.TypeID:
    """Return a fixed-length string type with the given padding."""
    tid = h5t.C_S1.copy()
    tid.set_size(size)
    tid.set_strpad(pad)
    return tid


def write_virtual(path: Path, source: str, name: str = "x") -> None:
    """Map all but the last two rows of ``/x`` to a source; those read as -7."""
    layout = h5py.VirtualLayout((SHAPE[0] + 2, SHAPE[1]), "<i4")
    layout[: SHAPE[0]] = h5py.VirtualSource(source, name, SHAPE)
    layout.dcpl.set_obj_track_times(False)
    with h5py.File(path, "a") as f:
        f.create_virtual_dataset("x", layout, fillvalue=-7)
