"""What every parser promises of the model, on one dataset that is stored in each format."""

import pickle

import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.cf.attributes import as_netcdf_shows
from dask_hslab.errors import MissingGroupError
from dask_hslab.manifest.model import Group, Variable
from dask_hslab.manifest.mosaic import everything
from dask_hslab.read.sources import read

from .hdf5.comparing import tree_of

DATASET = xr.Dataset(
    {"v": (("t", "x"), np.arange(6, dtype="i2").reshape(2, 3), {"units": "K", "levels": np.int32([1, 2])})},
    {"t": np.int32([0, 1]), "x": [0.5, 1.5, 2.5]},
    {"title": "a sample"},
)


@pytest.fixture(params=["HDF5", "libhdf5", "remote", "netCDF-3", "index"])
def tree(request, tmp_path):
    kind, path = request.param, tmp_path / "a.nc"
    form = "NETCDF3_64BIT" if kind == "netCDF-3" else "NETCDF4"
    DATASET.to_netcdf(path, format=form, engine="netcdf4", unlimited_dims=["t"])
    if kind == "index":
        hs.save_index([path], path := tmp_path / "a.hslab")
    if kind == "remote":
        path = f"{request.getfixturevalue('server').url}/a.nc"
    return tree_of(path, reader="h5py" if kind == "libhdf5" else "auto")


def values_of(variable, tree):
    return read(variable.source, everything(variable.source.shape), tree.settings)


def test_variables_share_their_groups_dimensions(tree):
    root = tree.netcdf_group("/")
    assert {name: (dim.size, dim.unlimited) for name, dim in root.dims.items()} == {
        "t": (2, True),
        "x": (3, False),
    }
    assert set(root.variables) == set(DATASET.variables)
    for name, variable in root.variables.items():
        assert variable.dims == tuple(root.dims[dimension] for dimension in DATASET[name].dims)
        assert variable.is_netcdf and tree.file.path in variable.subject
        np.testing.assert_array_equal(values_of(variable, tree), DATASET[name])


def test_attributes_are_arrays(tree):
    root = tree.netcdf_group("/")
    attrs = root.variables["v"].attrs
    assert all(isinstance(value, np.ndarray) for value in (*attrs.values(), *root.attrs.values()))
    assert as_netcdf_shows(root.attrs) == DATASET.attrs
    np.testing.assert_equal(as_netcdf_shows(attrs), DATASET["v"].attrs)
    assert attrs["levels"].dtype == np.int32


def test_paths_lead_to_variables_and_groups(tree):
    variable, same, root = tree.describe(["v", "/./v/", "/"])
    assert isinstance(variable, Variable) and isinstance(root, Group)
    assert variable.source.token == same.source.token == root.members["v"].source.token
    assert variable.dim_names == ("t", "x")
    assert set(root.members) == {"v", "t", "x"} and "w" not in root.members
    assert [group.path for group in root.walk()] == ["/"]


def test_what_is_absent_is_named(tree):
    with pytest.raises(KeyError, match=r"a\.(nc|hslab).*there is no '/vv'; did you mean 'v'"):
        tree.describe(["vv"])
    with pytest.raises(MissingGroupError, match="there is no '/g'"):
        tree.netcdf_group("g")
    with pytest.raises(ValueError, match="not a group"):
        tree.netcdf_group("v")


def test_the_model_pickles_with_its_dimensions_shared(tree):
    copied_tree, root, raw = pickle.loads(pickle.dumps((tree, tree.netcdf_group("/"), *tree.describe(["/"]))))
    assert root.variables["v"].dims[1] is root.variables["x"].dims[0] is root.dims["x"]
    for group in root, raw:
        np.testing.assert_array_equal(values_of(group.members["v"], copied_tree), DATASET["v"])
