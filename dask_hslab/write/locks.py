"""Keeping others away from a file while it is changed in place.

HDF5's file lock keeps its readers and writers away, but users turn it off, and some file systems have none.
So our own writers also take a lock that is theirs alone.
"""

from __future__ import annotations

import fcntl
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from weakref import WeakValueDictionary

from ..errors import HslabError
from ..hints import Settings
from ..parsers.libhdf5.drivers import inodes_written_here
from ..parsers.libhdf5.lock import HDF5_LOCK, this_thread_holds_the_lock
from ..storage.targets import LocalTarget, Target

_PATIENCE_AT_THE_CALL = 1.0  # seconds: enough for a read to end
_INTERVAL = 0.02
_WRITERS_BYTE = 2**62  # past the end of any file
_RANGE_LOCK = struct.Struct("hhqqi4x")  # Linux's `struct flock`

_turns: WeakValueDictionary[tuple[int, str], threading.Lock] = WeakValueDictionary()  # by process and file
_new_turn = threading.Lock()
os.register_at_fork(
    before=_new_turn.acquire, after_in_parent=_new_turn.release, after_in_child=_new_turn.release
)


@contextmanager
def turn_of_this_thread(target: Target) -> Iterator[None]:
    """Wait for the other threads that write a file, local or remote, so that each adds to what is there."""
    with _new_turn:
        turn = _turns.setdefault((os.getpid(), target.path), threading.Lock())
    # They cannot finish while this thread holds HDF5's lock.
    if not turn.acquire(timeout=_PATIENCE_AT_THE_CALL if this_thread_holds_the_lock() else -1):
        raise HslabError(f"cannot write {target.path!r}: another thread is writing it")
    try:
        yield
    finally:
        turn.release()


@contextmanager
def locked(target: LocalTarget, settings: Settings, dry_run: bool = False) -> Iterator[int]:
    """Yield a descriptor. A dry run lets readers in again, once it is known that a writer could have it."""
    deadline = time.monotonic() + (_PATIENCE_AT_THE_CALL if dry_run else settings.timeout)

    def wait_for(take: Callable[[], object], cause: str) -> bool:
        """Return False if the file system has no such lock."""
        while True:
            try:
                take()
                return True
            except (BlockingIOError, FileExistsError):
                if time.monotonic() > deadline:
                    raise HslabError(f"cannot write {target.path!r}: {cause}") from None
            except (AttributeError, OSError):
                return False
            time.sleep(_INTERVAL)

    wanted = settings.locking
    if wanted is None:
        wanted = os.environ.get("HDF5_USE_FILE_LOCKING") not in ("FALSE", "0")
    with open(target.real, "r+b", buffering=0) as file, ExitStack() as stack:
        # Each is released by a call, since a child that was forked meanwhile would keep it past the close.
        flock = partial(fcntl.flock, descriptor := file.fileno())
        is_open = "it is open, in this program or another; close it first"
        if has_flock := wanted and wait_for(lambda: flock(fcntl.LOCK_EX | fcntl.LOCK_NB), is_open):
            stack.callback(flock, fcntl.LOCK_UN)
        else:
            with HDF5_LOCK:
                if os.fstat(descriptor).st_ino in inodes_written_here():
                    raise HslabError(f"cannot write {target.path!r}: h5py is writing it; close it first")
        if dry_run and has_flock:
            wait_for(lambda: flock(fcntl.LOCK_SH | fcntl.LOCK_NB), is_open)
        kind, is_written = fcntl.F_RDLCK if dry_run else fcntl.F_WRLCK, "another program is writing it"
        if wait_for(lambda: _lock_writers_byte(descriptor, kind), is_written):
            stack.callback(_lock_writers_byte, descriptor, fcntl.F_UNLCK)
        elif not (has_flock or dry_run):
            cause = f"{is_written}; if that one was killed, run `dask-hslab repair`"
            if wait_for(partial(os.mkdir, folder := lock_folder(target)), cause):
                stack.callback(os.rmdir, folder)
        yield descriptor


def _lock_writers_byte(descriptor: int, kind: int) -> None:
    """Unlike `lockf`, this lock outlasts the closing of the process's other descriptors of the file."""
    command = fcntl.F_OFD_SETLK  # only Linux has it
    fcntl.fcntl(descriptor, command, _RANGE_LOCK.pack(kind, os.SEEK_SET, _WRITERS_BYTE, 1, 0))


def lock_folder(target: LocalTarget) -> str:
    """Where a file system has no locks at all, whoever makes this folder has the file."""
    return os.path.join(target.scratch, f".{target.name[:40]}.{os.stat(target.real).st_ino}.lock")
