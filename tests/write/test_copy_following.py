"""What depends on a cut or a join follows it, or the copy is refused."""

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from .copies import assert_agrees_with_itself, open_raw
from .test_copy import add, stored


def write(path, attributes=(), **variables):
    """Each variable is its dimensions, its values and perhaps its attributes. `time` is unlimited."""
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(dict(attributes))
        for name, (dimensions, values, *own) in variables.items():
            for dimension, size in zip(dimensions.split(), np.shape(values), strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, None if dimension == "time" else size)
            add(file, name, dimensions.split(), values, *own)
    return path


def copied(source, **options):
    out = (source[0] if isinstance(source, list) else source).with_name("out.nc")
    hs.copy(source, out, mode="w", **options)
    assert_agrees_with_itself(out)
    return out


def attribute(path, name, key):
    with open_raw(path) as file:
        return file[name].__dict__.get(key)


@pytest.mark.slow
@given(st.data())
def test_ragged_arrays_keep_each_sample_with_its_station(tmp_path_factory, data):
    """Stations have profiles by an index, and profiles have samples by a count."""
    owners = np.int32(data.draw(st.lists(st.integers(0, 2), min_size=1, max_size=5)))
    counts = np.int32(data.draw(st.lists(st.integers(1, 3), min_size=len(owners), max_size=len(owners))))
    profiles = np.repeat(np.arange(len(owners)), counts)
    source = write(
        tmp_path_factory.mktemp("ragged") / "in.nc",
        station=("station", [0, 1, 2]),
        profile=("profile", np.arange(len(owners))),
        owner=("profile", owners, {"instance_dimension": "station"}),
        count=("profile", counts, {"sample_dimension": "obs"}),
        value=("obs", np.arange(len(profiles))),
    )
    sizes = {"station": 3, "profile": len(owners), "obs": len(profiles)}
    isel = {
        name: data.draw(st.lists(st.integers(0, sizes[name] - 1), min_size=1, unique=True), label=name)
        for name in data.draw(st.lists(st.sampled_from(list(sizes)), min_size=1, unique=True))
    }
    expected = [
        (owners[profile], profile, sample)
        for sample, profile in enumerate(profiles)
        if sample in isel.get("obs", [sample])
        and profile in isel.get("profile", [profile])
        and owners[profile] in isel.get("station", owners)
    ]
    if not expected:
        with pytest.raises(ValueError, match="leaves nothing"):
            copied(source, isel=isel)
        return
    with open_raw(copied(source, isel=isel, variables="value")) as file:
        places = np.repeat(np.arange(len(file["count"])), file["count"][:])
        stations = file["station"][:][file["owner"][:]]
        found = zip(stations[places], file["profile"][:][places], file["value"][:], strict=True)
        assert sorted(found) == sorted(expected)


def test_gathered_points_follow_their_grid(tmp_path):
    source = write(
        tmp_path / "in.nc",
        lat=("lat", [0, 10, 20]),
        lon=("lon", [0, 1, 2, 3]),
        land=("land", np.int32([1, 4, 6, 11]), {"compress": "lat lon"}),
        soil=("land", [1.0, 100.0, 102.0, 203.0]),  # ten times its latitude, and its longitude
    )
    with open_raw(copied(source, variables="soil", isel={"lat": slice(None, 0, -1), "lon": [2, 3]})) as file:
        assert (file["land"][:].tolist(), file["soil"][:].tolist()) == ([1, 2], [203, 102])
    with pytest.raises(ValueError, match=r"'/land' in .*repeats some of 'lon'"):
        copied(source, isel={"lon": [2, 2]})


@pytest.fixture
def mesh(tmp_path):
    topology = {"cf_role": "mesh_topology", "node_coordinates": "x y", "face_node_connectivity": "corners"}
    return write(
        tmp_path / "mesh.nc",
        mesh=("", np.int32(0), topology),
        x=("node", [0.0, 1, 0, 1]),
        y=("node", [0.0, 0, 1, 1]),
        corners=("face three", np.int32([[0, 1, 2], [1, 2, 3]])),
        depth=("face", [1.0, 2.0], {"mesh": "mesh", "location": "face"}),
        other=("node", np.zeros(4)),
    )


