"""The ZIP file that an index is, read in ranges."""

from __future__ import annotations

import io
import json
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from ..errors import RefusedError, where
from ..hints import Settings
from ..storage.cache import CACHE
from ..storage.file import File
from .fields import MALFORMED
from .records import Description, Parts
from .version1 import upgraded

VERSION = 2
DESCRIPTION, TABLES = "hslab-index.json", "tables.bin"
# A member's own header: its signature, and the lengths of its name and of its extra field, which follow.
_HEADER = struct.Struct("<4s22xHH")
_SIGNATURE = b"PK\x03\x04"
HEAD = _HEADER.size + len(DESCRIPTION)
_LARGEST_MEMBER = 2**30
_TABLE_PAGE = 8 * 2**10
_GROWTH = 8  # parsed JSON takes about this many times its bytes


class NewerIndexError(RefusedError):
    """An index is from a later release."""


def is_index(head: bytes) -> bool:
    """Tell by the first bytes of a file. The description is the first member."""
    return head.startswith(_SIGNATURE) and head[_HEADER.size : HEAD] == DESCRIPTION.encode()


def variable_member(number: int) -> str:
    return f"variables/{number}.json"


class _RangeStream(io.RawIOBase):
    def __init__(self, file: File, name: str, settings: Settings) -> None:
        self._file, self._name, self._settings, self._position = file, name, settings, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._file.size)[whence], 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._file.size if size < 0 else self._position + size
        data = self._file.read_range(self._position, stop, self._name, self._settings)
        self._position += len(data)
        return data


class IndexFile:
    """One version of an index. `name` arguments serve only the error messages."""

    def __init__(self, file: File, settings: Settings) -> None:
        self.file, self.settings = file, settings

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        """Report a record that is not as specified as damage."""
        try:
            yield
        except OSError:
            raise
        except (*MALFORMED, EOFError, RuntimeError, struct.error, zipfile.BadZipFile) as error:
            if isinstance(error.__context__, OSError):  # zipfile takes a failed read for damage
                raise error.__context__ from None
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
            raise RefusedError(
                f"{where(self.file.path, name)}: the index is damaged ({cause:.200}); save it again"
            ) from None

    def description(self, name: str) -> Description:
        def parse(content: Any) -> Description:
            if (version := content["version"]) > VERSION:
                raise NewerIndexError(
                    f"{where(self.file.path, name)}: the index has the format version {version}, and this "
                    f"release of dask-hslab reads up to {VERSION}; upgrade it"
                )
            if version != VERSION:
                content = upgraded(content)
            return msgspec.convert(content, Description)

        description: Description = self._member(DESCRIPTION, name, parse)
        return description

    def parts(self, variable: int, name: str) -> Parts:
        parse = partial(msgspec.convert, type=Parts)
        parts: Parts = self._member(variable_member(variable), name, parse)
        return parts

    def _member(self, member: str, name: str, parse: Callable[[Any], Any]) -> Any:
        """Return a JSON member, checked against its CRC. msgspec's own parser refuses surrogates."""
        key = "index member", self.file.token, member
        content = CACHE.get(key)
        if content is None:
            with (
                self.checking(name),
                zipfile.ZipFile(_RangeStream(self.file, name, self.settings)) as archive,
            ):
                info = archive.getinfo(member)
                if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError(f"{member} is not deflated")
                if (size := info.file_size) > _LARGEST_MEMBER:
                    raise ValueError(f"{member} has over {_LARGEST_MEMBER} bytes")
                with archive.open(member) as stream:
                    content = parse(json.loads(stream.read(size + 1)))
            CACHE.put(key, content, _GROWTH * size, self.settings.index_cache_size)
        return content

    def table(self, start: int, size: int, name: str) -> bytes:
        """Return a range of the member that holds the chunk tables."""
        offset, total = self._span_of_tables(name)
        if start + size > total:
            raise ValueError("a chunk table lies outside the index")
        # The tables of neighbouring files lie together, and one read serves many of them.
        page_start = start - start % _TABLE_PAGE
        page_stop = max(start + size, page_start + _TABLE_PAGE)
        key = "index tables", self.file.token, page_start, page_stop
        page = CACHE.get(key)
        if page is None:
            page = self.file.read_range(offset + page_start, offset + page_stop, name, self.settings)
            CACHE.put(key, page, len(page), self.settings.index_cache_size)
        within = start - page_start
        return bytes(page[within : within + size])

    def _span_of_tables(self, name: str) -> tuple[int, int]:
        """Return where the chunk tables start in the file, and their size."""
        key = "index tables", self.file.token
        span: tuple[int, int] | None = CACHE.get(key)
        if span is None:
            stream = _RangeStream(self.file, name, self.settings)
            with zipfile.ZipFile(stream) as archive:
                member = archive.getinfo(TABLES)
                stream.seek(member.header_offset)
                _, name_length, extra_length = _HEADER.unpack(stream.read(_HEADER.size))
            span = member.header_offset + _HEADER.size + name_length + extra_length, member.file_size
            CACHE.put(key, span, 0, self.settings.index_cache_size)
        return span
