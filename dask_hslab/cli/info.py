"""`dask-hslab info`."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from h5py import h5d

from ..api.opening import DatasetInfo, make_view
from ..api.slab import summary
from ..cf.options import ValueOptions
from ..errors import HslabError, message_of
from ..files.expanding import locate
from ..hdf5.links import OpenObject, decode, follow, open_object
from ..hdf5.virtual import Resolver
from ..hints import Settings, settle

_HEADER = ("name", "shape", "type", "chunks", "filters", "reader")


def list_datasets(
    source: str, name: str, hints: Mapping[str, Any], storage_options: Mapping[str, Any] | None
) -> Iterator[str]:
    """Yield a table of the dataset `name`, or of all in the group `name`, for each file."""
    settings = settle(hints)
    places = locate(source, name, settings, storage_options)
    for file, _ in places:
        if len(places) > 1:
            yield f"{file.path}:"
        with open_object(file, name, settings) as found:
            path = posixpath.join("/", name)
            rows = list(_members(found, path, settings)) if found.is_group else [_row(found, path, settings)]
        widths = [max(map(len, column)) for column in zip(_HEADER, *rows, strict=True)]
        for row in (_HEADER, *rows):
            yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _row(found: OpenObject, path: str, settings: Settings) -> tuple[str, ...]:
    dataset = DatasetInfo(Resolver(settings).resolve(found), found.where, {})
    return path, *summary(make_view([dataset], ValueOptions(), settings)).values()


def _members(group: OpenObject, prefix: str, settings: Settings) -> Iterator[tuple[str, ...]]:
    names: list[bytes] = []
    group.id.links.visit(names.append)
    for name in map(decode, names):
        path = posixpath.join(prefix, name)
        try:
            with follow(group, name, settings) as found:
                if isinstance(found.id, h5d.DatasetID):
                    yield _row(found, path, settings)
        except (HslabError, KeyError, ValueError) as error:
            yield path, "-", "-", "-", "-", f"none: {message_of(error).partition(': ')[2]}"
