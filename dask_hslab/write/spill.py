"""How encoded pieces get from tasks to the one writer.

A task ends only when its piece has left memory. So a slow disk holds the tasks back on every scheduler,
and a task that runs twice only leaves a file that nobody asks for.
"""

from __future__ import annotations

import atexit
import os
import pickle
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..errors import HslabError
from ..storage.targets import Target
from .writer import Piece, Writer


class _Spool:
    """A file with no name, so that nothing can be left behind. It lasts as long as the refs in it."""

    def __init__(self, folder: str) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, piece: Piece) -> _Spooled:
        with self._lock, open(self._file.fileno(), "wb", closefd=False) as file:
            offset = file.seek(0, os.SEEK_END)
            pickle.dump(piece, file, 5)
        return _Spooled(self, offset)

    def read(self, offset: int) -> Any:
        with self._lock, open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(offset)
            return pickle.load(file)


@dataclass(frozen=True)
class _Spooled:
    spool: _Spool
    offset: int


@dataclass(frozen=True)
class _Part:
    """A file in the store's folder, which only its owner can write to."""

    path: str


# What a task returns: where its piece is, or the piece itself, or None if it is in the file already.
BlockRef: TypeAlias = _Spooled | _Part | Piece | None


class SpillStore:
    """The tasks of one write share this. A copy that was pickled knows that it is far from the writer.

    `last_key` is the task that ends a lazy write. Without one, the caller waits, and keeps the `folder`.
    """

    def __init__(self, target: Target, last_key: str | None) -> None:
        self.target, self._last_key = target, last_key
        self._folder = target.temporary_path()
        self.writer: Writer | None = None
        self._home: threading.Lock | None = threading.Lock()
        self._spool: weakref.ref[_Spool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"writer": None, "_home": None, "_spool": None}

    def put(self, piece: Piece) -> BlockRef:
        with self.target.explaining():
            if writer := self.writer:
                writer.put(piece)
                return None
            if self._home is not None:
                with self._home:
                    spool = (self._spool and self._spool()) or _Spool(self.target.scratch)
                    self._spool = weakref.ref(spool)
                return spool.add(piece)
            if (folder := self.folder()) is None:
                return piece
            path = os.path.join(folder, uuid.uuid4().hex)
            with open(path, "xb") as file:
                pickle.dump(piece, file, 5)
            return _Part(path)

    def get(self, ref: BlockRef) -> Piece:
        piece: Any = ref
        if isinstance(ref, _Spooled):
            piece = ref.spool.read(ref.offset)
        elif isinstance(ref, _Part):
            try:
                with open(ref.path, "rb") as file:
                    piece = pickle.load(file)
            except FileNotFoundError:
                raise HslabError(
                    f"cannot write {self.target.path!r}: what another worker left in {self._folder!r} is not "
                    "there; with compute=False or shards, all workers must share that folder's parent"
                ) from None
        return piece  # type: ignore[no-any-return]

    def discard(self, ref: BlockRef) -> None:
        if isinstance(ref, _Part):
            os.unlink(ref.path)

    def folder(self, create: bool = True) -> str | None:
        """Return the folder for files that pass between processes, if this one can reach it."""
        if create and self._last_key and self._home is None and not os.path.isdir(self._folder):
            _create_for_lazy_write(self._folder, self._last_key)
        return self._folder if os.access(self._folder, os.W_OK) else None

    @contextmanager
    def keeping_folder(self) -> Iterator[None]:
        """Remove the folder after the block. For a caller that waits, also create it."""
        try:
            if self._last_key is None:
                with self.target.explaining():
                    os.mkdir(self._folder, 0o700)
            yield
        finally:
            remove_folder(self._folder)


@dataclass(frozen=True)
class Pieces:
    """The pieces of some refs, read one at a time."""

    store: SpillStore
    refs: Sequence[BlockRef]

    def __iter__(self) -> Iterator[Piece]:
        return map(self.store.get, self.refs)


def remove_folder(folder: str) -> None:
    # Once it has another name, tasks that outlive a failure can add nothing to it.
    with suppress(OSError):
        os.rename(folder, folder + "~")
    for path in folder + "~", folder, folder + "~":
        shutil.rmtree(path, ignore_errors=True)


def _create_for_lazy_write(folder: str, last_key: str) -> None:
    """If a task of the user's fails, none of ours runs after it. So something else must clear up."""
    from distributed import get_client, get_worker

    try:
        get_worker()
    except ValueError:
        atexit.register(remove_folder, folder)  # the processes of dask's pool end with the computation
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
    else:
        from .sweeper import Sweeper

        get_client().register_plugin(Sweeper(folder, last_key))
