"""The copy of netCDF files, as the model that the writer takes."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...cf.encoding import default_fill
from ...hints import Settings
from ...manifest.model import Dimension, Group, GroupMember, Variable
from ...manifest.types import encode, is_null, native
from ...parsers.netcdf3.tree import NetCDF3Tree
from ..variables import to_write
from .cutting import DimensionCuts
from .paths import assembled
from .relations import Relations
from .storing import StorageRequest, original_of

_CLASSIC_NUMBERS = {"i1", "i2", "i4", "f4", "f8"}


def netcdf_to_write(
    root: Group, cuts: DimensionCuts, new: Sequence[Dimension], request: StorageRequest, settings: Settings
) -> Group:
    """Return the tree with its cuts made. The files were stacked along the `new` dimensions."""
    relations = Relations(root)
    # As in ncecat, a new dimension takes over as the record dimension of what is stacked along it.
    displaced: set[Dimension] = set()
    for variable in relations.variables.values():
        if any(dimension in new for dimension in variable.dims):
            displaced.update(dimension for dimension in variable.dims if dimension.size)
    copies = {}
    for path, old in relations.dimensions.items():
        is_unlimited = old in new[:1] or (old.unlimited and old not in displaced)
        copies[old] = Dimension(old.name, cuts.axis(old).length, is_unlimited, posixpath.dirname(path))

    members: dict[str, GroupMember] = dict(relations.members)
    for path, member in relations.members.items():
        if isinstance(member, Group):
            members[path] = member._replace(dims={name: copies[old] for name, old in member.dims.items()})
        elif isinstance(member, Variable):
            dims = [copies[old] for old in member.dims]
            view = cuts.view(member, settings)
            storage = request.storage(member, view.shape, [dimension.unlimited for dimension in dims])
            members[path] = to_write(
                view,
                member.attrs,
                dims,
                member.subject,
                dtype=_stored_dtype(member),
                type_name=relations.named_type(path),
                chunks=storage.chunks,
                filters=storage.filters,
                fill=_fill_value(member),
            )
    return assembled(members)


def fits_classic_model(root: Group) -> bool:
    """Tell whether a tree has only what netCDF-3 has. Joined times, for one, may need 64 bits."""
    variables = root.variables.values()
    dtypes = [variable.source.dtype for variable in variables]
    for attrs in (root.attrs, *(variable.attrs for variable in variables)):
        dtypes += [value.dtype for value in attrs.values()]
    return (
        len(root.members) == len(variables)
        and sum(dimension.unlimited for dimension in root.dims.values()) <= 1
        and all(dtype.kind == "S" or dtype.str[1:] in _CLASSIC_NUMBERS for dtype in dtypes)
    )


def _stored_dtype(variable: Variable) -> np.dtype[Any]:
    dtype, original = variable.source.dtype, original_of(variable)
    # Only in netCDF-3 is the byte order no choice of the writer's.
    if original and original.dtype == dtype and not isinstance(original.tree, NetCDF3Tree):
        return original.stored_dtype
    return dtype


def _fill_value(variable: Variable) -> Any:
    """Return None for a variable without one: to netCDF, that means that it is not filled in advance."""
    dtype, original = variable.source.dtype, original_of(variable)
    declared = variable.attrs.get("_FillValue")
    if (
        declared is not None
        and not is_null(declared)
        and declared.size == 1
        and native(declared.dtype) == dtype
    ):
        element = declared.flat[0]
        if isinstance(element, str):
            return encode(element)
        return None if dtype.hasobject else element
    if dtype.hasobject:
        return None
    if original is None or original.dtype != dtype or original.fill is None:
        return default_fill(dtype)
    return np.frombuffer(original.fill, original.stored_dtype)[0] if any(original.fill) else None
