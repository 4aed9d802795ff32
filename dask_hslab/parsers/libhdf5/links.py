"""Following a path to its object.

Links are followed here, not by HDF5, so that each object is known by its own file, and because
HDF5 would look for the target of an external link in a remote file inside that same file.
"""

from __future__ import annotations

import ctypes
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

from h5py import h5, h5d, h5f, h5g, h5l, h5o, h5p

from ...errors import HslabError, near_matches, where
from ...hints import Settings
from ...manifest.types import decode, encode
from ...storage.file import DatasetAccess, File
from ...storage.local import LocalFile
from .access import access_properties, folders_in
from .drivers import is_writable
from .held import HeldFile
from .opening import open_file
from .symbols import address_of

_MOST_LINKS = 16  # HDF5's limit on soft and external links in one path
_MOST_SUGGESTIONS = 2000


class OpenObject(NamedTuple):
    """An open object. `name` leads to it from the root of `file` by hard links alone."""

    file: File
    handle: h5f.FileID
    name: str
    id: Any

    @property
    def is_group(self) -> bool:
        return isinstance(self.id, h5g.GroupID)

    @property
    def where(self) -> str:
        return where(self.file.path, self.name)

    def plainly(self) -> OpenObject:
        """Return the object as a start from which datasets are opened in the usual way."""
        if isinstance(self.file, LocalFile | HeldFile):
            return self._replace(file=self.file.with_access(None))
        return self


@contextmanager
def open_object(file: File, name: str, settings: Settings) -> Iterator[OpenObject]:
    """Open the group or dataset at `name`."""
    with open_root(file, name, settings) as root, follow(root, name, settings) as opened:
        yield opened


@contextmanager
def open_root(file: File, name: str, settings: Settings) -> Iterator[OpenObject]:
    """Open the file, to follow links from its root to the object `name`."""
    with open_file(file, name, settings) as (file, handle):
        yield OpenObject(file, handle, "/", handle)


@contextmanager
def follow(group: OpenObject, path: str, settings: Settings) -> Iterator[OpenObject]:
    """Open the object at `path`, which is absolute or relative to `group`."""
    if not settings.swmr and (opened := _along_hard_links(group, path)):
        try:
            yield opened
        finally:
            opened.id.close()
        return
    with ExitStack() as to_close:
        opened = _Walk(where(group.file.path, path), settings, to_close).along(group, path)
        if isinstance(opened.id, h5f.FileID):
            opened = opened._replace(id=h5o.open(opened.id, b"/"))
        elif settings.swmr and isinstance(opened.id, h5d.DatasetID) and not is_writable(opened.handle):
            opened.id.refresh()  # a reader that the user holds shares its older metadata
        if opened.id is not group.id:
            to_close.callback(opened.id.close)
        yield opened


def _along_hard_links(group: OpenObject, path: str) -> OpenObject | None:
    """Open the object, but not the groups on the way. None leaves other links, and errors, to `_Walk`."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    start, name = (group.handle, "/") if path.startswith("/") else (group.id, group.name)
    if (
        not (parts and isinstance(start, h5g.GroupID) and _hard_links_only())
        or "\0" in path
        or _access(group.file)
    ):
        return None
    relative = "/".join(parts)
    try:
        found = h5o.open(start, encode(relative), _hard_links_only())
    except (KeyError, RuntimeError, TypeError, ValueError):
        return None
    return OpenObject(group.file, group.handle, f"{name.rstrip('/')}/{relative}", found)


@cache
def _hard_links_only() -> h5p.PropLAID | None:
    """Return properties with which HDF5 follows no other link. H5Pset_nlinks would insist on allowing one."""
    access = h5p.create(h5p.LINK_ACCESS)
    if address := address_of("H5Pset"):
        set_property = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p)(
            address
        )
        set_property(access.id, b"max soft links", ctypes.byref(ctypes.c_size_t(0)))
    return access if access.get_nlinks() == 0 else None


def _access(file: File) -> DatasetAccess | None:
    return file.access if isinstance(file, LocalFile | HeldFile) else None


def _open(file: File, group: h5g.GroupID, key: bytes) -> Any:
    if (access := _access(file)) and h5g.get_objinfo(group, key).type == h5g.DATASET:
        return h5d.open(group, key, access_properties(access))
    return h5o.open(group, key)


class _Walk:
    def __init__(self, subject: str, settings: Settings, other_files: ExitStack) -> None:
        self._subject, self._settings, self._other_files = subject, settings, other_files
        self._links_left = _MOST_LINKS

    def along(self, here: OpenObject, path: str) -> OpenObject:
        if path.startswith("/"):
            here = OpenObject(here.file, here.handle, "/", here.handle)
        for part in path.split("/"):
            if part not in ("", "."):
                here = self._step(here, part)
        return here

    def _step(self, here: OpenObject, part: str) -> OpenObject:
        key, name = encode(part), posixpath.join(here.name, part)
        if not here.is_group:
            raise KeyError(f"{self._subject}: {here.name!r} is not a group")
        try:
            kind = (
                here.id.links.get_info(key).type if b"\0" not in key and here.id.links.exists(key) else None
            )
            if kind == h5l.TYPE_HARD:
                return OpenObject(here.file, here.handle, name, _open(here.file, here.id, key))
            target = None if kind is None else here.id.links.get_val(key)
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise HslabError(f"{self._subject}: HDF5 cannot open {name!r}: {error}") from error
        if target is None:
            raise KeyError(f"{self._subject}: there is no {name!r}{_suggestion(here, part)}")

        self._links_left -= 1
        if self._links_left < 0:
            raise KeyError(f"{self._subject}: the links lead in a circle, or over {_MOST_LINKS} deep")
        if kind == h5l.TYPE_SOFT:
            return self.along(here, decode(target))
        reference, path = map(decode, target)
        file = here.file.find(reference, folders_in("HDF5_EXT_PREFIX"), path, self._settings)
        if file is None:
            raise KeyError(f"{self._subject}: {name!r} links to the file {reference!r}, which is missing")
        file, handle = self._other_files.enter_context(open_file(file, path, self._settings))
        return self.along(OpenObject(file, handle, "/", handle), path)


def member_names(group: OpenObject) -> list[str]:
    """Return the names in a group, in the order of creation where the file keeps that."""
    names: list[bytes] = []
    tracked = (
        len(group.id) > 1 and group.id.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
    )
    group.id.links.iterate(names.append, idx_type=h5.INDEX_CRT_ORDER if tracked else h5.INDEX_NAME)
    return [decode(name) for name in names]


def _suggestion(group: OpenObject, part: str) -> str:
    names: list[str] = []

    def collect(name: bytes) -> bool | None:
        names.append(decode(name))
        return len(names) >= _MOST_SUGGESTIONS or None

    links = group.id.links
    (links.iterate if group.file.remote else links.visit)(collect)
    deeper = [name for name in names if posixpath.basename(name) == part]
    if deeper:
        return f"; did you mean {posixpath.join(group.name, deeper[0])!r}?"
    return near_matches(part, [name for name in names if "/" not in name])
