"""An object in one of VirtualiZarr's stores, as a file that our parsers read."""

from __future__ import annotations

import errno
import posixpath
import uuid
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from obspec_utils.registry import ObjectStoreRegistry

from ..counting import count
from ..errors import HslabError, where
from ..hints import Settings
from ..selection.patterns import Indices
from ..storage.file import ADDRESS, SIZE, Consumer, File, WriterProbe
from ..storage.rounds import CURRENT_ROUNDS, between_rounds
from ..storage.urls import without_secrets

_BLOCK = 64 * 2**10
# Up to this size, the whole of a file travels sooner than its scattered metadata would.
_SMALL_FILE = 2 * 2**20


class StoreFile(File):
    """It serves one call of the parser, and keeps all that it has read. Making one takes a request."""

    remote = True
    fallback_reason = None
    page_size = 4 * 2**10

    def __init__(self, url: str, registry: ObjectStoreRegistry[Any]) -> None:
        self.url, self.path = url, without_secrets(url)
        self.token = uuid.uuid4().hex
        self._registry = registry
        self._store, self._key = registry.resolve(url)
        self._version = self._ask_version()
        self.size = self._version[0]
        self._blocks: dict[int, bytes] = {}  # by their number
        self._missed: set[int] = set()
        self._linked: dict[str, StoreFile] = {}

    def _ask_version(self) -> tuple[int, Any, Any]:
        count("requests")
        try:
            metadata = self._store.head(self._key)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file", self.path) from None
        return metadata["size"], metadata.get("e_tag"), metadata.get("last_modified")

    def current(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> File:
        return self

    def confirm(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> None:
        """References that mix two versions of a file would point at the wrong bytes."""
        if self._ask_version() != self._version:
            raise self.changed(name)
        for linked in self._linked.values():
            linked.confirm(name, settings)

    def is_at_hand(self, settings: Settings) -> bool:
        return self.size <= _SMALL_FILE

    def read_range(self, start: int, stop: int, name: str, settings: Settings) -> bytes:
        """Within rounds, all blocks that one run of the parser lacks are fetched together."""
        stop = min(stop, self.size)
        numbers = range(start // _BLOCK, -(-stop // _BLOCK))
        lacking = [number for number in numbers if number not in self._blocks]
        if lacking:
            self._missed.update(lacking)
            if rounds := CURRENT_ROUNDS.get():
                rounds.wait_for(self, lambda: self._fetch_missed(name, settings))
            self._fetch_missed(name, settings)
        parts = []
        for number in numbers:
            first = number * _BLOCK
            parts.append(self._blocks[number][max(start - first, 0) : stop - first])
        return b"".join(parts)

    def _fetch_missed(self, name: str, settings: Settings) -> None:
        numbers, self._missed = sorted(self._missed), set()
        if self.is_at_hand(settings):
            spans = [(0, self.size)]
        else:
            spans = [(number * _BLOCK, min((number + 1) * _BLOCK, self.size)) for number in numbers]
        starts, stops = zip(*spans, strict=True)
        count("requests", len(spans))
        replies = self._store.get_ranges(self._key, starts=starts, ends=stops)
        for (start, stop), reply in zip(spans, replies, strict=True):
            data = memoryview(reply)
            count("bytes_read", len(data))
            if len(data) != stop - start:
                raise HslabError(f"{where(self.path, name)}: {len(data)} bytes came for {stop - start}")
            for at in range(0, len(data), _BLOCK):
                self._blocks[(start + at) // _BLOCK] = bytes(data[at : at + _BLOCK])

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        for row in rows[:, None].copy():
            start, size = row[0, [ADDRESS, SIZE]].tolist()
            data = b""
            if start >= 0:
                data = self.read_range(start, start + size, name, settings)
                row[0, ADDRESS] = 0
            consume(row, data)

    def find(self, reference: str, prefixes: Sequence[str], name: str, settings: Settings) -> File | None:
        """As for any remote file, look only in the same host or bucket."""
        # An absolute path is from the writer's machine; like HDF5, look for its last part beside this file.
        relative = posixpath.basename(reference) if posixpath.isabs(reference) else reference
        parts = urlsplit(self.url)
        path = posixpath.normpath(posixpath.join(posixpath.dirname(parts.path), relative))
        url = parts._replace(path=path).geturl()

        def look() -> File | None:
            if url not in self._linked:
                try:
                    self._linked[url] = StoreFile(url, self._registry)
                except FileNotFoundError:
                    return None
            return self._linked[url]

        return between_rounds(("beside", self.token, url), look)
