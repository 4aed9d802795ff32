"""Laying a catalog out as a netCDF-4 file.

The netCDF4 package can name only some chains of filters, so the file is made with h5py, by the
conventions of "NetCDF-4 Format" in netCDF's user guide.
"""

from __future__ import annotations

import posixpath
from typing import Any

import h5py
import numpy as np

from ... import __version__
from ...cf.encoding import default_fill
from ...manifest.model import BARE_DIMENSION, NOT_A_COORDINATE
from ...manifest.types import encode, is_null, native
from ...parsers.netcdf3.tree import NetCDF3Tree
from .catalog import Catalog, Variable, as_array
from .storing import StorageRequest, create_dataset, write_attribute


def lay_out_netcdf(path: str, catalog: Catalog, request: StorageRequest) -> dict[str, Variable]:
    """Write all but the values, and return the variables by the paths of their datasets."""
    with h5py.File(path, "w", libver=("v108", "latest"), track_order=True, locking=False) as file:
        made_by = f"version=2,dask_hslab={__version__},hdf5={h5py.version.hdf5_version}"
        write_attribute(file["/"], "_NCProperties", as_array(made_by))
        for name, attributes in catalog.groups.items():
            group = file["/"] if name == "/" else file.create_group(name, track_order=True)
            for key, value in attributes.items():
                write_attribute(group, key, value)
        for name, dtype in catalog.types.items():
            file[name] = dtype
        variables = {_dataset_path(catalog, name): variable for name, variable in catalog.variables.items()}
        datasets = {name: _create(file, name, each, catalog, request) for name, each in variables.items()}
        numbers = {name: number for number, name in enumerate(catalog.dimensions)}
        scales = {name: _scale(file, name, catalog, number) for name, number in numbers.items()}
        for name, variable in variables.items():
            dataset = datasets[name]
            if variable.dimensions:
                own = np.array([numbers[each] for each in variable.dimensions], "i4")
                write_attribute(dataset, "_Netcdf4Coordinates", own)
            for axis, dimension in enumerate(() if name in scales else variable.dimensions):
                dataset.dims[axis].attach_scale(scales[dimension])
            for key, value in variable.attributes.items():
                write_attribute(dataset, key, value)
    return variables


def _dataset_path(catalog: Catalog, path: str) -> str:
    """A variable with the name of a dimension that it is not the coordinate of is stored under another."""
    if path in catalog.dimensions and catalog.variables[path].dimensions[:1] != (path,):
        return posixpath.join(posixpath.dirname(path), NOT_A_COORDINATE + posixpath.basename(path))
    return path


def _create(
    file: h5py.File, name: str, variable: Variable, catalog: Catalog, request: StorageRequest
) -> h5py.Dataset:
    unlimited = [catalog.dimensions[dimension].unlimited for dimension in variable.dimensions]
    dtype, model = variable.view.dtype, variable.model
    # Only in netCDF-3 is the byte order no choice of the writer's.
    if model and model.dtype == dtype and not isinstance(model.tree, NetCDF3Tree):
        dtype = model.stored_dtype
    storage = request.storage(variable, unlimited)
    options = {"dtype": dtype, "fillvalue": _fill_value(variable), "track_order": True}
    return create_dataset(file, name, variable, unlimited, storage, **options)


def _fill_value(variable: Variable) -> Any:
    """Return None for a variable without one: to netCDF, that means that it is not filled in advance."""
    dtype, model, declared = variable.view.dtype, variable.model, variable.attributes.get("_FillValue")
    if (
        declared is not None
        and not is_null(declared)
        and (native(declared.dtype), declared.size) == (dtype, 1)
    ):
        element = declared.flat[0]
        return encode(element) if isinstance(element, str) else None if dtype.hasobject else element
    if model is None or model.dtype != dtype:
        return default_fill(dtype)
    if model.fill is None or dtype.hasobject or not any(model.fill):
        return None
    return np.frombuffer(model.fill, model.stored_dtype)[0]


def _scale(file: h5py.File, name: str, catalog: Catalog, number: int) -> h5py.Dataset:
    """Return the dataset that stands for a dimension: its coordinate, or else one with no values."""
    size, unlimited = catalog.dimensions[name]
    if name in file:
        scale, label = file[name], posixpath.basename(name)
    else:
        options = {"maxshape": (None,), "chunks": (1,)} if unlimited else {}
        scale = file.create_dataset(name, (size,), ">f4", track_order=True, **options)
        label = f"{BARE_DIMENSION}{size:10}"
    scale.make_scale(label)
    write_attribute(scale, "_Netcdf4Dimid", np.array(number, "i4"))
    return scale
