"""Open binary files whose bytes the kernel can reach: by their path, or in a copy."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import shutil
import tarfile
import tempfile
import uuid
import weakref
import zipfile
from collections.abc import Sequence
from typing import IO, Any

from ..hints import Settings
from ..selection.patterns import Indices
from .file import Consumer, File, WriterProbe
from .local import LocalFile, is_open_as

# To seek backwards, these inflate again from the start.
_COMPRESSED = (bz2.BZ2File, gzip.GzipFile, lzma.LZMAFile, zipfile.ZipExtFile)


def file_behind(stream: Any, shown: str, name: str, settings: Settings) -> File | None:
    """Return the file that an open one reads, or None if only its own methods reach that."""
    if isinstance(stream, io.BytesIO):
        return CopiedFile(shown, stream.getvalue())
    if _is_compressed(stream):
        import dask.config

        copy = tempfile.TemporaryFile(dir=dask.config.get("temporary-directory", None))  # noqa: SIM115
        stream.seek(0)
        shutil.copyfileobj(stream, copy)
        copy.flush()
        return CopiedFile(shown, copy)
    on_disk = isinstance(getattr(stream, "raw", stream), io.FileIO) and not stream.writable()
    if on_disk:
        path = os.path.abspath(shown)
        if is_open_as(path, stream.fileno()):
            return LocalFile.at(path, name, settings)
    return None


def _is_compressed(stream: Any) -> bool:
    if isinstance(stream, tarfile.ExFileObject):
        stream = stream.raw.fileobj  # type: ignore[attr-defined]
    return isinstance(stream, _COMPRESSED)


class CopiedFile(File):
    """Bytes of our own, in memory or in a temporary file without a name. They never change."""

    fallback_reason = None

    def __init__(self, path: str, content: bytes | IO[bytes], token: str = "") -> None:
        self.path = path
        self.token = token or uuid.uuid4().hex
        self._content = content
        if isinstance(content, bytes):
            self.size = len(content)
        else:
            self.size = content.tell()
            weakref.finalize(self, content.close)

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(self._content, bytes):
            raise TypeError(f"{self.path} exists only in this process; compute with threads, or unpack it")
        return CopiedFile, (self.path, self._content, self.token)

    def stream(self) -> IO[bytes]:
        """Return the bytes as an open file, for one reader at a time."""
        if isinstance(self._content, bytes):
            return io.BytesIO(self._content)
        return self._content

    def current(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> File:
        return self

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        if isinstance(self._content, bytes):
            consume(rows, self._content)
        else:
            consume(rows, self._content.fileno())

    def find(self, reference: str, prefixes: Sequence[str], name: str, settings: Settings) -> File | None:
        # With no folder of its own, a file has its references looked up in the working directory.
        anchor = LocalFile(os.path.join(os.getcwd(), os.path.basename(self.path)), None, ())
        return anchor.find(reference, prefixes, name, settings)
