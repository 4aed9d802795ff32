"""What libhdf5 says of the members of a group."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...manifest.mosaic import Source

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