def test_a_mesh_comes_along_and_keeps_its_nodes(mesh):
    with open_raw(copied(mesh, variables="depth", isel={"face": 1})) as file:
        assert list(file.variables) == ["mesh", "x", "y", "corners", "depth"]
        assert file["corners"][:].tolist() == [[1, 2, 3]]
    with pytest.raises(ValueError, match=r"'/corners' in .*counts places along 'node'"):
        copied(mesh, sel={"x": 0})
    assert stored(copied(mesh, variables="other", isel={"node": 0}), "other").shape == (1,)


def test_faces_that_are_referred_to_are_not_cut(mesh):
    with netCDF4.Dataset(mesh, "a") as file:
        file["mesh"].face_face_connectivity = "neighbours"
        add(file, "neighbours", ("face", "three"), np.int32([[1, -1, -1], [0, -1, -1]]))
    with pytest.raises(ValueError, match=r"'/neighbours' in .*along 'face'"):
        copied(mesh, isel={"face": 1})


@pytest.mark.parametrize("dimension", ["river", "node"])
def test_geometries_are_not_cut(tmp_path, dimension):
    source = write(
        tmp_path / "in.nc",
        lines=("", 0, {"geometry_type": "line", "node_count": "count", "node_coordinates": "x"}),
        count=("river", np.int32([2, 2])),
        x=("node", np.arange(4.0)),
        flow=("river", [1.0, 2.0], {"geometry": "lines"}),
    )
    with pytest.raises(ValueError, match=f"'/lines' in .*along '{dimension}'"):
        copied(source, variables="flow", isel={dimension: 1})


def test_edges_follow_their_cells(tmp_path):
    source = write(
        tmp_path / "in.nc", z=("z", [5, 15, 25], {"edges": "z_edges"}), z_edges=("z_edges", [0, 10, 20, 30])
    )
    assert stored(copied(source, variables="z", sel={"z": slice(10, 30)}), "z_edges").tolist() == [10, 20, 30]
    assert stored(copied(source, isel={"z_edges": [2, 1, 0]}), "z").tolist() == [15, 5]
    for isel in {"z": [0, 2]}, {"z_edges": 1}, {"z": 0, "z_edges": [1, 2]}:
        with pytest.raises(ValueError, match=r"'/z_edges' in .*one run of bins"):
            copied(source, isel=isel)


def test_an_actual_range_stays_only_with_all_its_values(tmp_path):
    files = [
        write(
            tmp_path / f"{day}.nc",
            time=("time", [day], {"actual_range": [day, day]}),
            x=("x", [1, 2], {"actual_range": [1, 2]}),
            v=("time x", [[day, 9]], {"actual_range": [day, 9]}),
        )
        for day in (0, 1)
    ]
    assert attribute(copied(files), "x", "actual_range").tolist() == [1, 2]
    assert attribute(copied(files[0], isel={"x": 0}), "time", "actual_range").tolist() == [0, 0]


def test_places_that_each_file_counts_for_itself_are_not_joined(tmp_path):
    files = [
        write(
            tmp_path / f"{day}.nc",
            time=("time", [2 * day, 2 * day + 1]),
            count=("station", np.int32([1, 1]), {"sample_dimension": "time"}),
        )
        for day in (0, 1)
    ]
    with pytest.raises(ValueError, match=r"'/count' in .*cannot be joined along"):
        copied(files)


def write_raster(path, rows, coordinates=True):
    """Cells of 10 by 10, from x = 100 and from y = 540 downwards."""
    axes = {"y": ("y", rows), "x": ("x", 105 + 10 * np.arange(6))} if coordinates else {}
    mapping = "", 0, {"GeoTransform": "100 10 0 540 0 -10"}
    return write(path, crs=mapping, band=("y x", np.zeros((4, 6)), {"grid_mapping": "crs"}), **axes)


