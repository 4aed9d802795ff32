"""A writable store of xarray that only describes: it turns a dataset into a group of the model."""

from __future__ import annotations

import posixpath
from collections import ChainMap
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import dask.array as da
import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends.common import NONE_VAR_NAME, WritableCFDataStore
from xarray.coding.strings import CharacterArrayCoder, EncodedStringCoder, is_unicode_dtype

from ...cf.attributes import VALID_RANGE, Kind, kind_of, same_meaning
from ...cf.encoding import default_fill
from ...cf.packing import fill_element
from ...errors import where
from ...manifest.dataset import Filter
from ...manifest.model import HIDDEN, Dimension, Group, GroupMember, Variable
from ...manifest.types import encode, enum_members, is_text, text_of
from ..datasets import storable
from ..names import check_name, normal_name
from ..variables import to_write
from .appending import StoredGroup
from .attributes import netcdf_type, stored_attribute
from .encoding import Context, stored_variables
from .filters import check_encoding, chunks_and_filters
from .nodes import GivenGroup, with_present_coordinates
from .rounding import record_of_rounding
from .usertypes import has_user_type, stored_elements

# The names by which netCDF4 knows complex numbers: that of a type, and in the classic model of a dimension.
_COMPLEX_TYPES = {8: "_PFNC_FLOAT_COMPLEX_TYPE", 16: "_PFNC_DOUBLE_COMPLEX_TYPE"}
_COMPLEX_PARTS = "_pfnc_complex"


class Flavour(NamedTuple):
    """What kind of netCDF is written."""

    format: str
    allows_complex: bool

    @property
    def is_classic(self) -> bool:
        return self.format != "NETCDF4"

    @property
    def is_netcdf3(self) -> bool:
        return self.format.startswith("NETCDF3")


class Scope(NamedTuple):
    """What a group has from those above it, and from the file."""

    dims: ChainMap[str, Dimension]
    variables: ChainMap[str, Any]
    given: frozenset[str] = frozenset()  # the paths of those of these groups that this call writes


