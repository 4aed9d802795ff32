"""One visit to an HDF5 file: following its links, and describing what they lead to as h5py shows it.

Links are followed here, and never by libhdf5, so that each object is known by its own file and version.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from ...counting import LOGGER, count
from ...errors import (
    CorruptChunkError,
    DamagedFileError,
    FileChangedError,
    MissingSourceError,
    NotHDF5Error,
    RefusedError,
    message_of,
    near_matches,
    where,
)
from ...hints import Settings
from ...manifest.model import Unreadable
from ...storage.descriptors import KeepingOpen
from ...storage.file import File
from ...storage.rounds import in_rounds
from ._image import Damage, LeftToLibrary
from .reader import DirectReader, Link, ObjectReader, Place, open_image

if TYPE_CHECKING:
    from types import TracebackType

_T = TypeVar("_T")

_MOST_LINKS = 16  # HDF5's limit on soft and external links in one path
_MOST_SUGGESTIONS = 2000
# What makes one member of a group unreadable. A failed read is not among them: it fails the whole visit.
MEMBER_FAULTS = (Damage, DamagedFileError, CorruptChunkError, MissingSourceError, KeyError, ValueError)


def unreadable(error: Exception, file: File) -> Unreadable:
    """Describe a member by one of the `MEMBER_FAULTS`."""
    before, _, cause = message_of(error).partition(f"{file.path!r}: ")
    lacks_values = isinstance(error, KeyError | ValueError) and not isinstance(error, RefusedError)
    return Unreadable(cause or before, has_values=not lacks_values)


def visit(file: File, name: str, settings: Settings, question: Callable[[Visit, Place], _T]) -> _T:
    """Return what `question` makes of the root of a file. `name` serves the error messages.

    For a remote file it is called several times, so it must have no other effect.
    """

    def run(by_library: bool) -> _T:
        with Visit(settings, by_library) as visiting:
            return question(visiting, visiting.root_of(file, name))

    try:
        with KeepingOpen():
            try:
                return in_rounds(lambda: run(settings.reader == "h5py"), settings.concurrency)
            except LeftToLibrary as reason:
                _report_fallback(file, str(reason))
            return in_rounds(lambda: run(True), settings.concurrency)
    except Damage as damage:
        raise DamagedFileError(f"{where(file.path, name)}: {damage}") from None


def _report_fallback(file: File, reason: str) -> None:
    count("fallbacks")
    LOGGER.info("the metadata of %r is read through h5py: %s", file.path, reason)


class Visit:
    """Holds a reader for each file that links have led to. With `by_library`, libhdf5 reads them all."""

    def __init__(self, settings: Settings, by_library: bool) -> None:
        self.settings, self._by_library = settings, by_library
        self._roots: dict[str, Place] = {}
        self._latest: tuple[Place, str, Place] | None = None  # a start, a path, and the group there
        self._handles: contextlib.ExitStack | None = None

    def __enter__(self) -> Visit:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._handles:
            self._handles.__exit__(kind, error, traceback)

    def root_of(self, file: File, name: str) -> Place:
        token = file.token
        if token not in self._roots:
            try:
                reader = self._direct_reader(file, name) or self._library_reader(file, name)
                self._roots[token] = Place(reader, "/", reader.header(reader.root))
                if self._roots[token].header.kind != "group":
                    raise Damage("the superblock is damaged: its root is not a group")
            except Damage as damage:
                raise DamagedFileError(f"{where(file.path, name)}: {damage}") from None
        return self._roots[token]

    def _direct_reader(self, file: File, name: str) -> ObjectReader | None:
        """Return None if the file is libhdf5's to read, or to refuse."""
        if self._by_library or file.fallback_reason:
            return None
        try:
            image, superblock = open_image(file, name, self.settings)
        except (Damage, FileChangedError, NotHDF5Error):
            if not (_has_writer(file, name, self.settings) or _was_interrupted(file, name, self.settings)):
                raise
            return None
        # Early releases of HDF5 left the mark in closed files, so before version 3 it proves nothing.
        is_marked = superblock.is_marked and file.is_on_disk
        if is_marked and (superblock.version >= 3 or _has_writer(file, name, self.settings)):
            return None
        return DirectReader(file, image, superblock.root)

    def _library_reader(self, file: File, name: str) -> ObjectReader:
        from ..libhdf5.drivers import is_writable
        from ..libhdf5.opening import open_file
        from .library import LibraryReader

        self._handles = self._handles or contextlib.ExitStack()
        file, handle = self._handles.enter_context(open_file(file, name, self.settings))
        if file.fallback_reason:
            _report_fallback(file, file.fallback_reason)
        return LibraryReader(file, handle, refreshes=self.settings.swmr and not is_writable(handle))

    def follow(self, start: Place, path: str) -> Place:
        """Return the object at a path, which is absolute or relative to `start`; or raise KeyError."""
        # Paths come in runs through one group, as those of a glob do.
        folder, _, name = path.rpartition("/")
        if self._latest and self._latest[:2] == (start, folder) and name != ".":
            group = self._latest[2]
            if isinstance(link := group.reader.links_named(group.header, name).get(name), int):
                return self.member(group, name, link)
        walk = _Walk(self, start, path)
        if not folder:
            return walk.along(start, path)
        group = walk.along(start, folder)
        self._latest = (start, folder, group) if group.header.kind == "group" else None
        return walk.along(group, name)

    def member(self, group: Place, name: str, link: Link) -> Place:
        """Return what one of a group's links leads to."""
        if isinstance(link, int):
            reader = group.reader
            return Place(reader, f"{group.name.rstrip('/')}/{name}", reader.header(link))
        return _Walk(self, group, posixpath.join(group.name, name)).across(group, name, link)


