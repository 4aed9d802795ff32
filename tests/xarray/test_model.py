"""The netCDF-4 model, on files that netCDF4 and h5netcdf write."""

import h5netcdf.legacyapi
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_hslab.parsers.hdf5 import attributes

from .. import compare_xarray
from ..compare_xarray import assert_identical, loaded, without_unwritten

pytestmark = pytest.mark.filterwarnings("ignore:The 'phony_dims' kwarg", "ignore:Duplicate dimension names")

WRITERS = {"netcdf4": netCDF4.Dataset, "h5netcdf": h5netcdf.legacyapi.Dataset}


def assert_like_h5netcdf(path, **options):
    for decode_cf in (True, False):
        ours, theirs = (
            loaded(path, engine=engine, decode_cf=decode_cf, **options) for engine in ("hslab", "h5netcdf")
        )
        assert_identical(ours, without_unwritten(theirs) if decode_cf else theirs)
        assert ours.encoding["unlimited_dims"] == theirs.encoding["unlimited_dims"]


def add(group, name, dtype, dimensions, values, attributes=(), **options):
    variable = group.createVariable(name, dtype, dimensions, **options)
    variable[tuple(map(slice, np.shape(values))) or ...] = values
    for key, value in dict(attributes).items():
        variable.setncattr(key, value)


@pytest.fixture(params=WRITERS)
def model(request, tmp_path):
    """A file with every feature of the model."""
    path = tmp_path / "model.nc"
    with WRITERS[request.param](path, "w") as root:
        for name, size in {"time": None, "x": 3, "bare": 2, "chars": 4, "site": 2, "y": 2}.items():
            root.createDimension(name, size)
        for name, value in {
            "z": "last",
            "a": np.arange(3),
            "texts": ["p", "qr"],
            "none": "",
            "f": 1.5,
        }.items():
            root.setncattr(name, value)
        grid = np.arange(15).reshape(5, 3)
        time = {"units": "days since 2000-01-01", "bounds": "bounds"}
        packing = {"scale_factor": 0.5, "add_offset": 1.0, "coordinates": "height"}
        add(root, "packed", "i2", ("time", "x"), grid, packing, fill_value=7, zlib=True, chunksizes=(2, 2))
        add(root, "time", "f8", ("time",), np.arange(5), time)
        add(root, "bounds", "f8", ("time", "bare"), np.arange(10).reshape(5, 2))
        add(root, "x", "f4", ("x",), [1, 2, 3])
        add(root, "height", "f8", (), 2.0)
        add(root, "square", "u1", ("x", "x"), np.eye(3))
        add(root, "site", "S1", ("site", "chars"), np.array([list("abcd"), list("efgh")], "S1"))
        add(root, "y", "i4", ("x",), [4, 5, 6])
        add(root, "words", str, ("bare",), np.array(["one", "zwölf"], object))
        cloud = root.createEnumType("u1", "cloud_t", {"clear": 0, "rain": 1, "unknown": 255})
        root.createEnumType("u1", "twin_t", {"clear": 0, "rain": 1, "unknown": 255})
        add(root, "cloud", cloud, ("x",), np.array([0, 1, 1], "u1"), fill_value=255)
        pair = root.createCompoundType(np.dtype([("n", "i4"), ("tag", "S4")]), "pair_t")
        add(
            root, "pairs", pair, ("bare",), np.array([(1, b"ab"), (2, b"cdef")], [("n", "i4"), ("tag", "S4")])
        )
        child = root.createGroup("child")
        child.createDimension("level", 2)
        add(child, "inherits", "f4", ("time", "level"), np.ones((5, 2)))
        add(child.createGroup("grandchild"), "deep", cloud, ("level",), np.ones(2, "u1"), fill_value=255)
    return path


@pytest.mark.parametrize("group", [None, "child", "/child/grandchild/"])
def test_model(model, group):
    assert_like_h5netcdf(model, group=group)


