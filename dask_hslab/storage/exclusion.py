"""Keeping our own writers of one local file apart, in any threads, processes and machines.

HDF5's lock on the file cannot serve, since users turn it off. POSIX's record locks end when the process
closes any descriptor of the file, as each read does. So the lock is on a hidden file beside it.
"""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..errors import HslabError
from .local import is_open_as

_INTERVAL = 0.02
_IS_WRITTEN = "another program is writing it"


class Patience:
    """How long the writer of `path` may wait for locks, all of them together."""

    def __init__(self, path: str, seconds: float) -> None:
        self._path = path
        self._deadline = time.monotonic() + seconds

    def wait_for(self, take: Callable[[], bool], cause: str) -> None:
        while not take():
            if time.monotonic() > self._deadline:
                raise HslabError(f"cannot write {self._path!r}: {cause}")
            time.sleep(_INTERVAL)


class NoLocksError(Exception):
    """The file system has no locks, as Lustre unless it is mounted with them."""


def try_flock(descriptor: int, kind: int, stack: ExitStack) -> bool:
    """Take a lock until the stack is left, unless someone else has it."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        raise NoLocksError from None
    # A child that was forked meanwhile would keep the lock past the close.
    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
    return True


@contextmanager
def opened_alone(path: str, mode: str, patience: Patience) -> Iterator[int | None]:
    """Yield a descriptor of the file at a real path, or None if there is none. Our other writers wait."""
    inode = None
    try:
        while True:
            with ExitStack() as stack:
                try:
                    descriptor = stack.enter_context(open(path, mode, buffering=0)).fileno()
                except FileNotFoundError:
                    break
                inode = os.fstat(descriptor).st_ino
                _lock(path, inode, patience, stack)
                if is_open_as(path, descriptor):  # else the writer before us has replaced it
                    yield descriptor
                    return
    except KeyboardInterrupt:
        # It may have struck while the lock file was made or deleted.
        if inode is not None:
            with suppress(OSError):
                _discard_if_free(_lock_file(path, inode))
        raise
    yield None


def _lock(path: str, inode: int, patience: Patience, stack: ExitStack) -> None:
    try:
        patience.wait_for(lambda: _take_file(_lock_file(path, inode), stack), _IS_WRITTEN)
    except NoLocksError:
        cause = f"{_IS_WRITTEN}; if that one was killed, run `dask-hslab repair`"
        patience.wait_for(lambda: _take_folder(_lock_folder(path, inode), stack), cause)


def _take_file(path: str, stack: ExitStack) -> bool:
    with ExitStack() as attempt:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        attempt.callback(os.close, descriptor)
        with suppress(OSError):  # other users may write the same file
            os.fchmod(descriptor, 0o666)
        try:
            is_locked = try_flock(descriptor, fcntl.LOCK_EX, attempt)
        except NoLocksError:
            _discard(path)
            raise
        if not (is_locked and is_open_as(path, descriptor)):  # each holder deletes it before it lets go
            return False
        attempt.callback(_discard, path)
        stack.enter_context(attempt.pop_all())
    return True


def _take_folder(path: str, stack: ExitStack) -> bool:
    try:
        os.mkdir(path)
    except FileExistsError:
        return False
    stack.callback(os.rmdir, path)
    return True


def _discard(path: str) -> None:
    with suppress(OSError):  # a lock file that stays does no harm
        os.unlink(path)


def _discard_if_free(path: str) -> None:
    """Delete a lock file, unless a writer holds it."""
    if os.path.exists(path):
        with suppress(NoLocksError), ExitStack() as stack:
            _take_file(path, stack)


def _lock_file(path: str, inode: int) -> str:
    """Hard links in one folder share it."""
    return os.path.join(os.path.dirname(path), f".hslab-{inode}.lock")


def _lock_folder(path: str, inode: int) -> str:
    """Where a file system has no locks, whoever makes this folder has the file."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:40]}.{inode}.lock")


def clear_locks(path: str) -> None:
    """Remove what a writer that was killed has left of its lock on a real path."""
    inode = os.stat(path).st_ino
    with suppress(FileNotFoundError):
        os.rmdir(_lock_folder(path, inode))
    _discard_if_free(_lock_file(path, inode))
