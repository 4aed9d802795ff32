"""How encoded pieces get from tasks to the one writer, and the parts of blocks from task to task.

A task ends only when its piece has left memory. So a slow disk holds the tasks back on every scheduler,
and a task that runs twice only leaves a file that nobody asks for.
"""

from __future__ import annotations

import atexit
import os
import pickle
import tempfile
import threading
import uuid
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol, TypeAlias

from ..errors import HslabError
from ..read.progress import client_of, current_scheduler
from ..storage.targets import Target
from .folders import remove_folder
from .writer import Piece

_READ_AT_ONCE = 8 * 2**20  # up to this size, a second copy costs less than waiting for other threads


class PieceWriter(Protocol):
    """An open file of any format."""

    def put_all(self, pieces: Iterable[Piece]) -> None: ...


class _Spool:
    """A file with no name, so that nothing can be left behind. It lasts as long as the references to it."""

    def __init__(self, folder: str) -> None:
        self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self.lock = threading.Lock()
        weakref.finalize(self, self.file.close)
        self._is_dropped = False
        self._failure: OSError | None = None

    def add(self, items: Iterable[Any]) -> Sequence[int]:
        with self.lock:
            if self._is_dropped:
                raise self._failure or ValueError("the write has ended")  # tasks may outlive a failure
            try:
                with open(self.file.fileno(), "wb", closefd=False) as file:
                    return _dump(items, file)
            except OSError as error:
                self._failure = OSError(*error.args)  # whichever task reports first names the cause
                raise

    def drop(self) -> None:
        """Free the room now. The traceback of a failure refers to the spool, and may be kept for long."""
        with self.lock, suppress(OSError):
            self._is_dropped = True
            self.file.truncate(0)


@dataclass(frozen=True, eq=False)
class Spilled:
    """Some objects. Number `i` is pickled from `borders[i]` to `borders[i + 1]` of a file.

    That is a spool, or a path in the store's folder, which only its owner can write to. For a worker that
    reaches neither, `place` is the list of the objects themselves.
    """

    place: _Spool | str | list[Any]
    borders: Sequence[int] = ()

    @property
    def count(self) -> int:
        return len(self.place) if isinstance(self.place, list) else len(self.borders) - 1


def _dump(items: Iterable[Any], file: BinaryIO) -> Sequence[int]:
    borders = array("q", [file.seek(0, os.SEEK_END)])
    for item in items:
        pickle.dump(item, file, 5)
        borders.append(file.tell())
    return borders


# What a task returns: where its pieces are, or None if there is nothing left to write.
BlockRef: TypeAlias = Spilled | None


class SpillStore:
    """The tasks of one write share this. A copy that was pickled knows that it is far from the writer.

    `last_key` is the task that ends a lazy write. Without one, the caller waits, and keeps the `folder`.
    """

    def __init__(self, target: Target, last_key: str | None) -> None:
        self.target, self._last_key = target, last_key
        self._folder = target.temporary_path()
        self.writer: PieceWriter | None = None
        self._home: threading.Lock | None = threading.Lock()
        self._spool: weakref.ref[_Spool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"writer": None, "_home": None, "_spool": None}

    def put(self, *pieces: Piece) -> BlockRef:
        if not (writer := self.writer):
            return self.spill(pieces)
        with self.target.explaining():
            writer.put_all(pieces)
        return None

    def spill(self, items: Iterable[Any]) -> Spilled:
        """Put objects out of memory, so that a task in any thread or process can `get` each alone."""
        with self.target.explaining():
            if self._home is not None:
                with self._home:
                    spool = (self._spool and self._spool()) or _Spool(self.target.scratch)
                    self._spool = weakref.ref(spool)
                try:
                    return Spilled(spool, spool.add(items))
                except OSError:
                    self._drop_spool()  # in a lazy write, no task of ours comes after a failure
                    raise
            folder = self.folder()
            if folder is None:
                return Spilled(list(items))
            path = os.path.join(folder, uuid.uuid4().hex)
            with open(path, "xb") as file:
                return Spilled(path, _dump(items, file))

    def _drop_spool(self) -> None:
        spool = self._spool() if self._spool else None
        if spool is not None:
            spool.drop()
        if self._last_key:  # it may be computed again
            self._spool = None

    def get(self, spilled: Spilled, number: int = 0) -> Any:
        place = spilled.place
        if isinstance(place, list):
            return place[number]
        start, stop = spilled.borders[number : number + 2]
        if isinstance(place, _Spool) and stop - start <= _READ_AT_ONCE:
            return pickle.loads(os.pread(place.file.fileno(), stop - start, start))
        if isinstance(place, _Spool):
            with place.lock, open(place.file.fileno(), "rb", closefd=False) as file:
                file.seek(start)
                return pickle.load(file)
        try:
            with open(place, "rb") as file:
                file.seek(start)
                return pickle.load(file)
        except FileNotFoundError:
            raise HslabError(
                f"cannot write {self.target.path!r}: what another worker left in {self._folder!r} is not "
                "there; with compute=False or shards, all workers must share that folder's parent"
            ) from None

    def discard(self, spilled: Spilled) -> None:
        if isinstance(spilled.place, str):
            os.unlink(spilled.place)

    def is_shared(self) -> bool:
        """Tell whether what a task of the current scheduler spills reaches the disk, for all to read."""
        client = client_of(current_scheduler())
        if client is None or client.asynchronous:
            return True
        with self.target.temporary() as probe:
            return all(client.run(os.path.exists, probe).values())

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
        except BaseException:
            self._drop_spool()
            raise
        finally:
            remove_folder(self._folder)


@dataclass(frozen=True)
class Pieces:
    """The pieces of some references, read one at a time."""

    store: SpillStore
    refs: Sequence[BlockRef]

    def __iter__(self) -> Iterator[Piece]:
        for ref in filter(None, self.refs):
            for number in range(ref.count):
                yield self.store.get(ref, number)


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
