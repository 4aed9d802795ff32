"""Awkward files: layouts and addresses."""

from __future__ import annotations

from pathlib import Path

import h5py
from h5py import h5d, h5p

from .tools import (
    CHUNKS,
    case,
    dataset,
    part,
    plist,
    ramp,
    write,
    write_virtual,
    write_with,
)


@case
def contiguous(path: Path) -> None:
    """Plain contiguous storage."""
    write(path, ramp())


@case
def chunked(path: Path) -> None:
    """Version 1 B-tree with partial chunks on both axes."""
    write(path, ramp(), chunks=CHUNKS)


@case
def compact(path: Path) -> None:
    """Data inside the object header, with no offset of its own."""
    dcpl = plist(chunks=None)
    dcpl.set_layout(h5d.COMPACT)
    write_with(path, ramp(), dcpl)


@case
def userblock_contiguous(path: Path) -> None:
    """Contiguous data behind a user block."""
    write(path, ramp(), {"userblock_size": 512})


@case
def userblock_chunked(path: Path) -> None:
    """Unfiltered chunks behind a user block, so a wrong address raises nothing."""
    write(path, ramp(), {"userblock_size": 512}, chunks=CHUNKS)


@case
def userblock_unallocated(path: Path) -> None:
    """Unwritten contiguous data, whose undefined address wraps when the base is added."""
    with dataset(path, {"userblock_size": 512}, fillvalue=-7):
        pass


@case
def userblock_prepended(path: Path) -> None:
    """Bytes put in front of a finished file, whose superblock still has base 0."""
    write(path, ramp(), chunks=CHUNKS)
    path.write_bytes(b"#" * 1024 + path.read_bytes())


@case
def paged_file(path: Path) -> None:
    """Paged file-space strategy."""
    write(path, ramp(), {"fs_strategy": "page", "fs_page_size": 1024}, chunks=CHUNKS)


@case
def four_byte_addresses(path: Path) -> None:
    """Addresses and lengths of four bytes instead of eight."""
    fcpl = h5p.create(h5p.FILE_CREATE)
    fcpl.set_sizes(4, 4)
    fcpl.set_obj_track_times(False)
    with h5py.File(h5py.h5f.create(bytes(path), fcpl=fcpl)) as f:
        f.create_dataset("x", data=ramp(), chunks=CHUNKS, track_times=False)


@case
def external_storage(path: Path) -> None:
    """Data in two pieces of a raw file, named absolutely so that any cwd works."""
    raw = str(part(path, ".bin").resolve())
    Path(raw).write_bytes(b"")
    write(path, ramp(), external=[(raw, 1000, 200), (raw, 16, 416)])


@case
def external_link(path: Path) -> None:
    """A link to a dataset whose chunk addresses belong to another file."""
    write(part(path), ramp(), chunks=CHUNKS)
    with h5py.File(path, "w") as f:
        f["x"] = h5py.ExternalLink(f"parts/{path.name}", "/x")
        f.create_dataset("decoy", data=-ramp(shape=(50, 50)), track_times=False)


@case
def soft_link(path: Path) -> None:
    """A link to a dataset elsewhere in the same file."""
    with dataset(path, data=ramp(), chunks=CHUNKS) as x:
        x.file.move("x", "y")
        x.file["x"] = h5py.SoftLink("/y")


@case
def virtual_relative(path: Path) -> None:
    """A virtual dataset whose source is named relative to the file."""
    write(part(path), ramp(), chunks=CHUNKS)
    write_virtual(path, f"parts/{path.name}")


@case
def virtual_missing_source(path: Path) -> None:
    """A virtual dataset whose source does not exist, so it reads as fill."""
    write_virtual(path, "parts/absent.h5")


@case
def virtual_same_file(path: Path) -> None:
    """A virtual dataset whose source is in the same file."""
    with dataset(path, data=ramp()) as x:
        x.file.move("x", "y")
    write_virtual(path, ".", "y")
