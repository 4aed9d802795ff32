"""The model: what a file holds, or is to hold.

Every parser returns it, the join maps many to one, and the writer takes one. It holds nothing open, and it
pickles. Attributes are NumPy arrays of the type in the file, even scalar ones, and may be shared, so they
are never changed in place. `cf.attributes` shows them as h5py or netCDF would.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .mosaic import Source

if TYPE_CHECKING:
    from .tree import Location

# In the attribute NAME, of the dataset that stands for a netCDF dimension.
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
# netCDF puts this before the name of a variable that shares it with a dimension that it does not define.
NOT_A_COORDINATE = "_nc4_non_coord_"
# The attributes that netCDF-4 and dimension scales keep for themselves.
HIDDEN = frozenset(
    {
        "CLASS",
        "DIMENSION_LIST",
        "NAME",
        "REFERENCE_LIST",
        "_NCProperties",
        "_Netcdf4Coordinates",
        "_Netcdf4Dimid",
        "_nc3_strict",
    }
)


@dataclass(frozen=True, eq=False, slots=True)
class Dimension:
    """Two variables share a dimension by having the same object. `group` is the path of its owner."""

    name: str
    size: int
    unlimited: bool = False
    group: str = "/"


class Variable(NamedTuple):
    """An array with attributes.

    As netCDF shows it, it has a dimension for each axis. As h5py shows it, `dims` is empty unless the file
    names some axis, and then the others have the name "".

    `encoding` says how it is stored, beyond what the source tells. A parser may give `type_name`, that of a
    user-defined type, and `unpadded`, the source of a variable that ends before its dimensions do.
    """

    dims: tuple[Dimension, ...]
    source: Source
    attrs: Mapping[str, Any]
    encoding: Mapping[str, Any] = {}
    subject: str = ""  # names it and its file in messages
    is_netcdf: bool = False  # if so, netCDF's default fill value marks missing elements
    link: str = ""  # where the soft or external link leads by which its group has it
    unreadable_attrs: Mapping[str, str] = {}  # the cause for each
    identity: Hashable = None  # the same by whatever link it is reached, if its file has links

    @property
    def dim_names(self) -> tuple[str, ...]:
        return tuple([dimension.name for dimension in self.dims])

    @property
    def unpadded(self) -> Source:
        source: Source = self.encoding.get("unpadded", self.source)
        return source


class Unreadable(NamedTuple):
    """A member of a group that cannot be described."""

    cause: str
    has_values: bool = True  # False for such as a link that leads nowhere


class Group(NamedTuple):
    """Variables, groups and named types by name, in the file's order.

    The `members` of a group in a file may be described only when they are asked for. Looking up one does not
    list the others, and `items()` describes all in one visit to the file.
    """

    path: str
    attrs: Mapping[str, Any]
    members: Mapping[str, GroupMember]
    dims: Mapping[str, Dimension] = {}  # its own, as netCDF shows it, and not those that it inherits
    subject: str = ""  # names it and its file in messages
    identity: Hashable = None  # the same by whatever link it is reached
    link: str = ""  # where the soft or external link leads by which its parent has it
    unreadable_attrs: Mapping[str, str] = {}  # the cause for each
    origin: Location | None = None  # the HDF5 file that holds it, and its path there by hard links

    @property
    def variables(self) -> dict[str, Variable]:
        return {name: member for name, member in self.members.items() if isinstance(member, Variable)}

    @property
    def groups(self) -> dict[str, Group]:
        return {name: member for name, member in self.members.items() if isinstance(member, Group)}

    @property
    def types(self) -> dict[str, np.dtype[Any]]:
        return {name: member for name, member in self.members.items() if isinstance(member, np.dtype)}

    @property
    def unreadable(self) -> dict[str, Unreadable]:
        return {name: member for name, member in self.members.items() if isinstance(member, Unreadable)}

    def walk(self) -> Iterator[Group]:
        """Yield this group and those below it, parents first.

        As h5py shows a file, hard links can lead in a circle. A group is left out below itself.
        """
        pending: list[tuple[Group, tuple[Hashable, ...]]] = [(self, ())]
        while pending:
            group, above = pending.pop()
            if group.identity is not None and group.identity in above:
                continue
            yield group
            for child in reversed(group.groups.values()):
                pending.append((child, (*above, group.identity)))


GroupMember: TypeAlias = Variable | Group | np.dtype[Any] | Unreadable