def _has_writer(file: File, name: str, settings: Settings) -> bool:
    if not file.is_on_disk:
        return False
    from ..libhdf5.drivers import may_have_writer

    return may_have_writer(file, name, settings)


def _was_interrupted(file: File, name: str, settings: Settings) -> bool:
    from ...storage.journal import InterruptedFile

    return InterruptedFile.of(file, name, settings) is not None


def link_text(link: Link) -> str:
    """Say where a soft or an external link leads. A hard link has no text."""
    if isinstance(link, tuple):
        return f"{link[0]}:{link[1]}"
    return link if isinstance(link, str) else ""


def folders_in(variable: str) -> list[str]:
    """Return the folders that an environment variable lists. HDF5 expands nothing in such a list."""
    return os.environ.get(variable, "").split(os.pathsep)


class _Walk:
    """The way along one path."""

    def __init__(self, visiting: Visit, start: Place, path: str) -> None:
        self._visit, self._file, self._path = visiting, start.reader.file, path
        self._links_left = _MOST_LINKS

    def _dead_end(self, cause: str) -> KeyError:
        return KeyError(f"{where(self._file.path, self._path)}: {cause}")

    def along(self, here: Place, path: str) -> Place:
        if path.startswith("/"):
            here = Place(here.reader, "/", here.reader.header(here.reader.root))
        for part in path.split("/"):
            if part in ("", "."):
                continue
            if here.header.kind != "group":
                raise self._dead_end(f"{here.name!r} is not a group")
            try:
                links = here.reader.links_named(here.header, part)
                if part not in links:
                    raise self._dead_end(
                        f"there is no {posixpath.join(here.name, part)!r}{_suggestion(here, part)}"
                    )
                here = self.across(here, part, links[part])
            except Damage as damage:
                subject = where(here.reader.file.path, posixpath.join(here.name, part))
                raise DamagedFileError(f"{subject}: {damage}") from None
        return here

    def across(self, here: Place, part: str, link: Link) -> Place:
        if isinstance(link, int):
            return self._visit.member(here, part, link)
        name = posixpath.join(here.name, part)
        if link is None:
            raise RefusedError(f"{where(here.reader.file.path, name)}: it is a link of a program's own kind")
        self._links_left -= 1
        if self._links_left < 0:
            raise self._dead_end(f"the links lead in a circle, or over {_MOST_LINKS} deep")
        if isinstance(link, str):
            return self.along(here, link)
        reference, path = link
        file = here.reader.file.find(reference, folders_in("HDF5_EXT_PREFIX"), path, self._visit.settings)
        if file is None:
            raise self._dead_end(f"{name!r} links to the file {reference!r}, which is missing")
        return self.along(self._visit.root_of(file, path), path)


def _suggestion(group: Place, part: str) -> str:
    names = list(group.reader.links(group.header))[:_MOST_SUGGESTIONS]
    if not group.reader.file.remote:
        with contextlib.suppress(Damage):
            for number, below in enumerate(places_below(group)):
                if posixpath.basename(below.name) == part:
                    return f"; did you mean {below.name!r}?"
                if number >= _MOST_SUGGESTIONS:
                    break
    return near_matches(part, names)


def places_below(top: Place) -> Iterator[Place]:
    """Yield what hard links lead to, nearest first. Each group is entered once."""
    reader = top.reader
    seen, pending = {top.header.address}, deque([top])
    while pending:
        group = pending.popleft()
        for name, link in reader.links(group.header).items():
            if isinstance(link, int):
                place = Place(reader, posixpath.join(group.name, name), reader.header(link))
                yield place
                if place.header.kind == "group" and link not in seen:
                    seen.add(link)
                    pending.append(place)