class GroupStore(WritableCFDataStore):
    """Describes what a node adds to its group, of which the file has what is `stored`."""

    def __init__(self, node: GivenGroup, flavour: Flavour, above: Scope, stored: StoredGroup) -> None:
        self._node = node
        self._flavour = flavour
        self._above = above
        self._stored = stored
        self._dims = dict(stored.group.dims)
        self._types = stored.group.types
        self._old = stored.group.variables
        self._members: dict[str, GroupMember] = {}
        self._attributes: dict[str, Any] = {}

    def describe(self) -> Group:
        node = self._node
        elsewhere = self._above.variables.new_child(self._old)
        with_present_coordinates(node.dataset, elsewhere).dump_to_store(self, encoding=node.encoding)
        return Group(node.path, self._attributes, self._members, self._dims)

    def store(self, variables: Any, attributes: Any, *arguments: Any, **options: Any) -> None:
        """xarray calls this with copies of the variables, which name their coordinates."""
        node, present = self._node, self._stored.variables
        for name, values in self._stored.replaced().items():
            self._overwrite(name, values, variables[name].attrs)
        new = [name for name in variables if name not in present]
        special = {name: variables.pop(name) for name in new if has_user_type(variables[name])}
        context = Context(node, present, self._flavour.is_classic)
        encoded, _ = self.encode(stored_variables(variables, context), {})  # type: ignore[no-untyped-call]
        ordered = {name: special[name] if name in special else encoded[name] for name in new}
        self._attributes = self._stored_attributes(where(node.shown, node.path), attributes)
        self._add_dimensions(ordered)
        for name, variable in ordered.items():
            if name in special:
                self._add_with_user_type(name, variable)
            else:
                self._add(name, variable)

    def encode_variable(self, variable: xr.Variable, name: Hashable | None = None) -> xr.Variable:
        variable = EncodedStringCoder(allows_unicode=not self._flavour.is_classic).encode(variable, name)
        if self._flavour.is_classic and variable.encoding.get("dtype") is str:
            del variable.encoding["dtype"]  # as it was read; `_add` refuses it if it is asked for
        variable = CharacterArrayCoder().encode(variable, name)
        if variable.dtype.kind == "c" and self._flavour.is_classic and self._flavour.allows_complex:
            parts = np.stack([variable.data.real, variable.data.imag], -1)
            return xr.Variable((*variable.dims, _COMPLEX_PARTS), parts, variable.attrs, variable.encoding)
        return variable

    def _overwrite(self, name: Hashable, values: Any, given: Mapping[str, Any]) -> None:
        """The new values are stored by the attributes that the variable has."""
        old = self._old[str(name)]
        kept = {*VALID_RANGE, "calendar", "dtype"}
        if "units" in old.attrs:
            kept.add("units")
        if same_meaning("actual_range", given, old.attrs):  # it came along from the old values
            kept.add("actual_range")
        changed = {
            key: value
            for key, value in given.items()
            if key not in kept and kind_of(key) not in (Kind.STORAGE, Kind.PAST_LOSS)
        }
        attributes = {"actual_range": None} | self._stored_attributes(self._node.subject(name), changed)
        self._members[str(name)] = to_write(values, attributes, old.dims, action="overwrite")

    def _add_dimensions(self, variables: Mapping[Hashable, xr.Variable]) -> None:
        node = self._node
        sizes = {name: size for name, size in node.dataset.sizes.items() if name in node.unlimited}
        for variable in variables.values():
            sizes |= variable.sizes
        for key, size in sizes.items():
            name = normal_name(str(key))
            subject = node.subject(name)
            check_name(subject, name)
            if name in self._dims and self._dims[name].size != size:
                raise ValueError(
                    f"{subject}: the dimension has the size {size}, and {self._dims[name].size} in the file"
                )
            if name not in self._dims and not self._inherits(name, size):
                # To netCDF, the size 0 means unlimited.
                self._dims[name] = Dimension(name, size, key in node.unlimited or not size, node.path)
        unlimited = [name for name, dimension in self._dims.items() if dimension.unlimited]
        if self._flavour.is_classic and len(unlimited) > 1:
            raise ValueError(
                f"cannot write {node.shown!r}: the dimensions {unlimited} are unlimited or empty, and only "
                "the format NETCDF4 has more than one such"
            )

    def _inherits(self, name: str, size: int) -> bool:
        """As in xarray, a group shares a dimension of the same size; but not one that is to grow apart."""
        outer = self._above.dims.get(name)
        if outer is None or outer.size != size:
            return False
        if outer.unlimited and name in self._node.dataset.variables:
            return False
        return name not in self._node.unlimited or (outer.unlimited and outer.group in self._above.given)

    def _add(self, name: Hashable, variable: xr.Variable) -> None:
        subject, encoding = self._node.subject(name), variable.encoding
        if name in self._node.encoding:
            check_encoding(subject, encoding)
        if encoding.get("endian", "native") != "native":
            raise NotImplementedError(f"{subject}: only the native byte order is written")
        dtype = self._stored_type(name, variable)
        attributes = dict(variable.attrs)
        fill, declared = _fill_of(subject, attributes.pop("_FillValue", None), dtype)
        records = record_of_rounding(subject, encoding, dtype, self._flavour.is_netcdf3)
        stored = self._stored_attributes(subject, records | attributes)
        # In netCDF's order, its own record of quantizing comes before the fill value.
        stored = {key: stored[key] for key in records if key.startswith("_")} | declared | stored
        self._create(name, variable, variable.data, stored, dtype, fill)

    def _stored_type(self, name: Hashable, variable: xr.Variable) -> np.dtype[Any]:
        subject, is_classic = self._node.subject(name), self._flavour.is_classic
        dtype: np.dtype[Any] = variable.dtype
        if is_classic and self._node.encoding.get(name, {}).get("dtype") is str:
            raise ValueError(f"{subject}: only the format NETCDF4 has strings of any length")
        if variable.encoding.get("dtype") is str or is_unicode_dtype(dtype):
            return storable(str)
        if dtype.kind == "c" and not self._flavour.allows_complex:
            raise ValueError(f"{subject}: complex numbers are only written with auto_complex=True")
        if dtype.kind not in "iufcS" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
            raise ValueError(f"{subject}: netCDF lacks the type {dtype}")
        if enum_members(dtype) and _enum_name(dtype):
            return dtype
        return netcdf_type(np.dtype(dtype.str), is_classic)

    def _add_with_user_type(self, name: Hashable, variable: xr.Variable) -> None:
        subject = self._node.subject(name)
        values, dtype = stored_elements(subject, variable)
        attributes = {key: value for key, value in variable.attrs.items() if key != "_FillValue"}
        self._create(name, variable, values, self._stored_attributes(subject, attributes), dtype, None)

    def _create(
        self,
        name: Hashable,
        variable: xr.Variable,
        values: Any,
        attributes: Mapping[str, Any],
        dtype: np.dtype[Any],
        fill: Any,
    ) -> None:
        subject = self._node.subject(name)
        visible = self._above.dims.new_child(self._dims)
        key = NONE_VAR_NAME if name is None else normal_name(str(name))
        dims = [visible[normal_name(str(dimension))] for dimension in variable.dims]
        chunks: tuple[int, ...] | None = None
        filters: tuple[Filter, ...] = ()
        if not self._flavour.is_netcdf3:
            is_asked = name in self._node.encoding
            chunks, filters = chunks_and_filters(subject, dims, dtype, variable.encoding, is_asked)
        type_name = self._type_name(subject, key, dtype)
        if key in self._members:
            raise ValueError(f"{subject}: a type or another variable has the same name")
        self._members[key] = to_write(
            values if isinstance(values, da.Array) else np.asarray(values),
            attributes,
            dims,
            dtype=dtype,
            type_name=type_name,
            chunks=chunks,
            filters=filters,
            fill=fill,
        )

    def _type_name(self, subject: str, owner: str, dtype: np.dtype[Any]) -> str | None:
        """Return the path of the named type that netCDF needs for a dtype, if it needs one."""
        if members := enum_members(dtype):
            name = _enum_name(dtype)
            dtype = h5py.enum_dtype({key: int(value) for key, value in members.items()}, dtype.str)
        elif dtype.kind == "c":
            name = _COMPLEX_TYPES[dtype.itemsize]
        elif dtype.names or (dtype.hasobject and not is_text(dtype)):
            name = f"{owner}_t"
        else:
            return None
        if self._flavour.is_classic:
            raise ValueError(f"{subject}: only the format NETCDF4 has enums, records and rows of any length")
        for field in dtype.names or ():
            if dtype[field].base.names:
                self._type_name(subject, f"{field}_{owner}", dtype[field].base)
        check_name(subject, name)
        known = self._types.get(name)
        if known is None:
            if name in self._members:
                raise ValueError(f"{subject}: its type is to be named {name!r}, as a variable is")
            self._types[name] = self._members[name] = dtype
        elif (known, known.metadata) != (dtype, dtype.metadata):
            raise ValueError(f"{subject}: the group has a type {name!r} already, with another definition")
        return posixpath.join(self._node.path, name)

    def _stored_attributes(self, subject: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
        stored = {}
        for name, value in attributes.items():
            about = f"the attribute {name!r} of {subject}"
            if name in HIDDEN and not name.startswith("_") and not self._flavour.is_netcdf3:
                raise ValueError(f"{about}: netCDF-4 keeps that name for itself")
            array = stored_attribute(about, value, self._flavour.is_classic)
            if array.dtype.names:
                array, dtype = stored_elements(about, xr.Variable("item", array))
                self._type_name(about, name, dtype)
            stored[normal_name(name)] = array
        return stored


def _enum_name(dtype: np.dtype[Any]) -> str:
    """Return the name that xarray keeps with the members of an enum."""
    return str(dtype.metadata.get("enum_name", "")) if dtype.metadata else ""


def _fill_of(subject: str, given: Any, dtype: np.dtype[Any]) -> tuple[Any, dict[str, NDArray[Any]]]:
    """Return HDF5's fill value, and the attribute if there is one. With False there is neither."""
    if given is False:
        return None, {}
    if given is None and dtype.kind in "SO":
        return b"", {}
    if given is None:
        return default_fill(np.dtype(dtype.str)), {}
    if dtype.kind == "O":
        text = str(text_of(np.ravel(given)[0]))
        return encode(text), {"_FillValue": np.array([text], dtype)}
    if dtype.kind == "S":
        character = np.array(encode(given) if isinstance(given, str) else given, dtype).reshape(())
        return character.item(), {"_FillValue": character}
    element = fill_element(subject, given, dtype)
    return element, {"_FillValue": np.array([element], dtype)}


def describe_groups(
    nodes: Collection[GivenGroup],
    flavour: Flavour,
    in_file: Mapping[str, Group],
    stored: Mapping[str, StoredGroup],
) -> list[Group]:
    """Return what each node adds. Parents come first, and `in_file` has the file's groups by path."""
    scopes: dict[str, Scope] = {}

    def scope_above(path: str) -> Scope:
        if path == "/":
            return Scope(ChainMap(), ChainMap())
        parent = posixpath.dirname(path)
        if parent not in scopes:
            scopes[parent] = _within(scope_above(parent), in_file.get(parent))
        return scopes[parent]

    groups = []
    for node in nodes:
        above = scope_above(node.path)
        groups.append(GroupStore(node, flavour, above, stored[node.path]).describe())
        scope = _within(_within(above, in_file.get(node.path)), groups[-1])
        scopes[node.path] = scope._replace(given=scope.given | {node.path})
    return groups


def _within(above: Scope, group: Group | None) -> Scope:
    if group is None:
        return above
    variables: dict[str, Variable] = group.variables
    return Scope(above.dims.new_child(dict(group.dims)), above.variables.new_child(variables), above.given)
