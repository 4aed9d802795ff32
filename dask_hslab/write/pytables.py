"""The indexes that PyTables, and so pandas, keeps beside a table. A query trusts them, and not the rows."""

from __future__ import annotations

import posixpath
from typing import Any

import h5py
import numpy as np

from ..cf.attributes import text_in


def index_folder(file: h5py.File, table: str) -> str | None:
    """Return the path of the group that holds the indexes of a table, if it has any."""
    parent, name = posixpath.split(table)
    path = posixpath.join(parent, f"_i_{name}")
    found = file.get(path) if isinstance(file.get(path, getlink=True), h5py.HardLink) else None
    return path if isinstance(found, h5py.Group) and text_in(found.attrs, "CLASS") == "TINDEX" else None


def marks_of_outdated_indexes(file: h5py.File, table: str) -> dict[str, dict[str, Any]]:
    """Return attributes for groups, by which PyTables goes round the indexes until it has made them anew."""
    folder = index_folder(file, table)
    marks: dict[str, dict[str, Any]] = {}

    def mark(name: str, item: Any) -> None:
        if isinstance(item, h5py.Group) and text_in(item.attrs, "CLASS") == "INDEX":
            marks[f"{folder}/{name}"] = {"DIRTY": np.int64(1)}

    if folder:
        file[folder].visititems(mark)
    return marks
