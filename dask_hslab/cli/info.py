"""`dask-hslab info`."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from ..api.slab import summary
from ..cf.options import ValueOptions
from ..engine.joining import make_view
from ..errors import message_of
from ..formats.trees import locate
from ..hints import Settings, settle
from ..model.tree import DatasetInfo, Tree, walk

_HEADER = ("name", "shape", "type", "chunks", "filters", "reader")


def list_datasets(
    source: str, name: str, hints: Mapping[str, Any], storage_options: Mapping[str, Any] | None
) -> Iterator[str]:
    """Yield a table of the dataset `name`, or of all in the group `name`, for each file."""
    settings = settle(hints)
    locations = locate(source, name, settings, storage_options)
    for tree, _ in locations:
        if len(locations) > 1:
            yield f"{tree.file.path}:"
        path = posixpath.join("/", name)
        (info,) = tree.describe([name], ())
        if isinstance(info, DatasetInfo):
            rows = [_row(info, path, settings)]
        else:
            rows = sorted(_members(tree, path, settings), key=lambda row: row[0].split("/"))
        widths = [max(map(len, column)) for column in zip(_HEADER, *rows, strict=True)]
        for row in (_HEADER, *rows):
            yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _row(dataset: DatasetInfo, path: str, settings: Settings) -> tuple[str, ...]:
    return path, *summary(make_view([dataset], ValueOptions(), settings)).values()


def _unreadable_row(path: str, cause: str) -> tuple[str, ...]:
    return path, "-", "-", "-", "-", f"none: {cause}"


def _members(tree: Tree, group: str, settings: Settings) -> Iterator[tuple[str, ...]]:
    for path, contents in walk(tree, group):
        for name, member in contents.datasets.items():
            try:
                yield _row(member.info, posixpath.join(path, name), settings)
            except ValueError as error:
                yield _unreadable_row(posixpath.join(path, name), message_of(error).partition(": ")[2])
        for name, _, cause in contents.unreadable:
            yield _unreadable_row(posixpath.join(path, name), cause)
