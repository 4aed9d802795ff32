"""Files in a remote store: metadata through a block cache, data by concurrent range requests."""

from __future__ import annotations

import posixpath
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

import numpy as np

from ..errors import about_file
from ..hints import Settings
from ..selection.patterns import Indices
from .cache import CACHE
from .file import ADDRESS, SIZE, Consumer, File, WriterProbe
from .pages import PAGE, FetchedPages
from .ranges import Requests, Span
from .replies import Version
from .rounds import CURRENT_ROUNDS, between_rounds
from .transport import Changed, Transport
from .urls import is_web, split_query

METADATA_BLOCK = 64 * 2**10
# Up to this size, the whole of a file travels sooner than its scattered metadata would, piece by piece.
_SMALL_FILE = 2 * 2**20


class RemoteFile(File):
    """One version of an object. Making one takes no request.

    Unless it is `strict`, a reply may come from any version of the same size.
    """

    remote = True
    fallback_reason = None
    page_size = PAGE

    def __init__(self, transport: Transport, version: Version, strict: bool = True, nonce: str = "") -> None:
        self.transport = transport
        self.version = version
        self.size = version.size
        self._strict = strict
        self._nonce = ""
        if not version.is_marked:  # with only a size to go by, nothing that was cached before can be trusted
            self._nonce = nonce or uuid.uuid4().hex
        self._openings: list[None] = []  # an item for each, since threads can append and pop without a lock
        self._new = False

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFile, (self.transport, self.version, self._strict, self._nonce)

    @classmethod
    def at(cls, transport: Transport, name: str, settings: Settings) -> RemoteFile:
        """Return the version that the store has now, and keep the first bytes that come with it."""
        version, data = transport.first_bytes(METADATA_BLOCK, about_file(transport.shown, name), settings)
        file = cls(transport, version, settings.check_unchanged)
        file.keep(0, data, settings)
        file._new = True
        return file

    @cached_property
    def path(self) -> str:  # type: ignore[override]
        return self.transport.shown

    @cached_property
    def token(self) -> str:  # type: ignore[override]
        mark = self.version.tag or self.version.modified or self._nonce
        return f"{self.path}{self.transport.digest}{self.size, mark, self._strict}"

    def current(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> File:
        if settings.check_unchanged or self._openings:
            return self  # each read checks for itself, where it can without another request
        version = self.transport.version(about_file(self.path, name), settings)
        if version == self.version and not self._strict:
            return self
        return RemoteFile(self.transport, version, strict=False)

    def confirm(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> None:
        if settings.check_unchanged and not self._openings:
            with self.requests(name, settings):
                pass

    @contextmanager
    def opening(self) -> Iterator[None]:
        self._openings.append(None)
        try:
            yield
        finally:
            self._openings.pop()

    def is_new(self) -> bool:
        """Tell, once, that the version was asked for just now."""
        was_new, self._new = self._new, False
        return was_new

    @contextmanager
    def requests(self, name: str, settings: Settings, check: bool = True) -> Iterator[Requests]:
        """Allow requests. With `check`, make sure afterwards that the object is still of this version."""
        version = self.version if self._strict else Version(self.size)
        requests = Requests(self.transport, version, about_file(self.path, name), settings)
        try:
            yield requests
        except Changed:
            raise self.changed(name) from None
        except Exception:
            if requests.changed_for_certain():
                raise self.changed(name) from None
            raise
        finally:
            requests.abandoned.set()
        if check and requests.changed():
            raise self.changed(name)

    def blocks(self, start: int, stop: int) -> list[Span]:
        """Return the blocks in which a range is kept."""
        starts = range(start - start % METADATA_BLOCK, min(stop, self.size), METADATA_BLOCK)
        return [(at, min(at + METADATA_BLOCK, self.size)) for at in starts]

    def keep(self, start: int, data: bytes, settings: Settings) -> None:
        """Cache the whole blocks in bytes that are known to be of this version."""
        for low, high in self.blocks(start, start + len(data)):
            if start <= low and high <= start + len(data):
                self.keep_span((low, high), data[low - start : high - start], settings)

    def keep_span(self, span: Span, data: bytes, settings: Settings) -> None:
        CACHE.put(("bytes", self.token, span), data, len(data), settings.index_cache_size)

    def kept_span(self, span: Span) -> bytes | None:
        data: bytes | None = CACHE.get(("bytes", self.token, span))
        return data

    def kept(self, start: int, stop: int) -> bytes:
        """Return as much of a range as is cached from its start on."""
        parts = []
        for low, high in self.blocks(start, stop):
            block = self.kept_span((low, high))
            if block is None:
                break
            parts.append(block[max(start - low, 0) : stop - low])
        return b"".join(parts)

    def is_at_hand(self, settings: Settings) -> bool:
        """Tell whether to fetch and keep all of the file, once its first block does not suffice."""
        return self.size <= min(_SMALL_FILE, settings.index_cache_size // 2)

    def page_reader(self, name: str, settings: Settings) -> Callable[[int, int], bytes]:
        rounds = CURRENT_ROUNDS.get()
        assert rounds, "a remote file is parsed only in rounds"
        key = "pages", self.token
        if key not in rounds.kept:
            rounds.kept[key] = FetchedPages(self, rounds, name, settings)
        pages: FetchedPages = rounds.kept[key]
        return pages.read

    def read_range(self, start: int, stop: int, name: str, settings: Settings) -> bytes:
        stop = min(stop, self.size)
        known = self.kept(start, stop)
        if len(known) >= stop - start:
            return known
        request = partial(self._fetch_and_keep, start + len(known), stop, name, settings)
        return known + between_rounds((self.token, start + len(known), stop), request)

    def _fetch_and_keep(self, start: int, stop: int, name: str, settings: Settings) -> bytes:
        blocks = self.blocks(start, stop)
        low, high = blocks[0][0], blocks[-1][1]
        if high > METADATA_BLOCK and self.is_at_hand(settings):
            low, high = len(self.kept(0, low)), self.size
        with self.requests(name, settings) as requests:
            data = requests.read(low, high)
        self.keep(low, data, settings)
        return data[start - low : stop - low]

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        addresses, sizes = rows[:, ADDRESS], rows[:, SIZE]
        room = np.minimum(self.size - addresses, settings.max_chunk_size)
        wanted = (addresses >= 0) & (sizes > 0) & (sizes <= room)
        others = rows[~wanted]
        rows = rows[wanted][addresses[wanted].argsort()]

        if self._openings and len(rows):  # the chunks may have come with the metadata
            start = int(rows[0, ADDRESS])
            stop = int((rows[:, ADDRESS] + rows[:, SIZE]).max())
            if self.is_at_hand(settings):
                data = self.read_range(start, stop, name, settings)
            else:
                data = self.kept(start, stop)
            if len(data) == stop - start:
                rows[:, ADDRESS] -= start
                consume(others, b"")
                consume(rows, data)
                return

        with self.requests(name, settings, check=len(rows) > 0 or not self._openings) as requests:
            # The kernel fills the absent chunks, and refuses those that lie outside the bytes it is given.
            consume(others, b"")
            for merged, data in requests.read_merged(rows[:, [ADDRESS, SIZE]].tolist()):
                rows[merged.members, ADDRESS] -= merged.start
                consume(rows[merged.members], data)

    def beside(self, reference: str) -> Transport | None:
        """Return where a reference in this file leads, unless that is out of its host or bucket."""
        # An absolute path is from the writer's machine; like HDF5, look for its last part beside this file.
        relative = posixpath.basename(reference) if posixpath.isabs(reference) else reference
        key, query = split_query(self.transport.key)
        if is_web(key):
            relative = quote(relative, errors="surrogateescape")
        else:
            query = ""  # on the web it may grant access; elsewhere it names a version of this object alone
        scheme, mark, location = key.rpartition("://")
        root, slash, path = location.partition("/")
        if not slash:
            root, path = "", location
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))
        if path.partition("/")[0] == "..":
            return None
        return self.transport.with_key(f"{scheme}{mark}{root}{slash}{path}{query}")

    def find(self, reference: str, prefixes: Sequence[str], name: str, settings: Settings) -> File | None:
        def look() -> File | None:
            transport = self.beside(reference)
            if transport is None:
                return None
            try:
                return RemoteFile.at(transport, name, settings)
            except (FileNotFoundError, IsADirectoryError):
                return None

        return between_rounds(("beside", self.token, reference), look)
