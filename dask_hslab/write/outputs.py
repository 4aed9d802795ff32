"""Opening a file for writing, so that it gains everything or nothing."""

from __future__ import annotations

import copy
import errno
import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from ..hints import Settings
from ..read.claims import files_read_at
from ..storage import journal
from ..storage.exclusion import clear_locks
from ..storage.file import File
from ..storage.local import is_open_as
from ..storage.superblock import Superblock
from ..storage.targets import ANY_VERSION, LocalTarget, Target
from ..storage.urls import is_url, refuse_mangled_url, without_secrets
from .layouts import Layout
from .locks import locked, locked_to_replace, refuse_marked, turn_of_this_thread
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
        self._keeper: ExitStack | None = None
        self._copy: str | None = None
        self.base = self._version_to_add_to()
        self._replaced = ANY_VERSION if mode == "w" else self.base
        # A file that another program writes is refused before anything is read or computed.
        with target.explaining(), locked_to_replace(target, settings, dry_run=True):
            if mode == "w":
                self._note_live_arrays()

    def _version_to_add_to(self) -> Hashable | None:
        version = None if self.mode == "w" else self.target.version()
        if self.mode == "w-" and version is not None:
            raise self.target.error(errno.EEXIST)
        return version

    def _note_live_arrays(self) -> None:
        """What replaces a file that an array still reads is likely to be made from it."""
        versions = set(map(self.target.version_of, files_read_at(self.target.path))) - {None}
        if versions and (version := self.target.version()) in versions:
            self._replaced = version

    def note_sources(self, files: Iterable[File]) -> None:
        """Say which files the new contents are read from. If one is the target, it must stay as it was."""
        for file in files if self.mode == "w" else ():
            if (version := self.target.version_of(file)) is not None:
                self._replaced = version
                return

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
                path = self._downloaded(stack) if self.adds() else os.devnull
                descriptor = stack.enter_context(open(path, "rb")).fileno()
            stream = stack.enter_context(closing(Stream(descriptor, _EVERYTHING, target.scratch)))
            yield stack.enter_context(closing(Writer(stream, layout, target.path)))

    @contextmanager
    def downloading_once(self) -> Iterator[None]:
        """Let the dry runs in the block share one copy of a remote file."""
        with ExitStack() as self._keeper:
            try:
                yield
            finally:
                self._keeper = self._copy = None

    def _downloaded(self, stack: ExitStack) -> str:
        """Return the path of a copy for a dry run, which lasts as long as the stack or longer."""
        if self._copy is not None:
            return self._copy
        path = (self._keeper or stack).enter_context(self.target.temporary())
        self._download(path)
        if self._keeper:
            self._copy = path
        return path

    @contextmanager
    def rewriting(self, folder: str | None = None) -> Iterator[str]:
        """Yield the path of a temporary file, which takes the file's place unless the block fails.

        It starts as a copy of the file that is added to, or else empty.
        """
        target = self.target
        with target.temporary(folder) as path:
            if self.adds():
                self._download(path)
            yield path
            with target.explaining(), locked_to_replace(target, self.settings):
                target.publish(path, self._replaced)

    def _download(self, path: str) -> None:
        self.target.download(path)
        with open(path, "rb") as file:
            refuse_marked(self.target, file.fileno())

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
        if self.mode == "w":
            return self
        now = copy.copy(self)
        now.base = now._replaced = self._version_to_add_to()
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
    refuse_mangled_url(path, "cannot repair")
    target = LocalTarget(path)
    with target.explaining():
        clear_locks(target.real)
        with open(target.real, "rb") as file:  # a sound file need not be writable
            if journal.Journal.of(file.fileno()) is None and _end_before_leftovers(file.fileno()) is None:
                return False
        with locked(target, settings) as descriptor:
            return journal.repair(descriptor) | _cut_leftovers(target, descriptor)


def _end_before_leftovers(descriptor: int) -> int | None:
    """Return where a closed HDF5 file ends, if a killed write has left bytes after that."""
    superblock = Superblock.of(descriptor)
    if superblock and not superblock.flags and 0 < superblock.end < os.fstat(descriptor).st_size:
        return superblock.end
    return None


def _cut_leftovers(target: LocalTarget, descriptor: int) -> bool:
    """They take room, and HDF5 would show them in a later dataset, where that was never written."""
    if (end := _end_before_leftovers(descriptor)) is None:
        return False
    with closing(Stream(descriptor, _EVERYTHING, target.scratch)) as stream:
        Writer(stream, _NO_STEPS, target.path).close()  # which raises if the superblock is damaged
    os.ftruncate(descriptor, end)
    journal.sync(descriptor)
    return True
