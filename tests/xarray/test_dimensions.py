"""Dimensions that no scale is attached for, and the engine against netCDF's own library."""

import ctypes
from functools import partial

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs

from ..compare_xarray import without_unwritten
from .test_model import add

NO_SCALES = 0x1000 | 0x40000  # NC_NETCDF4 and NC_NODIMSCALE_ATTACH, which netCDF4 has no argument for
SQUARE = np.arange(9.0).reshape(3, 3)
STRUCTURE = """GROUP=SwathStructure
    GROUP=SWATH_1
        SwathName="S"
        GROUP=DataField
            OBJECT=DataField_1
                DataFieldName="a"
                DimList=("nScan","nPixel")
                MaxdimList=("nScan","nPixel")
            END_OBJECT=DataField_1
            OBJECT=DataField_2
                DataFieldName="b"
                DimList=({})
            END_OBJECT=DataField_2
"""


def assert_like_netcdf4(path):
    for unpack in True, False:
        ours, theirs = (
            xr.open_groups(path, engine=each, mask_and_scale=unpack) for each in ("hslab", "netcdf4")
        )
        assert ours.keys() == theirs.keys()
        for name, dataset in theirs.items():
            with dataset:
                expected = without_unwritten(dataset.load()) if unpack else dataset.load()
                xr.testing.assert_identical(ours[name].load(), expected)


