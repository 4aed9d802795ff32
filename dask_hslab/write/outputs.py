"""Opening a file for writing, so that it gains everything or nothing."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from ..hints import Settings
from ..storage import journal
from ..storage.expanding import is_url
from ..storage.local import is_open_as
from ..storage.targets import ANY_VERSION, LocalTarget, Target
from ..storage.transport import without_secrets
from .layouts import Layout
from .locks import lock_folder, locked, turn_of_this_thread
from .writer import Piece, Stream, Writer

_EVERYTHING = 2**62
_NO_STEPS = Layout(())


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
            if self.adds() and isinstance(target, LocalTarget):
                descriptor = stack.enter_context(locked(target, self.settings, dry_run=True))
            else:
                path = os.devnull
                if self.adds():
                    target.download(path := stack.enter_context(target.temporary()))
                descriptor = stack.enter_context(open(path, "rb")).fileno()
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
            with target.explaining(), ExitStack() as stack:
                if self.adds() and isinstance(target, LocalTarget):
                    stack.enter_context(locked(target, self.settings))
                target.publish(path, ANY_VERSION if self.mode == "w" else self.base)

    @contextmanager
    def writer_of(self, temporary: str, layout: Layout) -> Iterator[Writer]:
        """Yield the writer of a temporary file, which is finished unless the block fails."""
        with open(temporary, "r+b") as file, self._writer(file.fileno(), 0, layout) as writer:
            yield writer

    def write(self, layout: Layout, pieces: Iterable[Piece], folder: str | None) -> None:
        """Write a file, or add to it. `pieces` may be gone through twice."""
        with self.target.explaining(), turn_of_this_thread(self.target):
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
        with locked(target, self.settings) as descriptor:
            self._checked(layout)
            journal.repair(descriptor)
            with self._writer(descriptor, os.fstat(descriptor).st_size, layout) as writer:
                writer.put_all(pieces)
                if not is_open_as(target.real, descriptor):  # a rename asks no lock
                    raise target.changed()

    def _checked(self, layout: Layout) -> Output:
        """Return the output for the file as it is now. Only new datasets fit any version of it."""
        now = Output(self.target, self.mode, self.settings)
        if now.base != self.base and not layout.fits_any_version:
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


def repair(path: str, settings: Settings) -> bool:
    """Undo a write to a local file that was interrupted, and tell whether there was one."""
    if is_url(path):
        raise ValueError(f"cannot repair {without_secrets(path)!r}: download it, and repair the copy")
    target = LocalTarget(path)
    with target.explaining():
        if os.path.isdir(folder := lock_folder(target)):
            os.rmdir(folder)
        with open(target.real, "rb") as file:
            if journal.Journal.of(file.fileno()) is None:  # and then it need not be writable
                return False
        with locked(target, settings) as descriptor:
            return journal.repair(descriptor)
