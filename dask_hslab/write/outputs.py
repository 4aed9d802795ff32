"""Opening a file for writing, so that it gains everything or nothing."""

from __future__ import annotations

import errno
import fcntl
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from weakref import WeakValueDictionary

from ..errors import HslabError
from ..hints import Settings
from ..parsers.hdf5.lock import this_thread_holds_the_lock
from ..storage import journal
from ..storage.expanding import is_url
from ..storage.local import is_open_as
from ..storage.targets import ANY_VERSION, LocalTarget, Target
from ..storage.transport import without_secrets
from .layouts import Grow, Layout
from .writer import Piece, Stream, Writer

_EVERYTHING = 2**62
_NO_STEPS = Layout(())
_PATIENCE_AT_THE_CALL = 1.0  # seconds: enough for a read to end
_LOCK_INTERVAL = 0.02

# By process and file. Where a file system or a store has no locks, these still keep threads apart.
_turns: WeakValueDictionary[tuple[int, str], threading.Lock] = WeakValueDictionary()
_new_turn = threading.Lock()
os.register_at_fork(
    before=_new_turn.acquire, after_in_parent=_new_turn.release, after_in_child=_new_turn.release
)


class Output:
    """A file to write. `mode` is "w", "w-" or "a".

    Make it before looking into the file. It notes the file's version as `base`, and a write that was
    prepared from what the file held then is refused if that has changed.
    """

    def __init__(self, target: Target, mode: str, settings: Settings) -> None:
        if mode not in ("a", "w", "w-"):
            raise ValueError(f'cannot write {target.path!r}: mode is "a", "w" or "w-", not {mode!r}')
        self.target, self.mode, self.settings = target, mode, settings
        self.base = None if mode == "w" else target.version()
        if mode == "w-" and self.base is not None:
            raise target.error(errno.EEXIST)

    def adds(self) -> bool:
        """Tell whether there is a file that the write adds to."""
        return self.base is not None

    @contextmanager
    def dry_run(self, layout: Layout = _NO_STEPS) -> Iterator[Writer]:
        """Yield a writer whose changes never reach the file, to learn what they would be."""
        target = self.target
        with target.explaining(), ExitStack() as stack:
            if not self.adds():
                descriptor = stack.enter_context(_opened(os.devnull, os.O_RDONLY))
            elif isinstance(target, LocalTarget):
                descriptor = stack.enter_context(
                    _locked(target, self.settings, _PATIENCE_AT_THE_CALL, to_read=True)
                )
            else:
                target.download(path := stack.enter_context(target.temporary()))
                descriptor = stack.enter_context(_opened(path, os.O_RDONLY))
            stream = stack.enter_context(closing(Stream(descriptor, _EVERYTHING, target.scratch)))
            yield stack.enter_context(closing(Writer(stream, layout, target.path)))

    @contextmanager
    def rewriting(self, folder: str | None = None) -> Iterator[str]:
        """Yield the path of a temporary file, which takes the file's place unless the block fails.

        It starts as a copy of the file that is added to, or else empty.
        """
        target = self.target
        with target.temporary(folder) as path:
            if self.adds():
                target.download(path)
            yield path
            lock: AbstractContextManager[object] = nullcontext()
            if self.adds() and isinstance(target, LocalTarget):
                lock = _locked(target, self.settings, self.settings.timeout)
            with target.explaining(), lock:
                target.publish(path, ANY_VERSION if self.mode == "w" else self.base)

    @contextmanager
    def writer_of(self, temporary: str, layout: Layout) -> Iterator[Writer]:
        """Yield the writer of a temporary file, which is finished unless the block fails."""
        with _opened(temporary, os.O_RDWR) as descriptor, self._writer(descriptor, 0, layout) as writer:
            yield writer

    def write(self, layout: Layout, pieces: Iterable[Piece], folder: str | None) -> None:
        """Write a file, or add to it. `pieces` may be gone through twice."""
        with self.target.explaining(), self._turn():
            try:
                self._write(layout, pieces, folder)
            except FileExistsError:
                if self.mode != "a":
                    raise
                self._write(layout, pieces, folder)  # another program has just created the file

    def _write(self, layout: Layout, pieces: Iterable[Piece], folder: str | None) -> None:
        target, now = self.target, self._checked(layout)
        if not (now.adds() and isinstance(target, LocalTarget)):
            with now.rewriting(folder) as path, self.writer_of(path, layout) as writer:
                writer.put_all(pieces)
            return
        with _locked(target, self.settings, self.settings.timeout) as descriptor:
            self._checked(layout)
            journal.repair(descriptor)
            with self._writer(descriptor, os.fstat(descriptor).st_size, layout) as writer:
                writer.put_all(pieces)
                if not is_open_as(target.real, descriptor):  # a rename asks no lock
                    raise target.changed()

    def _checked(self, layout: Layout) -> Output:
        """Return the output for the file as it is now. Only new datasets fit any version of it."""
        now = Output(self.target, self.mode, self.settings)
        if now.base != self.base and (layout.patch or any(isinstance(step, Grow) for step in layout.steps)):
            raise self.target.changed()
        return now

    @contextmanager
    def _writer(self, descriptor: int, kept: int, layout: Layout) -> Iterator[Writer]:
        with ExitStack() as stack:
            stream = stack.enter_context(closing(Stream(descriptor, kept, self.target.scratch)))
            with self.target.explaining():
                writer = stack.enter_context(closing(Writer(stream, layout, self.target.path)))
            yield writer
            with self.target.explaining():
                writer.finish()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Wait for the other threads that write this file."""
        place = self.target.real if isinstance(self.target, LocalTarget) else self.target.path
        with _new_turn:
            turn = _turns.setdefault((os.getpid(), place), threading.Lock())
        # They cannot finish while this thread holds HDF5's lock.
        if not turn.acquire(timeout=_PATIENCE_AT_THE_CALL if this_thread_holds_the_lock() else -1):
            raise HslabError(f"cannot write {self.target.path!r}: another thread is writing it")
        try:
            yield
        finally:
            turn.release()


def repair(path: str, settings: Settings) -> bool:
    """Undo a write to a local file that was interrupted, and tell whether there was one."""
    if is_url(path):
        raise ValueError(f"cannot repair {without_secrets(path)!r}: download it, and repair the copy")
    target = LocalTarget(path)
    with target.explaining():
        with _opened(target.real, os.O_RDONLY | os.O_NONBLOCK) as descriptor:
            if journal.Journal.of(descriptor) is None:
                return False
        with _locked(target, settings, _PATIENCE_AT_THE_CALL) as descriptor:
            return journal.repair(descriptor)


@contextmanager
def _locked(target: LocalTarget, settings: Settings, patience: float, to_read: bool = False) -> Iterator[int]:
    """Open the file as HDF5 would: with its lock, if the file system has locks and they are wanted.

    With `to_read`, readers are let in again once it is known that a writer could have had the file.
    """
    wanted = settings.locking
    if wanted is None:
        wanted = os.environ.get("HDF5_USE_FILE_LOCKING") not in ("FALSE", "0")
    deadline = time.monotonic() + patience
    locks = [fcntl.LOCK_EX, fcntl.LOCK_SH] if to_read else [fcntl.LOCK_EX]
    with _opened(target.real, os.O_RDWR) as descriptor:
        while wanted and not all(_try_lock(descriptor, kind) for kind in locks):
            if time.monotonic() > deadline:
                raise HslabError(
                    f"cannot write {target.path!r}: it is open, in this program or another; close it first"
                )
            time.sleep(_LOCK_INTERVAL)
        try:
            yield descriptor
        finally:
            _try_lock(descriptor, fcntl.LOCK_UN)  # a child forked meanwhile would keep it past the close


def _try_lock(descriptor: int, kind: int) -> bool:
    """Return False only if the lock is another's."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


@contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
