"""The model as the writer takes it: a `Group` whose variables have values as their source."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack, cast

from numpy.typing import NDArray

from ..cf.packing import Packing
from ..manifest.dataset import Filter
from ..manifest.model import Dimension, Group, GroupMember, Variable
from ..read.view import View

if TYPE_CHECKING:
    import dask.array as da

Writable: TypeAlias = "da.Array | NDArray[Any] | View"


class HowToStore(TypedDict, total=False):
    """The `encoding` of a variable that is to be written.

    "create" needs a free name, and "replace" frees it. "overwrite" and "append" give values to a dataset that
    exists, so for them only `axis` and `packing` count.
    """

    action: Literal["create", "replace", "overwrite", "append"]
    axis: int  # to append along
    packing: Packing  # by default, values are only cast and checked
    dtype: Any  # NumPy's or h5py's; by default, that of the values
    type_name: str | None  # the path of a named type in the file, in place of `dtype`
    chunks: tuple[int, ...] | bool | None
    filters: tuple[Filter, ...]  # with the parameters that a file stores
    maxshape: tuple[int | None, ...] | None  # in netCDF, the dimensions decide
    fill: Any  # HDF5's fill value; to netCDF, None means that the variable is not filled in advance
    options: Mapping[str, Any]  # any of h5py's `create_dataset`, which win over the above
    shards: tuple[tuple[str, ...], tuple[int, ...]]  # for a virtual dataset: files, and their first rows


def to_write(
    values: Writable,
    attrs: Mapping[str, Any],
    dims: Iterable[Dimension] = (),
    subject: str = "",
    **encoding: Unpack[HowToStore],
) -> Variable:
    """Return a variable for the writer. An attribute that is None is removed from the file."""
    return Variable(tuple(dims), cast(Any, values), attrs, encoding, subject)


def values_of(variable: Variable) -> Writable:
    return cast(Writable, variable.source)


def group_of(
    members: Mapping[str, GroupMember],
    attrs: Mapping[str, Mapping[str, Any]] | None = None,
    dims: Iterable[Dimension] = (),
) -> Group:
    """Return the root group of `members`, which are given by path, as the `attrs` of groups are."""
    groups: dict[str, Any] = {"/": Group("/", {}, {}, {})}

    def add(path: str, member: GroupMember) -> None:
        parent, name = posixpath.split(path)
        siblings = group_at(parent).members
        if name in siblings:
            raise ValueError(f"{path!r} is given both as a group and as a dataset")
        siblings[name] = member

    def group_at(path: str) -> Any:
        if path not in groups:
            groups[path] = Group(path, {}, {}, {})
            add(path, groups[path])
        return groups[path]

    for path, attributes in (attrs or {}).items():
        group_at(_normal(path)).attrs.update(attributes)
    for path, member in members.items():
        if not _normal(path).strip("/"):
            raise ValueError(f"{path!r} is the root group, and no name for a dataset")
        add(_normal(path), member)
    for dimension in dims:
        group_at(_normal(dimension.group)).dims[dimension.name] = dimension
    return cast(Group, groups["/"])


def _normal(path: str) -> str:
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))
