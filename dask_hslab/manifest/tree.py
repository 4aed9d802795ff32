"""The Tree: what every format answers about a file, as plain data."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import near_matches
from ..hints import Settings
from ..storage.file import File
from .chunks import ChunkIndex
from .dataset import StoredDataset
from .mosaic import Source

# In the attribute NAME, of the dataset that stands for a netCDF dimension.
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
# netCDF puts this before the name of a variable that shares it with a dimension that it does not define.
NOT_A_COORDINATE = "_nc4_non_coord_"

AxisNames: TypeAlias = Sequence[str | None]


class DatasetInfo(NamedTuple):
    """A dataset: where its elements lie, what messages call it, and its attributes."""

    source: Source
    subject: str
    attributes: Mapping[str, Any]
    is_netcdf: bool = False  # a netCDF variable, so netCDF's default fill value marks missing elements
    dimensions: Sequence[Dimension | None] = ()  # of each axis, if the file names any


class GroupInfo(NamedTuple):
    """A group, with the names of its members."""

    subject: str
    attributes: Mapping[str, Any]
    members: Sequence[str]


class Dimension(NamedTuple):
    name: str
    size: int
    unlimited: bool = False
    number: int | None = None  # netCDF's id
    identity: Hashable = None  # tells it from namesakes in other groups; a phony dimension has none


class Axes(NamedTuple):
    """What a dataset says about its own axes."""

    name: str
    shape: tuple[int, ...]
    attached: AxisNames  # the name of the dimension on each axis
    is_scale: bool = False
    numbers: Sequence[int] | None = None  # netCDF's ids of the dimensions, where no scales are attached
    named: AxisNames = ()  # by a convention that needs no scales: NeXus or HDF-EOS


class GroupMember(NamedTuple):
    """A dataset as its group lists it. Its attributes are arrays, so that even a scalar has its full type."""

    info: DatasetInfo
    axes: Axes
    padding: NDArray[Any] | None  # what lies past its end along an unlimited dimension, if that is known
    is_variable: bool = True  # False if it only stands for a dimension


class Unreadable(NamedTuple):
    """A member of a group, or an attribute. The group's own attributes have the `member` ""."""

    member: str
    attribute: str | None
    cause: str
    has_values: bool = True  # False for such as a link that leads nowhere


class Contents(NamedTuple):
    """All that is in one group. Its attributes are arrays, like those of its members."""

    subject: str
    identity: Hashable  # the same by whatever link the group is reached
    attributes: Mapping[str, Any]
    dimensions: Sequence[Dimension]
    datasets: Mapping[str, GroupMember]
    groups: Sequence[str] = ()
    links: Container[str] = ()  # the members that are soft or external links
    types: Mapping[str, np.dtype[Any]] = {}
    unreadable: Sequence[Unreadable] = ()


class Tree(Protocol):
    """One version of a file, in any format. It holds nothing open, and it pickles, as do its answers."""

    @property
    def file(self) -> File: ...

    @property
    def settings(self) -> Settings: ...

    def contents(
        self, group: str, inherited: Sequence[Dimension] = (), attributes: Container[str] | None = None
    ) -> Contents:
        """Say what is in a group, with all attributes or only those named.

        `inherited` are the dimensions of the groups above, if they are known.
        """

    def describe(
        self, names: Sequence[str], attributes: Container[str] | None = None
    ) -> list[DatasetInfo | GroupInfo]:
        """Say what each name leads to, with all attributes or only those named; else raise KeyError."""


class ChunkLocator(Protocol):
    """Finds the bytes of stored datasets. The Tree of a data file is one, and a saved index has them too."""

    def chunk_index(self, stored: StoredDataset, wanted: int) -> ChunkIndex | None:
        """Say where a dataset's chunks lie. With None, HDF5 is asked for each of the `wanted` chunks."""

    def current(self, stored: StoredDataset) -> StoredDataset:
        """Return the description that holds for the file as it is now, or raise FileChangedError."""


class Location(NamedTuple):
    """An object's path in a file."""

    tree: Tree
    name: str

    def dataset(self, attributes: Container[str] | None = None) -> DatasetInfo:
        return as_dataset(self.tree.describe([self.name], attributes)[0])


def as_dataset(info: DatasetInfo | GroupInfo) -> DatasetInfo:
    if isinstance(info, GroupInfo):
        if "jc" in info.members or {"indices", "indptr"} <= set(info.members):
            raise ValueError(
                f"{info.subject}: this is a group that holds a sparse matrix; open it with from_sparse"
            )
        raise ValueError(f"{info.subject}: this is a group, not a dataset{near_matches('', info.members)}")
    return info


def walk(tree: Tree, group: str, with_attributes: bool = False) -> Iterator[tuple[str, Contents]]:
    """Yield the path and the contents of a group and of each below it, once. Links to groups are left."""
    seen, pending = set(), [(group, list[Dimension]())]
    while pending:
        path, inherited = pending.pop()
        contents = tree.contents(path, inherited, None if with_attributes else ())
        if contents.identity not in seen:
            seen.add(contents.identity)
            yield path, contents
            inherited = [*inherited, *contents.dimensions]
            below = sorted((name for name in contents.groups if name not in contents.links), reverse=True)
            pending += [(f"{path.rstrip('/')}/{name}", inherited) for name in below]