@pytest.mark.parametrize(
    ("rows", "isel", "expected"),
    [
        ([535, 525, 515, 505], {"x": slice(2, 4), "y": slice(1, None)}, [120, 10, 0, 530, 0, -10]),
        (
            [535, 525, 515, 505],
            {"x": slice(1, None, 2), "y": slice(None, None, -1)},
            [105, 20, 0, 500, 0, 10],
        ),
        ([505, 515, 525, 535], {"y": slice(0, 2)}, [100, 10, 0, 520, 0, -10]),  # as GDAL stores its rows
        ([535, 525, 515, 505], {"x": [0, 1, 5]}, None),
    ],
)
def test_a_geotransform_follows_its_grid(tmp_path, rows, isel, expected):
    text = attribute(copied(write_raster(tmp_path / "in.nc", rows), isel=isel), "crs", "GeoTransform")
    assert (text and [float(word) for word in text.split()]) == expected


def test_a_grid_does_not_lose_the_geotransform_that_alone_places_it(tmp_path):
    source = write_raster(tmp_path / "in.nc", None, coordinates=False)
    assert attribute(copied(source, isel={"x": 3}), "crs", "GeoTransform").startswith("130.0 10.0")
    with pytest.raises(ValueError, match=r"'/crs' in .*evenly spaced"):
        copied(source, isel={"x": [0, 1, 5]})


def test_paths_in_attributes_follow_a_group_to_the_root(tmp_path):
    with netCDF4.Dataset(source := tmp_path / "in.nc", "w") as file:
        file.createDimension("scan", 3)
        add(file.createGroup("geo"), "lat", ("scan",), [1, 2, 3])
        add(file, "crs", (), 0)
        links = {"coordinates": "/geo/lat ../height", "grid_mapping": "/crs: /geo/lat"}
        add(file.createGroup("product"), "height", ("scan",), [4, 5, 6], {"ancillary_variables": "details/v"})
        add(file.createGroup("product/details"), "v", ("scan",), [7, 8, 9], links)
    out = copied(source, group="product")
    assert attribute(out, "details/v", "coordinates") == "/lat /height"
    out = copied(source, group="product/details", sel={"lat": [3]})
    assert attribute(out, "v", "grid_mapping") == "crs: lat"
    assert stored(out, "height").tolist() == [6]


def test_a_group_lists_only_the_coordinates_that_are_left(tmp_path):
    source = write(tmp_path / "in.nc", {"coordinates": "a b"}, a=("x", [1]), b=("y", [2]))
    with open_raw(copied(source, variables="a")) as file:
        assert file.coordinates == "a"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


def test_nexus_bins_keep_their_edges(tmp_path, out):
    with h5py.File(source := tmp_path / "tof.nxs", "w") as file:
        file.attrs.update(NX_class="NXdata", signal="counts", axes=["tof"])
        file["counts"], file["tof"] = np.arange(10), np.arange(11.0)
    for options in {"sel": {"tof": slice(4, 6)}}, {"isel": {"tof_bin": slice(4, 6)}, "variables": "counts"}:
        hs.copy(source, out, mode="w", **options)
        with h5py.File(out) as file:
            assert (file["counts"][:].tolist(), file["tof"][:].tolist()) == ([4, 5], [4, 5, 6])


def test_a_nexus_dataset_is_cut_under_all_its_names(tmp_path, out):
    with h5py.File(source := tmp_path / "scan.nxs", "w") as file:
        file["detector/frames"], file["data/angle"] = np.arange(12).reshape(4, 3), np.arange(4.0)
        file["data/frames"] = file["detector/frames"]
        file["data"].attrs.update(NX_class="NXdata", signal="frames", axes=["angle", "."])
    hs.copy(source, out, sel={"angle": slice(1, 2)})
    with h5py.File(out) as file:
        assert file["detector/frames"] == file["data/frames"]
        assert file["detector/frames"][:, 0].tolist() == [3, 6]
    with h5py.File(source, "a") as file:
        file["detector/exposure"] = np.ones(4)
    with pytest.raises(ValueError, match=r"'/detector/exposure' in .*does not say whether they share"):
        hs.copy(source, out, sel={"angle": slice(1, 2)}, mode="w")


STRUCTURES = """SwathName="O3"
    DimensionName="nTimes"
    Size=10
    GeoFieldName="Time" DimList=("nTimes")
    DataFieldName="Ozone" DimList=("nTimes","nLevels")
SwathName="Other"
    DimensionName="nTimes"
    Size=10
GridName="Map"
    XDim=3
    DataFieldName="Mean" DimList=("XDim")
"""