def test_model_has_the_awkward_parts(model):
    with h5py.File(model) as file:
        assert "_nc4_non_coord_y" in file
        assert file["site"].is_scale
    dataset = xr.open_dataset(model, engine="hslab", decode_cf=False)
    assert (dataset["y"].dims, dataset["site"].dims) == (("x",), ("site", "chars"))
    assert list(dataset.attrs) == ["z", "a", "texts", "none", "f"]
    assert "bare" not in dataset.variables


@pytest.mark.parametrize(
    "options",
    [
        {"mask_and_scale": False},
        {"decode_times": False},
        {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)},
        {"concat_characters": False},
        {"decode_coords": "all"},
        {"decode_coords": False},
        {"drop_variables": "y"},
        {"drop_variables": ["time", "height", "absent"]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options(model, options):
    assert_identical(loaded(model, engine="hslab", **options), loaded(model, engine="h5netcdf", **options))


@pytest.mark.parametrize("group", [None, "/", "child"])
def test_groups_and_trees(model, group):
    ours, theirs = (xr.open_groups(model, engine=engine, group=group) for engine in ("hslab", "h5netcdf"))
    assert list(ours) == list(theirs)
    for name, dataset in theirs.items():
        assert_identical(ours[name], dataset)
        dataset.close()
    with xr.open_datatree(model, engine="h5netcdf", group=group) as tree:
        xr.testing.assert_identical(
            xr.open_datatree(model, engine="hslab", group=group, chunks={}).load(), tree
        )


def test_an_open_group_is_the_root_of_its_tree(model):
    with h5py.File(model) as file:
        assert list(xr.open_groups(file["child"], engine="hslab")) == [".", "grandchild"]


def test_encoding_is_that_of_h5netcdf(model):
    with xr.open_dataset(model, engine="h5netcdf") as theirs:
        for name, variable in xr.open_dataset(
            model, engine="hslab", drop_variables="pairs"
        ).variables.items():
            np.testing.assert_equal(variable.encoding, theirs[name].encoding, name)
        ours = xr.open_dataset(model, engine="hslab", group="child/grandchild")["deep"]
        assert ours.encoding["dtype"].metadata == theirs["cloud"].encoding["dtype"].metadata


@pytest.mark.parametrize("engine", WRITERS)
def test_round_trip(model, engine, tmp_path):
    # xarray writes no compound types.
    original = xr.open_dataset(model, engine="hslab", drop_variables=["pairs", "square"])
    original.to_netcdf(tmp_path / "copy.nc", engine=engine)
    copy = loaded(tmp_path / "copy.nc", engine=engine)
    xr.testing.assert_identical(copy, original)
    assert copy.encoding["unlimited_dims"] == {"time"}
    for key in ("dtype", "chunksizes", "zlib", "complevel", "shuffle", "scale_factor", "_FillValue"):
        assert copy["packed"].encoding[key] == original["packed"].encoding[key]
    assert copy["cloud"].encoding["dtype"].metadata["enum_name"] == "cloud_t"


@pytest.mark.parametrize("compression", ["zlib", "szip", "zstd", "bzip2", "blosc_lz4", "blosc_zstd"])
def test_compression_survives_a_round_trip(compression, tmp_path):
    values = np.arange(4096, dtype="i4") // 64
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as root:
        root.createDimension("x", len(values))
        options = {"szip_coding": "ec", "szip_pixels_per_block": 16, "blosc_shuffle": 2, "complevel": 3}
        add(root, "v", "i4", ("x",), values, compression=compression, **options)
        filters = root["v"].filters()
    xr.open_dataset(tmp_path / "in.nc", engine="hslab").to_netcdf(tmp_path / "out.nc", engine="netcdf4")
    with netCDF4.Dataset(tmp_path / "out.nc") as root:
        assert root["v"].filters() == filters
        np.testing.assert_array_equal(root["v"][:], values)


def write_group(group, inherited, data, depth):
    sizes = data.draw(st.dictionaries(st.sampled_from("abc"), st.sampled_from([None, 1, 2, 3]), max_size=3))
    sizes = {f"{name}{depth}": size for name, size in sizes.items()}
    for name, size in sizes.items():
        group.createDimension(name, size)
    visible = inherited | sizes
    for name in data.draw(st.lists(st.sampled_from(["u", "v", "w", *sizes]), unique=True, max_size=4)):
        dimensions = [name] if name in sizes else data.draw(st.permutations(list(visible)))
        dimensions = tuple(dimensions[: 1 if name in sizes else data.draw(st.integers(0, 3))])
        shape = [visible[each] or data.draw(st.integers(1, 4)) for each in dimensions]
        values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        dtype, fill = data.draw(st.sampled_from(["i1", "u2", "i8", "f4", "f8"])), data.draw(st.booleans())
        filters = data.draw(st.sets(st.sampled_from(["zlib", "shuffle", "fletcher32"]))) if shape else ()
        attributes = data.draw(st.permutations([("units", "m"), ("b", [1, 2]), ("scale_factor", 2.0)]))
        options = dict.fromkeys(filters, True) | ({"fill_value": 1} if fill else {})
        add(group, name, dtype, dimensions, values, attributes[: data.draw(st.integers(0, 3))], **options)
    if depth:
        write_group(group.createGroup("g"), visible, data, depth - 1)


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_generated_files(writer, tmp_path_factory, only_direct, data):
    path = tmp_path_factory.mktemp("generated") / "file.nc"
    with WRITERS[writer](path, "w") as root:
        write_group(root, {}, data, 1)
    assert_like_h5netcdf(path)
    assert_like_h5netcdf(path, group="g")


@pytest.mark.parametrize("phony_dims", [None, "access", "sort"])
def test_phony_dimensions_are_numbered_as_by_h5netcdf(tmp_path, phony_dims):
    path = tmp_path / "plain.h5"
    with h5py.File(path, "w") as file:
        shapes = {
            "a": (2, 3),
            "b": (3, 3),
            "first/c": (4,),
            "first/in/d": (2, 5),
            "second/e": (5, 3),
            "s": (3,),
        }
        for name, shape in shapes.items():
            file[name] = np.ones(shape)
        file["s"].make_scale()
    for group in (None, "first/in", "second"):
        assert_like_h5netcdf(path, group=group, phony_dims=phony_dims)
    with xr.open_datatree(path, engine="h5netcdf", phony_dims=phony_dims) as tree:
        xr.testing.assert_identical(xr.open_datatree(path, engine="hslab", phony_dims=phony_dims), tree)


def test_scales_with_several_names_or_in_other_groups(tmp_path):
    path = tmp_path / "linked.h5"
    with h5py.File(path, "w", track_order=True) as file:
        for name, size in {"x": 2, "aside/y": 3}.items():
            file.create_dataset(name, data=np.arange(size)).make_scale()
        file.create_dataset("v", data=np.ones((2, 3))).dims[0].attach_scale(file["x"])
        file["v"].dims[1].attach_scale(file["aside/y"])
        file["alias"] = file["x"]
    assert xr.open_dataset(path, engine="hslab")["v"].dims == ("alias", "y")


def test_the_comparing_tool_tells_files_apart(model, capsys, monkeypatch):
    with h5py.File(model.with_name("odd.h5"), "w") as file:
        file.create_dataset("arrays/a", (2,), np.dtype(("i4", 3)))
        file.create_dataset("references", data=[file["arrays"].ref, file.ref], dtype=h5py.ref_dtype)
    assert compare_xarray.main([model.parent]) == 0
    assert [int(line.split()[0]) for line in capsys.readouterr().out.splitlines()] == [2, 9, 3, 3, 0, 0]
    monkeypatch.setattr(attributes, "HIDDEN", attributes.HIDDEN | {"z"})
    monkeypatch.setattr(attributes, "_KNOWN", attributes._DecodedAttributes())
    with pytest.raises(AssertionError):
        compare_xarray.compare(model)


def test_groups_far_above_take_their_phony_numbers_first(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["top"] = [1]
        file["empty/inner/x"] = [1, 2, 3]
    options = {"group": "empty/inner", "phony_dims": "access"}
    theirs = xr.load_dataset(path, engine="h5netcdf", **options)
    xr.testing.assert_identical(xr.load_dataset(path, engine="hslab", **options), theirs)
