"""Opening a local file with HDF5, beside whatever handles the user holds on it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import h5py
from h5py import h5f, h5fd, h5i, h5p

from ...errors import where
from ...hints import Settings
from ...storage.file import File
from ...storage.local import LocalFile
from .lock import check_lock_comes_free

_HOLDING_A_FILE = h5f.OBJ_FILE | h5f.OBJ_GROUP | h5f.OBJ_DATASET


def is_writable(handle: h5f.FileID) -> bool:
    """Tell whether any handle of this process writes to the file; they all share one intent."""
    return bool(handle.get_intent() & h5f.ACC_RDWR)


def _close_all(handle: h5f.FileID) -> None:
    """Close a handle and whatever was opened through it. To find that, HDF5 checks every open object."""
    kinds = h5f.OBJ_LOCAL | h5f.OBJ_DATASET | h5f.OBJ_GROUP | h5f.OBJ_DATATYPE | h5f.OBJ_ATTR
    for opened in *h5f.get_obj_ids(handle, kinds), handle:
        _close(opened)


@contextmanager
def closing(handle: h5f.FileID) -> Iterator[None]:
    """Close a handle on leaving. Only an error leaves objects to look for, in the frames of its traceback."""
    try:
        yield
    except BaseException:
        _close_all(handle)
        raise
    _close(handle)


def _close(opened: Any) -> None:
    # The method `close` of a file would check every object that h5py knows.
    while opened.valid:
        h5i.dec_ref(opened)


def descriptor_of(handle: h5f.FileID) -> int | None:
    """Return the descriptor under a handle of the plain file driver."""
    plain = not _uses_mpi(handle) and handle.get_access_plist().get_driver() == h5fd.SEC2
    return int(handle.get_vfd_handle()) if plain else None


def _uses_mpi(handle: h5f.FileID) -> bool:
    """Tell without the access properties, since copying those of an MPI file waits for all of its ranks."""
    try:
        handle.get_mpi_atomicity()
    except (AttributeError, OSError, RuntimeError, ValueError):
        return False
    return True


def may_have_writer(file: File, name: str, settings: Settings) -> bool:
    """Tell whether some process holds the lock that HDF5 takes to write, or h5py is writing the file here."""
    assert isinstance(file, LocalFile)
    with file.open(name) as opened:
        if os.environ.get("HDF5_USE_FILE_LOCKING") not in ("FALSE", "0") and settings.locking is not False:
            try:
                fcntl.flock(opened.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except OSError:
                pass  # as on Lustre, mounted without locks
            else:
                fcntl.flock(opened.descriptor, fcntl.LOCK_UN)
        check_lock_comes_free(where(file.path, name), settings)
        return opened.status.st_ino in inodes_written_here()


def inodes_written_here() -> frozenset[int]:
    handles = filter(is_writable, map(h5i.get_file_id, h5f.get_obj_ids(h5f.OBJ_ALL, _HOLDING_A_FILE)))
    descriptors = map(descriptor_of, handles)
    return frozenset(os.fstat(descriptor).st_ino for descriptor in descriptors if descriptor is not None)


def open_with_driver(path: str, driver: str | None, settings: Settings) -> h5f.FileID:
    """Return a new read-only handle, or one that shares the state of a writer in this process."""
    if driver == "mpio" and not h5py.get_config().mpi:
        raise ValueError(
            f'{path!r}: the hint driver="mpio" needs an h5py built with MPI, and this one is serial; '
            'install one with: conda install -c conda-forge "h5py=*=mpi*"'
        )
    encoded = os.fsencode(path)
    flags = h5f.ACC_RDONLY | (h5f.ACC_SWMR_READ if settings.swmr else 0)
    try:
        handle = h5f.open(encoded, flags, _access(driver, settings.locking, settings))
    except OSError:
        # HDF5 refuses flags that differ from those of a handle already open.
        handle = None if driver else _reopen_held(path)
        if handle is None:
            raise
    if driver or handle.get_intent() or not _OPENINGS.is_shared(handle):
        return handle
    # Handles on one file share their metadata, and the user's may be older than the file.
    # HDF5 shares nothing between drivers.
    _close(handle)
    handle = h5f.open(encoded, h5f.ACC_RDONLY, _access("stdio", False, settings))
    _OPENINGS.note(handle)
    return handle


class _Openings:
    """HDF5 numbers files as it opens them, so one with a number from the past was open already."""

    _latest = 0

    def note(self, handle: h5f.FileID) -> None:
        self._latest = max(self._latest, handle.fileno[0])

    def is_shared(self, handle: h5f.FileID) -> bool:
        if handle.fileno[0] <= self._latest:
            return True
        self.note(handle)
        return bool(h5f.get_obj_count(handle) > 1)  # this takes longer the more objects are open


_OPENINGS = _Openings()


def _reopen_held(path: str) -> h5f.FileID | None:
    for held in h5f.get_obj_ids(h5f.OBJ_ALL, _HOLDING_A_FILE):
        handle = h5i.get_file_id(held)
        descriptor = descriptor_of(handle)
        if descriptor is not None and os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return handle.reopen()
    return None


def _access(driver: str | None, locking: bool | None, settings: Settings) -> h5p.PropFAID | None:
    if driver == "mpio":
        access = _plain_access(None, locking).copy()
        _use_mpio(access, settings)
        return access
    return None if driver is None and locking is None else _plain_access(driver, locking)


@cache
def _plain_access(driver: str | None, locking: bool | None) -> h5p.PropFAID:
    access = h5p.create(h5p.FILE_ACCESS)
    if locking is not None:
        access.set_file_locking(locking, ignore_when_disabled=False)
    if driver == "stdio":
        access.set_fapl_stdio()
    elif driver == "core":
        access.set_fapl_core(backing_store=False)
    elif driver == "family":
        access.set_fapl_family(memb_size=0)  # take the size from the file
    elif driver == "split":
        access.set_fapl_split()
    return access


def _use_mpio(access: h5p.PropFAID, settings: Settings) -> None:
    from mpi4py import MPI

    info = MPI.Info.Create(dict(settings.mpi_info))
    try:
        # Each block is read by one process alone, so no call may be collective over more.
        access.set_fapl_mpio(MPI.COMM_SELF, info)
    finally:
        info.Free()
