"""Keeping others away from a file while it is changed or replaced.

Our own writers take a lock that is theirs alone. Other programs show that they use a file by HDF5's file
lock, which users may turn off, and by a mark in its superblock, which is all that a SWMR writer leaves.
"""

from __future__ import annotations

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary

from .._compat.locking import this_thread_holds_hdf5_lock
from ..errors import HslabError
from ..hints import Settings
from ..parsers.libhdf5.drivers import inodes_written_here
from ..parsers.libhdf5.lock import HDF5_LOCK
from ..storage.exclusion import NoLocksError, Patience, opened_alone, try_flock
from ..storage.superblock import SWMR_WRITER, WRITER, Superblock
from ..storage.targets import LocalTarget, Target

_BRIEF_WAIT = 1.0  # seconds: enough for a read to end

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
    if not turn.acquire(timeout=_BRIEF_WAIT if this_thread_holds_hdf5_lock() else -1):
        raise HslabError(f"cannot write {target.path!r}: another thread is writing it")
    try:
        yield
    finally:
        turn.release()


@contextmanager
def locked(target: LocalTarget, settings: Settings, dry_run: bool = False) -> Iterator[int]:
    """Yield a descriptor of a file that is to be changed in place, once nobody else has it open.

    A dry run hardly waits for other programs, and lets readers in again.
    """
    with opened_alone(target.real, "r+b", _for_our_writers(target, settings)) as descriptor:
        if descriptor is None:
            raise target.changed()
        with ExitStack() as stack:
            patience = _for_other_programs(target, settings, dry_run)
            has_lock = _take_hdf5s_lock(descriptor, fcntl.LOCK_EX, settings, patience, stack)
            if dry_run and has_lock:
                _take_hdf5s_lock(descriptor, fcntl.LOCK_SH, settings, patience, stack)
            _refuse_writers_without_lock(target, descriptor, has_lock)
            yield descriptor


@contextmanager
def locked_to_replace(target: Target, settings: Settings, dry_run: bool = False) -> Iterator[None]:
    """Keep writers away from a file, if there is one. Its readers may stay, since they keep the old one."""
    if not isinstance(target, LocalTarget):
        yield
        return
    with ExitStack() as stack:
        descriptor = stack.enter_context(opened_alone(target.real, "rb", _for_our_writers(target, settings)))
        if descriptor is not None:
            patience = _for_other_programs(target, settings, dry_run)
            has_lock = _take_hdf5s_lock(descriptor, fcntl.LOCK_SH, settings, patience, stack)
            _refuse_writers_without_lock(target, descriptor, has_lock)
        yield


def _for_our_writers(target: Target, settings: Settings) -> Patience:
    # A writer in another thread cannot finish while this one holds HDF5's lock.
    return Patience(target.path, _BRIEF_WAIT if this_thread_holds_hdf5_lock() else settings.timeout)


def _for_other_programs(target: Target, settings: Settings, dry_run: bool) -> Patience:
    """Once the values are computed, they are worth a longer wait."""
    return Patience(target.path, min(_BRIEF_WAIT, settings.timeout) if dry_run else settings.timeout)


def _take_hdf5s_lock(
    descriptor: int, kind: int, settings: Settings, patience: Patience, stack: ExitStack
) -> bool:
    """Return False if such locks are turned off or absent."""
    is_wanted = settings.locking
    if is_wanted is None:
        is_wanted = os.environ.get("HDF5_USE_FILE_LOCKING") not in ("FALSE", "0")
    # Our own lock does not reach a writer that has the file by a hard link in another folder.
    if not is_wanted and os.fstat(descriptor).st_nlink == 1:
        return False
    try:
        cause = "it is open, in this program or another; close it first"
        patience.wait_for(lambda: try_flock(descriptor, kind, stack), cause)
    except NoLocksError:
        return False
    return True


def _refuse_writers_without_lock(target: Target, descriptor: int, has_lock: bool) -> None:
    superblock = Superblock.of(descriptor)
    # To ask h5py takes longer the more it has open. Its writers mark files of every version.
    if not has_lock or (superblock and superblock.flags):
        with HDF5_LOCK:
            if os.fstat(descriptor).st_ino in inodes_written_here():
                raise HslabError(f"cannot write {target.path!r}: h5py is writing it; close it first")
    refuse_marked(target, descriptor)


def refuse_marked(target: Target, descriptor: int) -> None:
    """Heed a writer's mark as HDF5 does, which it omits behind a Python file object.

    Before version 3 it proves nothing, since old libraries left it in files that they had closed.
    """
    superblock = Superblock.of(descriptor)
    if superblock and superblock.version >= 3 and superblock.flags & (WRITER | SWMR_WRITER):
        writer = "a SWMR writer" if superblock.flags & SWMR_WRITER else "another program"
        raise HslabError(
            f"cannot write {target.path!r}: {writer} is writing it, or ended without closing it; if that "
            "has ended, run `h5clear -s --increment` on the file, or delete it"
        )
