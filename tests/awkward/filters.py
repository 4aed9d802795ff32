"""Awkward files: filters."""

from __future__ import annotations

import zlib
from pathlib import Path

import hdf5plugin
import numpy as np
from h5py import h5z

from .tools import (
    CHUNKS,
    SHAPE,
    V110,
    case,
    dataset,
    narrow_int,
    noise,
    plist,
    ramp,
    raw_edges,
    stored_chunk,
    write,
    write_as,
    write_with,
)


@case
def shuffle_deflate(path: Path) -> None:
    """The usual pipeline."""
    write_with(path, ramp("<f8"), plist("shuffle", "deflate"))


@case
def fletcher_last(path: Path) -> None:
    """The checksum over the compressed bytes, as h5py writes it."""
    write_with(path, ramp("<f8"), plist("shuffle", "deflate", "fletcher32"))


@case
def fletcher_first(path: Path) -> None:
    """The netCDF order, in which shuffle sees four bytes beyond the last element."""
    write_with(path, ramp("<f8"), plist("fletcher32", "shuffle", "deflate"))


@case
def fletcher_first_int16(path: Path) -> None:
    """The netCDF order, in which the checksum is shuffled as two more elements."""
    write_with(path, ramp("<i2"), plist("fletcher32", "shuffle", "deflate"))


@case
def fletcher_odd_length(path: Path) -> None:
    """A checksum over an odd number of bytes, enough of them to overflow naive sums."""
    write_with(path, noise((4001,)), plist("fletcher32", chunks=(4001,)))


@case
def fletcher_all_ones(path: Path) -> None:
    """Sums that are multiples of 65535, stored as 0xffff rather than 0."""
    write_with(path, np.full(CHUNKS, -1, "<i4"), plist("fletcher32"))


@case
def fletcher_old_byte_order(path: Path) -> None:
    """A checksum with the bytes of each half swapped, as early HDF5 1.6 wrote it."""
    with dataset(path, data=ramp(), chunks=SHAPE, fletcher32=True) as x:
        raw = stored_chunk(x)
        x.id.write_direct_chunk((0, 0), raw[:-4] + bytes(raw[i] for i in (-3, -4, -1, -2)))


@case
def shuffle_after_deflate(path: Path) -> None:
    """Shuffle applied to compressed bytes of arbitrary length."""
    write_with(path, ramp("<f8"), plist("deflate", "shuffle"))


@case
def shuffle_other_size(path: Path) -> None:
    """A shuffle parameter that differs from the size of the type."""
    write_with(path, ramp(), plist("shuffle"))
    entry = b"shuffle\0"  # followed by the parameter, in a header with no checksum
    before = path.read_bytes()
    if entry + b"\x04" not in before:
        raise RuntimeError("shuffle parameter not found")
    path.write_bytes(before.replace(entry + b"\x04", entry + b"\x02"))


@case
def deflate_twice(path: Path) -> None:
    """One filter twice, so the middle stage has no known size."""
    write_with(path, noise(), plist("deflate", "deflate"))


@case
def deflate_trailing_bytes(path: Path) -> None:
    """Unused bytes after the end of the zlib stream."""
    with dataset(path, chunks=SHAPE, compression="gzip") as x:
        x.id.write_direct_chunk((0, 0), zlib.compress(ramp().tobytes()) + bytes(9))


@case
def mask_skips_deflate(path: Path) -> None:
    """One chunk that is shuffled but not compressed."""
    with dataset(path, chunks=CHUNKS, shuffle=True, compression="gzip") as x:
        shuffled = ramp(shape=CHUNKS).view("u1").reshape(-1, 4).T.tobytes()
        x[4:] = ramp()[4:]
        x.id.write_direct_chunk((0, 0), shuffled, filter_mask=0b10)


@case
def mask_skips_shuffle(path: Path) -> None:
    """One chunk that is compressed but not shuffled."""
    with dataset(path, chunks=CHUNKS, shuffle=True, compression="gzip") as x:
        x[4:] = ramp()[4:]
        x.id.write_direct_chunk((0, 0), zlib.compress(ramp(shape=CHUNKS).tobytes()), filter_mask=0b01)


@case
def mask_all_bits(path: Path) -> None:
    """One raw chunk, with mask bits set even for filters that are not there."""
    with dataset(path, chunks=CHUNKS, shuffle=True) as x:
        x[4:] = ramp()[4:]
        x.id.write_direct_chunk((0, 0), ramp(shape=CHUNKS).tobytes(), filter_mask=0xFFFFFFFF)


@case
def unknown_optional_filter(path: Path) -> None:
    """A filter that the writer lacked, so every chunk masks it out."""
    dcpl = plist()
    dcpl.set_filter(400, h5z.FLAG_OPTIONAL)
    dcpl.set_shuffle()
    write_with(path, ramp(), dcpl)


@case
def raw_edges_deflate(path: Path) -> None:
    """Partial edge chunks left uncompressed, though their mask is 0."""
    write_with(path, ramp(), raw_edges("shuffle", "deflate"), V110)


@case
def raw_edges_shuffle(path: Path) -> None:
    """Partial edge chunks left unshuffled, which not even their size reveals."""
    write_with(path, ramp(), raw_edges("shuffle"), V110)


@case
def deflate_same_size(path: Path) -> None:
    """A compressed edge chunk that is exactly as long as a raw one."""
    with dataset(path, shape=(90,), dtype="u1", chunks=(64,), compression="gzip") as x:
        x[:64] = 1
        x.id.write_direct_chunk((64,), zlib.compress(noise((26,)).tobytes() + bytes(38)).ljust(64, b"\0"))


@case
def lzf(path: Path) -> None:
    """LZF, which masks itself out of the chunks that it cannot shrink."""
    write(path, np.r_[noise((256,)), np.ones(256, "u1")], chunks=(128,), compression="lzf")


@case
def szip(path: Path) -> None:
    """The szip filter."""
    write(path, ramp(), chunks=(8, 8), compression="szip")


@case
def scaleoffset_int(path: Path) -> None:
    """Integers packed relative to their minimum."""
    write(path, ramp(), chunks=CHUNKS, scaleoffset=0)


@case
def scaleoffset_float(path: Path) -> None:
    """Floats rounded to two decimal places."""
    write(path, ramp("<f8") / 7, chunks=CHUNKS, scaleoffset=2)


@case
def nbit(path: Path) -> None:
    """Twenty-bit integers packed by the n-bit filter."""
    dcpl = plist()
    dcpl.set_filter(h5z.FILTER_NBIT)
    write_as(path, ramp() - 70, narrow_int(20), dcpl)


@case
def zstd(path: Path) -> None:
    """The Zstandard plugin."""
    write(path, ramp(), chunks=CHUNKS, **hdf5plugin.Zstd())


@case
def lz4_blocks(path: Path) -> None:
    """The LZ4 plugin with several blocks in a chunk, some of them stored raw."""
    write(path, np.r_[noise((300,)), np.ones(300, "u1")], chunks=(600,), **hdf5plugin.LZ4(nbytes=128))


@case
def blosc(path: Path) -> None:
    """The Blosc plugin, with a chunk that does not compress."""
    write(path, np.r_[noise((512,)), np.ones(512, "u1")], chunks=(512,), **hdf5plugin.Blosc())


@case
def bitshuffle_lz4(path: Path) -> None:
    """The bitshuffle plugin on an element count that eight does not divide."""
    write(path, ramp(), chunks=(7, 9), **hdf5plugin.Bitshuffle())
