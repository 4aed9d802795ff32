"""Opening a file for writing, so that it gains everything or nothing."""

from __future__ import annotations

import errno
import fcntl
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass

from ..errors import HslabError
from ..hints import Settings
from ..storage.targets import LocalTarget, Target
from .layouts import Layout
from .writer import Piece, Stream, Writer

_EVERYTHING = 2**62
_NO_STEPS = Layout(())
_PATIENCE_AT_THE_CALL = 1.0  # seconds: enough for a read to end
_LOCK_INTERVAL = 0.02

# Where the file system has no locks, this still keeps the edits of one process apart.
_editing = threading.Lock()


@dataclass(frozen=True)
class Output:
    """A file to write. `mode` is "w", "w-" or "a"."""

    target: Target
    mode: str
    settings: Settings

    def __post_init__(self) -> None:
        if self.mode not in ("a", "w", "w-"):
            raise ValueError(
                f'cannot write {self.target.path!r}: mode is "a", "w" or "w-", not {self.mode!r}'
            )
        if self.mode == "w-" and self.target.version() is not None:
            raise self.target.error(errno.EEXIST)

    def adds(self) -> bool:
        """Tell whether there is a file that the write adds to."""
        return self.mode == "a" and self.target.version() is not None

    @contextmanager
    def dry_run(self, layout: Layout = _NO_STEPS) -> Iterator[Writer]:
        """Yield a writer whose changes never reach the file, to learn what they would be."""
        adds = self.adds()
        if adds and isinstance(self.target, LocalTarget):
            with self.target.explaining(), self._locked(self.target, _PATIENCE_AT_THE_CALL):
                pass  # better to fail now than after computing
        with self._trial(layout, adds) as writer:
            yield writer

    def virtual_sources(self) -> set[str]:
        """Return the names of the files that the present file refers to. One that is not HDF5 has none."""
        with suppress(HslabError), self._trial(Layout(()), self.target.version() is not None) as writer:
            return writer.virtual_sources()
        return set()

    @contextmanager
    def _trial(self, layout: Layout, on_the_file: bool) -> Iterator[Writer]:
        target = self.target
        with target.explaining(), ExitStack() as stack:
            if not on_the_file:
                path = os.devnull
            elif isinstance(target, LocalTarget):
                path = target.real
            else:
                target.download(path := stack.enter_context(target.temporary()))
            descriptor = stack.enter_context(_opened(path, os.O_RDONLY))
            stream = stack.enter_context(closing(Stream(descriptor, _EVERYTHING, target.scratch)))
            yield stack.enter_context(closing(Writer(stream, layout, target.path)))

    @contextmanager
    def new(self, layout: Layout, folder: str | None) -> Iterator[Writer]:
        """Yield the writer of a new file, which appears unless the block fails."""
        if layout.patch and layout.base is not None:
            raise self.target.changed()
        with self.target.replacing(self.mode != "w", folder) as path, self.writer_of(path, layout) as writer:
            yield writer

    def write(self, layout: Layout, pieces: Iterable[Piece], folder: str | None) -> None:
        """Write a file, or add to it. `pieces` may be gone through twice."""
        if not self.adds():
            try:
                with self.target.explaining(), self.new(layout, folder) as writer:
                    writer.put_all(pieces)
                return
            except FileExistsError:
                if self.mode != "a":
                    raise
        with self.target.explaining(), self._existing(layout, folder) as writer:
            writer.put_all(pieces)

    @contextmanager
    def _existing(self, layout: Layout, folder: str | None) -> Iterator[Writer]:
        target = self.target
        if isinstance(target, LocalTarget):
            with _editing, self._locked(target, self.settings.timeout) as descriptor:
                if layout.patch and target.version() != layout.base:
                    raise target.changed()
                with self._writer(descriptor, os.fstat(descriptor).st_size, layout) as writer:
                    yield writer
            return
        with _editing, target.replacing(folder=folder) as path:
            version = target.version()
            if layout.patch and version != layout.base:
                raise target.changed()
            target.download(path)
            with self.writer_of(path, layout) as writer:
                yield writer
            if target.version() != version:
                raise target.changed()

    @contextmanager
    def writer_of(self, temporary: str, layout: Layout) -> Iterator[Writer]:
        """Yield the writer of a temporary file, which is finished unless the block fails."""
        with _opened(temporary, os.O_RDWR) as descriptor, self._writer(descriptor, 0, layout) as writer:
            yield writer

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
    def _locked(self, target: LocalTarget, patience: float) -> Iterator[int]:
        """Open the file as HDF5 would: with its lock, if the file system has locks and they are wanted."""
        wanted = self.settings.locking
        if wanted is None:
            wanted = os.environ.get("HDF5_USE_FILE_LOCKING") not in ("FALSE", "0")
        deadline = time.monotonic() + patience
        while True:
            with _opened(target.real, os.O_RDWR) as descriptor:
                if not wanted or _try_lock(descriptor):
                    yield descriptor
                    return
            if time.monotonic() > deadline:
                raise HslabError(
                    f"cannot add to {target.path!r}: it is open, in this program or another; close it first"
                )
            time.sleep(_LOCK_INTERVAL)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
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
