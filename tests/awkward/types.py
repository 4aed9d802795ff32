"""Awkward files: types."""

from __future__ import annotations

from pathlib import Path

import h5py
import numpy as np
from h5py import h5t

from .tools import (
    CHUNKS,
    HDF5,
    SHAPE,
    bfloat16_type,
    case,
    case_if,
    dataset,
    library_type,
    narrow_float,
    narrow_int,
    noise,
    ramp,
    string_type,
    write,
    write_as,
    write_bytes_as,
)


@case
def big_endian(path: Path) -> None:
    """Big-endian integers, which h5py returns unswapped."""
    write(path, ramp(">i4"), chunks=CHUNKS, shuffle=True)


@case
def float16(path: Path) -> None:
    """IEEE half precision."""
    write(path, ramp("<f2"), chunks=CHUNKS)


@case
def long_double(path: Path) -> None:
    """The platform's long double, which may have padding bytes."""
    data = ramp(np.longdouble) / 7
    if np.finfo(np.longdouble).nmant == 63:  # x87: all but ten bytes are arbitrary
        data.view("u1").reshape(data.size, -1)[:, 10:] = 0
    write_bytes_as(path, data, h5t.py_create(data.dtype))


@case
def bfloat16(path: Path) -> None:
    """Two-byte floats that h5py widens to float32."""
    write_as(path, ramp("<f4"), bfloat16_type(h5t.IEEE_F32LE))


@case
def float_other_bias(path: Path) -> None:
    """Four-byte floats with an exponent bias that is not IEEE's."""
    tid = h5t.IEEE_F32LE.copy()
    tid.set_ebias(120)
    write_as(path, ramp("<f4"), tid)


@case
def float_short_mantissa(path: Path) -> None:
    """Four-byte floats with fields of other widths, which h5py reads as float32."""
    write_as(path, ramp("<f4"), narrow_float())


@case
def complex_compound(path: Path) -> None:
    """Complex numbers as a compound of ``r`` and ``i``."""
    write(path, ramp("<f4").view([("r", "<f4"), ("i", "<f4")]), chunks=CHUNKS)


@case_if(HDF5 >= (2, 0, 0))
def complex_native(path: Path) -> None:
    """The complex type class of HDF5 2.0."""
    write_bytes_as(path, ramp("<c8") * (1 + 2j), library_type("H5T_COMPLEX_IEEE_F32LE_g"))


@case
def int_reduced_precision(path: Path) -> None:
    """Twenty-bit integers whose sign must be extended."""
    write_as(path, ramp() - 70, narrow_int(20))


@case
def int_bit_offset(path: Path) -> None:
    """Integers that start at bit 5."""
    write_as(path, ramp(), narrow_int(16, 5))


@case
def bitfield(path: Path) -> None:
    """A bit field, which h5py reads as an unsigned integer."""
    write_bytes_as(path, ramp("<u2"), h5t.STD_B16LE)


@case
def boolean(path: Path) -> None:
    """The enumeration that h5py reads as bool."""
    write(path, ramp() % 3 == 0, chunks=CHUNKS)


@case
def boolean_wide(path: Path) -> None:
    """FALSE and TRUE in four bytes each, which h5py narrows to bool."""
    tid = h5t.enum_create(h5t.STD_I32LE)
    tid.enum_insert(b"FALSE", 0)
    tid.enum_insert(b"TRUE", 1)
    write_bytes_as(path, ramp() % 2, tid)


@case
def enum(path: Path) -> None:
    """An enumeration, with some values that are not members."""
    write(path, ramp("<i2") % 4, dtype=h5py.enum_dtype({"a": 0, "b": 1, "c": 2}, "<i2"), chunks=CHUNKS)


@case
def enum_big_endian(path: Path) -> None:
    """An enumeration on a big-endian base."""
    write(path, ramp() % 3, dtype=h5py.enum_dtype({"a": 0, "b": 1, "c": 2}, ">i2"), chunks=CHUNKS)


@case
def string_null_padded(path: Path) -> None:
    """Strings with a null in the middle, which is kept."""
    write_bytes_as(path, np.array([b"ab", b"ab\0cd", b"abcdef"]), string_type(h5t.STR_NULLPAD))


@case
def string_null_terminated(path: Path) -> None:
    """Strings with leftovers after the terminator, which are dropped."""
    write_bytes_as(path, np.array([b"ab", b"ab\0cd", b"abcdef"]), string_type(h5t.STR_NULLTERM))


@case
def string_space_padded(path: Path) -> None:
    """Fortran strings, whose trailing spaces are dropped."""
    write_bytes_as(path, np.array([b"ab    ", b" a b  ", b"abcdef"]), string_type(h5t.STR_SPACEPAD))


@case
def string_one_char(path: Path) -> None:
    """The netCDF char type: one byte, nominally null-terminated."""
    write_bytes_as(path, np.array([b"a", b"", b" "]), string_type(h5t.STR_NULLTERM, 1))


@case
def string_variable(path: Path) -> None:
    """Variable-length strings, stored as heap references."""
    write(path, np.array(["a", "", "\u00e9t\u00e9"], object), dtype=h5py.string_dtype(), chunks=(2,))


@case
def ragged(path: Path) -> None:
    """Variable-length integer sequences."""
    with dataset(path, shape=(3,), dtype=h5py.vlen_dtype("<i4")) as x:
        x[0], x[2] = [1, 2, 3], [4, 5]


@case
def object_reference(path: Path) -> None:
    """References, eight bytes in the file and objects in memory."""
    with dataset(path, shape=(2,), dtype=h5py.ref_dtype) as x:
        x[0] = x.ref


@case
def opaque(path: Path) -> None:
    """Opaque elements of three bytes, shuffled."""
    write(path, noise((11, 42)).view("V3"), chunks=CHUNKS, shuffle=True)


@case
def opaque_datetime(path: Path) -> None:
    """Datetimes in a tagged opaque type."""
    write(path, ramp("<M8[s]").astype(h5py.opaque_dtype(np.dtype("<M8[s]"))), chunks=CHUNKS)


@case
def compound_padded(path: Path) -> None:
    """Fields out of order and of mixed endianness, with non-zero bytes between them."""
    dtype = np.dtype({"names": ["b", "a"], "formats": [">i4", "u1"], "offsets": [4, 0], "itemsize": 12})
    write_bytes_as(path, noise((120,)).view(dtype), h5t.py_create(dtype))


@case
def compound_converted_member(path: Path) -> None:
    """A compound with one member that needs conversion."""
    tid = h5t.create(h5t.COMPOUND, 10)
    tid.insert(b"n", 0, h5t.STD_I32LE)
    tid.insert(b"s", 4, string_type(h5t.STR_SPACEPAD))
    write_bytes_as(path, np.array([(1, b"ab    "), (2, b"c     ")], "<i4,S6"), tid)


@case
def array_type(path: Path) -> None:
    """Elements that are arrays, so a read has more axes than the dataset."""
    with dataset(path, dtype=np.dtype(("<i2", (2, 3))), chunks=CHUNKS, shuffle=True) as x:
        x[...] = ramp("<i2", (*SHAPE, 2, 3))


@case
def committed_type(path: Path) -> None:
    """A type that is stored as an object of its own."""
    with h5py.File(path, "w") as f:
        f["t"] = np.dtype("<i4")
        f.create_dataset("x", data=ramp(), dtype=f["t"], chunks=CHUNKS, track_times=False)