def test_the_fields_of_an_hdfeos_swath_are_cut_together(tmp_path, out):
    with h5py.File(source := tmp_path / "swath.he5", "w") as file:
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.array(STRUCTURES.encode(), "S32000")
        file["HDFEOS/SWATHS/O3/Geolocation Fields/Time"] = np.arange(10.0)
        file["HDFEOS/SWATHS/O3/Data Fields/Ozone"] = np.arange(30.0).reshape(10, 3)
        file["HDFEOS/GRIDS/Map/Data Fields/Mean"] = np.arange(3.0)
    hs.copy(source, out, sel={"Time": slice(4, 5)})
    with h5py.File(out) as file:
        assert file["HDFEOS/SWATHS/O3/Data Fields/Ozone"][:, 0].tolist() == [12, 15]
        assert file["HDFEOS INFORMATION/StructMetadata.0"][()].decode() == STRUCTURES.replace("=10", "=2 ", 1)
    with pytest.raises(ValueError, match=r"StructMetadata.0' in .*along 'XDim'"):
        hs.copy(source, out, isel={"XDim": 0}, mode="w")


def test_a_pytables_table_is_cut_only_without_its_index(tmp_path, out):
    with h5py.File(source := tmp_path / "table.h5", "w") as file:
        file["events"] = np.zeros(5, "i4,f8")
        file["events"].attrs.update(CLASS=np.bytes_("TABLE"), NROWS=np.int64(5))
        file["_i_events/f0/sorted"] = np.zeros((1, 8), "i4")
    with pytest.raises(ValueError, match=r"'/events' in .*PyTables index.*pass variables"):
        hs.copy(source, out, isel={"phony_dim_0": slice(2)})
    hs.copy(source, out, isel={"phony_dim_0": slice(2)}, variables="events")
    with h5py.File(out) as file:
        assert (list(file), file["events"].attrs["NROWS"], file["events"].attrs["CLASS"]) == (
            ["events"],
            2,
            b"TABLE",
        )


def test_a_part_of_a_sparse_matrix_is_not_cut(tmp_path, out):
    with h5py.File(source := tmp_path / "matrix.h5", "w") as file:
        file["X/data"], file["X/indices"], file["X/indptr"] = [1.0, 2.0, 3.0], [0, 1, 2], [0, 3]
    with pytest.raises(ValueError, match="a part of a sparse matrix"):
        hs.copy(source, out, isel={"phony_dim_0": 0})


def test_a_length_alone_does_not_decide_which_axis_has_the_labels(tmp_path, out):
    with h5py.File(source := tmp_path / "image.h5", "w") as file:
        file["image"], file["x"], file["other/x2"] = np.eye(3), np.arange(3), np.arange(3)
    with pytest.raises(ValueError, match="which axis of '/image'"):
        hs.copy(source, out, sel={"x": 1})
    with pytest.raises(ValueError, match="which axes it belongs to"):
        hs.copy(source, out, sel={"x2": 1}, variables="image")


def test_all_scales_of_an_axis_and_regions_of_it_must_fit_its_cut(tmp_path, out):
    with h5py.File(source := tmp_path / "scales.h5", "w") as file:
        file["data"], file["a/x"], file["u"] = np.arange(3), np.arange(3), np.arange(3)
        file["a/x"].make_scale()
        file["data"].dims[0].attach_scale(file["a/x"])
        file["u"].make_scale()
    hs.copy(source, out, group="a", isel={"x": 0})
    hs.copy(source, out, sel={"x": [2, 1]}, mode="w")
    with h5py.File(out) as file:
        assert file["data"][:].tolist() == file["data"].dims[0][0][:].tolist() == [2, 1]
    with h5py.File(source, "a") as file:
        file["data"].dims[0].attach_scale(file["u"])
    for name in "x", "u":
        with pytest.raises(ValueError, match="select the same positions of both"):
            hs.copy(source, out, isel={name: 0}, mode="w")
    with h5py.File(source, "a") as file:
        file.attrs["peak"] = file["data"].regionref[:1]
    with pytest.raises(ValueError, match="a region of '/data'"):
        hs.copy(source, out, isel={"x": [2, 1, 0], "u": [2, 1, 0]}, mode="w")