def test_variables_that_name_their_dimensions_by_number_alone(tmp_path):
    library, path = ctypes.CDLL(netCDF4._netCDF4.__file__), tmp_path / "a.nc"

    def made(function, *arguments):
        result = ctypes.c_int()
        assert function(*arguments, ctypes.byref(result)) == 0
        return result.value

    file = made(library.nc_create, bytes(path), NO_SCALES)
    lat, lon, time = (
        made(library.nc_def_dim, file, name, ctypes.c_size_t(n))
        for name, n in ((b"lat", 3), (b"lon", 3), (b"time", 0))
    )
    group = made(library.nc_def_grp, file, b"g")
    for owner, name, ids, shape in (
        (file, b"v", (lon, lat), (3, 3)),
        (file, b"w", (time, lon), (2, 3)),
        (group, b"u", (time, lat), (3, 3)),
    ):
        variable = made(library.nc_def_var, owner, name, 6, 2, (ctypes.c_int * 2)(*ids))
        start, count = (ctypes.c_size_t * 2)(), (ctypes.c_size_t * 2)(*shape)
        assert library.nc_put_vara_double(owner, variable, start, count, SQUARE.ctypes) == 0
    assert library.nc_close(file) == 0
    with h5py.File(path) as stored:
        assert "DIMENSION_LIST" not in stored["v"].attrs
    assert xr.open_dataset(path, engine="hslab")["v"].dims == ("lon", "lat")
    assert_like_netcdf4(path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Unlimited dimension")
@settings(max_examples=40)
@given(st.data(), st.sampled_from(["NETCDF4", "NETCDF4_CLASSIC"]))
def test_generated_files_and_their_copies_read_as_with_netcdf4(tmp_path_factory, data, kind):
    folder, random = tmp_path_factory.mktemp("generated"), np.random.default_rng(0)
    with netCDF4.Dataset(folder / "a.nc", "w", format=kind) as root:
        sizes, classic = {"t": 4, "x": 3, "y": 3}, kind != "NETCDF4"
        for name, size in sizes.items():
            root.createDimension(name, None if name == "t" else size)
        groups = [root] if classic else [root, root.createGroup("g"), root.createGroup("g/h")]
        types = ["i1", "i2", "i4", "f4", "f8"] + ([] if classic else ["u1", "u8", "text", "enum"])
        for name in data.draw(st.lists(st.sampled_from([*sizes, "a", "b", "c"]), unique=True), label="names"):
            dimensions = (
                (name,)
                if name in sizes
                else data.draw(st.permutations(list(sizes)))[: data.draw(st.integers(0, 3))]
            )
            dimensions = sorted(dimensions, key=lambda each: each != "t") if classic else dimensions
            shape = [
                data.draw(st.integers(1, 4)) if each == "t" == dimensions[0] else sizes[each]
                for each in dimensions
            ]
            dtype, values = data.draw(st.sampled_from(types), label="type"), random.integers(2, size=shape)
            group, options, attributes = root if name in sizes else data.draw(st.sampled_from(groups)), {}, {}
            if dtype == "text":
                dtype, values = str, np.array(values).astype(str).astype(object)
            elif dtype == "enum":
                dtype, values = (
                    root.createEnumType("u1", f"{name}_t", {"no": 0, "yes": 1, "none": 255}),
                    np.uint8(values),
                )
            else:
                options = {
                    "fill_value": data.draw(st.sampled_from([None, False, 1])),
                    "zlib": data.draw(st.booleans()),
                }
                attributes = data.draw(
                    st.sampled_from([{}, {"scale_factor": 0.5}, {"note": "é", "list": [1.5, 2]}])
                )
            add(group, name, dtype, dimensions, values, attributes, **options)
    assert_like_netcdf4(folder / "a.nc")
    for engine in "hslab", "netcdf4":
        with xr.open_dataset(folder / "a.nc", engine=engine, decode_cf=False) as dataset:
            dataset.to_netcdf(folder / f"{engine}.nc", engine="netcdf4")
    xr.testing.assert_identical(
        *(xr.load_dataset(folder / f"{each}.nc", engine="netcdf4") for each in ("hslab", "netcdf4"))
    )


@pytest.fixture
def swath(tmp_path):
    def save(dimensions_of_b):
        text = STRUCTURE.format(dimensions_of_b).encode()
        with h5py.File(tmp_path / "a.he5", "w") as file:
            for number, part in enumerate([text[:200], text[200:]]):
                file[f"HDFEOS INFORMATION/StructMetadata.{number}"] = np.array(part, "S32000")
            file.create_group("HDFEOS/SWATHS/S/Data Fields").update(a=SQUARE, b=SQUARE.T)
        return lambda **options: xr.open_dataset(
            tmp_path / "a.he5", engine="hslab", group="HDFEOS/SWATHS/S/Data Fields", **options
        )

    return save


@pytest.mark.filterwarnings("error")
def test_hdfeos_names_its_axes(swath, tmp_path):
    open_swath = swath('"nPixel","nScan"')
    joined = hs.open_mfdataset(tmp_path / "a.he5", group="HDFEOS/SWATHS/S/Data Fields", concat_dim="file")
    for dataset in open_swath(), open_swath(phony_dims="hdfeos"), joined:
        assert (dataset.a.dims[-2:], dataset.b.dims[-2:]) == (("nScan", "nPixel"), ("nPixel", "nScan"))
    assert open_swath(phony_dims="access").b.dims == ("phony_dim_0", "phony_dim_1")
    assert swath('"nScan","nScan"')().b.dims == ("nScan", "nScan_2")


@pytest.mark.parametrize(
    ("attributes", "shapes", "expected"),
    [
        ({"axes": ["y", "x"]}, {"x": 3, "y": 3, "errors": (3, 3)}, {"I": "y x", "x": "x", "errors": "y x"}),
        ({"axes": np.bytes_("y:x")}, {"x": 3, "y": 3, "stray": 3}, {"I": "y x", "stray": "phony_dim_0"}),
        ({"axes": [".", "x"]}, {"x": 3}, {"I": "phony_dim_0 x", "x": "x"}),
        ({"axes": "x", "x_indices": 1}, {"x": 3}, {"I": "phony_dim_0 x"}),
        ({"axes": ["y", "x"], "e_indices": 1}, {"e": 3, "x": 3, "y": 3}, {"I": "y x", "e": "x"}),
        ({"axes": ["y", "x"], "r_indices": [1, 0]}, {"r": (3, 3), "x": 3, "y": 3}, {"r": "x y"}),
        ({"axes": ["y", "x"]}, {"x": 4, "y": 4}, {"I": "y_bin x_bin", "x": "x", "y": "y"}),
        (
            {"axes": ["y", "x", "z"], "y_indices": 7},
            {"x": 9, "y": 3, "z": 3},
            {"I": "phony_dim_0 phony_dim_1"},
        ),
        ({"I_axes": "y,x"}, {"x": 3, "y": 3}, {"I": "y x"}),
        (None, {"x": 3, "y": 3}, {"I": "y x"}),
    ],
)
def test_nexus_names_its_axes(tmp_path, attributes, shapes, expected):
    with h5py.File(path := tmp_path / "a.nxs", "w") as file:
        group = file.create_group("entry/data")
        group.update({name: np.zeros(shape) for name, shape in (shapes | {"I": (3, 3)}).items()})
        group.attrs["NX_class"] = "NXdata"
        if attributes is None:
            group["I"].attrs.update(signal=1, axes="y:x")
        else:
            group.attrs.update(attributes, signal="I")
    data = xr.open_datatree(path, engine="hslab")["entry/data"]
    assert {name: " ".join(data[name].dims) for name in expected} == expected


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("caught", [OSError, KeyError])
def test_a_missing_group_is_caught_either_way(tmp_path, kind, caught):
    xr.Dataset({"v": ("x", [1])}).to_netcdf(path := tmp_path / "a.nc", format=kind)
    for open_it in partial(xr.open_dataset, engine="hslab"), hs.open_mfdataset:
        with pytest.raises(caught, match=r"absent.*a\.nc"):
            open_it(path, group="absent")


def test_an_enum_may_be_defined_in_any_group(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        flag = file.createGroup("b/c").createEnumType("i1", "flag", {"off": 0, "on": 1})
        file.createVariable("v", flag)[...] = 1
    dtype = xr.open_dataset(path, engine="hslab")["v"].encoding["dtype"]
    assert dtype.metadata == {"enum": {"off": 0, "on": 1}, "enum_name": "flag"}


def test_a_coordinate_with_several_names_is_one_dimension(tmp_path):
    xr.Dataset({"v": ("x", [1, 2])}, {"x": [5.0, 6.0]}).to_netcdf(path := tmp_path / "a.nc", engine="netcdf4")
    with h5py.File(path, "a") as file:
        file["soft"], file["hard"] = h5py.SoftLink("/x"), file["x"]
    xr.testing.assert_identical(*(xr.load_dataset(path, engine=engine) for engine in ("hslab", "netcdf4")))


def test_an_outer_dimension_that_an_inner_one_hides_gets_a_number(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        outer, group = file.createDimension("x", 2), file.createGroup("g")
        group.createDimension("x", 3)
        group.createVariable("v", "i4", (outer,))
        group.createVariable("w", "i4", ("x",))
    dataset = xr.open_dataset(path, engine="hslab", group="g")
    assert (dict(dataset["v"].sizes), dict(dataset["w"].sizes)) == ({"x_2": 2}, {"x": 3})
