"""The Tree: the interface of a parser, which gives the model of one file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..errors import near_matches
from ..hints import Settings
from ..selection.patterns import Indices
from ..storage.file import File
from .chunks import ChunkIndex
from .dataset import StoredDataset
from .model import Group, Variable


class Tree(Protocol):
    """One version of a file, in any format. It holds nothing open, and it pickles, as do its answers."""

    @property
    def file(self) -> File: ...

    @property
    def settings(self) -> Settings: ...

    def describe(self, names: Sequence[str]) -> list[Variable | Group]:
        """Return what each path leads to, as h5py shows it; or raise KeyError."""

    def netcdf_group(self, path: str, nested: bool = False, phony_dims: str | None = None) -> Group:
        """Return a group as netCDF shows it, and if `nested` with those below it; or raise MissingGroupError.

        Each axis has a dimension, and each variable its dimensions' shape. Axes that the file does not name
        get phony dimensions. With `phony_dims="sort"` these are numbered as netCDF does, which takes a walk
        over the whole file. With that or "access", the names that NeXus and HDF-EOS give are not used.
        """


class ChunkLocator(Protocol):
    """Finds the bytes of stored datasets. The Tree of a data file is one, and a saved index has them too."""

    def chunk_index(self, stored: StoredDataset, wanted: Indices | None = None) -> ChunkIndex | None:
        """Say where a dataset's chunks lie: all, or at least the `wanted` rows of coordinates in its grid.

        None means that only HDF5 can find them, as in a file that is being written.
        """

    def current(self, stored: StoredDataset) -> StoredDataset:
        """Return the description that holds for the file as it is now, or raise FileChangedError."""


class Location(NamedTuple):
    """An object's path in a file."""

    tree: Tree
    name: str

    def describe(self) -> Variable | Group:
        return self.tree.describe([self.name])[0]

    def variable(self) -> Variable:
        return as_variable(self.describe())


def as_variable(member: Variable | Group) -> Variable:
    """Refuse a group where a dataset is needed."""
    if isinstance(member, Variable):
        return member
    names = member.members
    if "jc" in names or ("indices" in names and "indptr" in names):
        raise ValueError(
            f"{member.subject}: this is a group that holds a sparse matrix; open it with from_sparse"
        )
    raise ValueError(f"{member.subject}: this is a group, not a dataset{near_matches('', names)}")
