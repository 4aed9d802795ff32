"""References through kerchunk's JSON and through Icechunk, against the netcdf4 engine and h5py."""

import pickle

import h5py
import hdf5plugin
import icechunk
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from obspec_utils.registry import ObjectStoreRegistry
from obstore.store import HTTPStore, LocalStore, MemoryStore
from virtualizarr import open_virtual_dataset, open_virtual_datatree, open_virtual_mfdataset
from virtualizarr.parsers.typing import Parser as Protocol

import dask_hslab as hs
from dask_hslab.virtualizarr import Parser

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")

REGISTRY = ObjectStoreRegistry({"file://": LocalStore()})
FORMATS = ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"]
UNMASKED = Parser(fill_is_masked=False)


def through_kerchunk(references, folder, **options):
    references.vz.to_kerchunk(folder / "references.json", format="json")
    return xr.load_dataset(str(folder / "references.json"), engine="kerchunk", open_dataset_options=options)


def through_icechunk(references, folder, **options):
    prefix = f"{folder.as_uri()}/"
    config = icechunk.RepositoryConfig.default()
    store = icechunk.local_filesystem_store(str(folder))
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, store))
    repository = icechunk.Repository.create(
        icechunk.in_memory_storage(), config, authorize_virtual_chunk_access={prefix: None}
    )
    session = repository.writable_session("main")
    references.vz.to_icechunk(session.store)
    session.commit("Add the references")
    store = repository.readonly_session("main").store
    return xr.load_dataset(store, engine="zarr", consolidated=False, **options)


@pytest.fixture(params=[through_kerchunk, through_icechunk])
def published(request, tmp_path):
    """Return a function that writes the references to a file, and reads the data by them."""

    def published(path, parser=None, **options):
        references = open_virtual_dataset(path.as_uri(), REGISTRY, parser or Parser())
        return request.param(references, tmp_path, **options)

    return published


def as_zarr(path, name="x"):
    return zarr.open_array(UNMASKED(path.as_uri(), REGISTRY), path=name, mode="r")


def write_netcdf(path, file_format="NETCDF4", first_day=0, days=3):
    filters = {"zlib": True, "shuffle": True, "chunksizes": (1, 3)} if file_format == "NETCDF4" else {}
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.setncatts({"title": "Größe", "numbers": np.int16([1, 2]), "empty": ""})
        for name, size in ("time", None), ("x", 4), ("letters", 2):
            file.createDimension(name, size)
        file.createVariable("time", "f8", "time").units = "days since 2000-01-01"
        file["time"][:] = np.arange(days) + first_day
        file.createVariable("x", "f4", "x")[:] = np.arange(4)
        file.createVariable("height", "f8")[...] = 0
        file.createVariable("label", "S1", ("x", "letters"))[:] = np.full((4, 2), b"a")
        values = np.arange(days * 4).reshape(days, 4) + first_day
        file.createVariable("count", "i2", ("time", "x"), **filters)[:] = values
        file.createVariable("flag", "i1", "time")[:] = values[:, 0]
        file.createVariable("rain", "f4", ("time", "x"), **filters)[:] = values
        file["rain"].coordinates = "height"
        gaps = np.ma.masked_equal(values, 5)
        file.createVariable("sst", "f4", ("time", "x"), fill_value=-999.0, **filters)[:] = gaps
        packed = file.createVariable("packed", "i2", ("time", "x"), fill_value=-1, **filters)
        packed.setncatts({"scale_factor": 0.5, "add_offset": -1.0, "units": "K"})
        packed[:] = gaps
        old = file.createVariable("old", "i4", ("time", "x"))
        old.missing_value = np.int32(-9)
        old[:] = gaps
    return path


@pytest.mark.parametrize("file_format", FORMATS)
def test_equals_the_netcdf4_engine(tmp_path, published, file_format):
    path = write_netcdf(tmp_path / "a.nc", file_format)
    before = hs.counters()
    xr.testing.assert_identical(published(path), xr.load_dataset(path, engine="netcdf4"))
    assert (hs.counters() - before).fallbacks == 0


@pytest.mark.parametrize("through", [through_kerchunk, through_icechunk])
@pytest.mark.parametrize("file_format", FORMATS[:2])
def test_files_of_unequal_length_are_joined(tmp_path, through, file_format):
    paths = [write_netcdf(tmp_path / f"{day}.nc", file_format, day, days) for day, days in [(0, 1), (1, 3)]]
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
    parser = Parser(drop_variables="flag" if file_format == "NETCDF4" else None)  # it ends inside a chunk
    urls = [path.as_uri() for path in paths]
    references = open_virtual_mfdataset(
        urls, REGISTRY, parser, combine="nested", concat_dim="time", **options
    )
    datasets = [
        xr.load_dataset(path, engine="netcdf4", drop_variables=parser.drop_variables) for path in paths
    ]
    xr.testing.assert_equal(through(references, tmp_path), xr.concat(datasets, "time", **options))


@pytest.mark.parametrize(
    ("through", "options"), [(through_kerchunk, {"mask_and_scale": False}), (through_icechunk, {})]
)
def test_integers_stay_exact(tmp_path, through, options):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 3)
        file.createVariable("image", "u1", "x")[:] = [0, 254, 255]
        file.createVariable("id", "i8", "x")[:] = [0, 1, 2**60 + 1]
    read = through(open_virtual_dataset(path.as_uri(), REGISTRY, Parser()), tmp_path, **options)
    assert read["image"].values.tolist() == [0, 254, 255]
    assert read["id"].values.tolist() == [0, 1, 2**60 + 1]


@pytest.mark.parametrize("dtype", ["u1", ">i2", "i4", ">f4", "f8", "c8", "?"])
def test_real_zeros_are_not_masked(write, published, dtype):
    values = np.array([0, 1, 0], dtype)
    path = write(values, chunks=(2,))
    parser = UNMASKED if dtype in ("u1", ">i2") else Parser()
    np.testing.assert_array_equal(published(path, parser)["x"], values)


def test_a_saturated_pixel_is_not_taken_for_missing(write, published):
    path = write(np.array([0, 255], "u1"))
    with pytest.raises(ValueError, match=r"'/x'.*any uint8 may be real.*fill_is_masked=False"):
        published(path)
    assert published(path, UNMASKED, mask_and_scale=False)["x"].values.tolist() == [0, 255]


def test_unwritten_parts_of_netcdf_variables(tmp_path, published):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 4)
        file.createVariable("long", "f4", "time")[:] = np.arange(5)
        file.createVariable("short", "i2", ("time", "x"), fill_value=-1, chunksizes=(2, 2))[:3] = np.eye(3, 4)
        file.createVariable("holes", "f4", "x", fill_value=-9.0, chunksizes=(1,))[2] = 0
        file.createVariable("never", "f8", "x", fill_value=np.nan)
        file.createVariable("crs", "i4", fill_value=-1)
    read = published(path)
    xr.testing.assert_identical(read, xr.load_dataset(path, engine="netcdf4"))
    xr.testing.assert_equal(read, xr.load_dataset(path, engine="hslab"))


@pytest.mark.parametrize(("fill", "attrs"), [(0, {}), (7, {}), (0, {"_FillValue": np.int16(-1)})])
def test_unwritten_chunks_that_are_not_missing(tmp_path, published, fill, attrs):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (6,), "i2", chunks=(2,), fillvalue=fill)[2:4] = [0, -1]
        file["x"].attrs.update(attrs)
    with pytest.raises(ValueError, match=f"'/x'.*hold {fill}.*mask_and_scale=False"):
        published(path)
    read = published(path, UNMASKED, mask_and_scale=False)
    np.testing.assert_array_equal(read["x"], hs.open_array(path, "x").read())


FILTERS = [
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"fletcher32": True},
    hdf5plugin.Zstd(),
    hdf5plugin.BZip2(),
    hdf5plugin.Blosc("zstd"),
]


@pytest.mark.parametrize("filters", FILTERS)
def test_filters(write, published, filters):
    values = np.arange(3000.0).reshape(30, 100) // 7
    np.testing.assert_array_equal(published(write(values, chunks=(16, 60), **filters))["x"], values)


@settings(max_examples=40)
@given(st.data(), st.lists(st.integers(0, 7), max_size=3), st.sampled_from(["earliest", "latest"]))
def test_any_layout_equals_h5py(tmp_path_factory, data, shape, libver):
    path = tmp_path_factory.mktemp("layouts") / "a.h5"
    options = {
        "dtype": data.draw(st.sampled_from(["u1", ">i4", "f2", "f8"])),
        "fillvalue": data.draw(st.integers(0, 1)),
    }
    if shape and data.draw(st.booleans()):
        options["chunks"] = tuple(data.draw(st.integers(1, 4)) for _ in shape)
        options["maxshape"] = tuple(data.draw(st.sampled_from([None, 9])) for _ in shape)
        options["compression"] = data.draw(st.sampled_from([None, "gzip"]))
    with h5py.File(path, "w", libver=libver, userblock_size=data.draw(st.sampled_from([0, 512]))) as file:
        dataset = file.create_dataset("x", shape, **options)
        box = tuple(slice(data.draw(st.integers(0, size)), None) for size in shape)
        dataset[box] = np.arange(dataset[box].size).reshape(dataset[box].shape) % 100
        expected = dataset[...]
    np.testing.assert_array_equal(as_zarr(path)[...], expected)


def skipped_filter(file):
    dataset = file.create_dataset("bad", data=np.arange(4), chunks=(2,), compression="gzip")
    dataset.id.write_direct_chunk((2,), np.arange(2).tobytes(), filter_mask=1)


def virtual(file):
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource(".", "good", (2,))
    file.create_virtual_dataset("bad", layout)


def shuffled_checksum(file):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_fletcher32()
    properties.set_shuffle()
    file.create_dataset("bad", data=np.arange(4.0), chunks=(2,), dcpl=properties)


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (skipped_filter, r"the chunk at \(2,\) skipped a filter"),
        (virtual, "virtual dataset"),
        (shuffled_checksum, "shuffle that follows a checksum"),
        (lambda file: file.create_dataset("bad", data=["a"]), "variable length"),
        (lambda file: file.create_dataset("bad", data=np.zeros(2, "i4,f4")), "no standard type"),
        (lambda file: file.create_dataset("bad", data=np.zeros(99), compression="lzf"), "filter lzf"),
        (lambda file: file.create_dataset("bad", data=[1, 2], scaleoffset=0), "filter scaleoffset"),
    ],
)
def test_what_zarr_cannot_express_names_the_variable(tmp_path, add, cause):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["good"] = [1, 2]
        add(file)
    with pytest.raises(ValueError, match=rf"'/bad' in .*a\.h5.*{cause}.*drop_variables=\['bad'\]"):
        Parser()(path.as_uri(), REGISTRY)
    assert list(open_virtual_dataset(path.as_uri(), REGISTRY, Parser(drop_variables=["bad"]))) == ["good"]


def test_a_filter_that_every_chunk_skipped_is_left_out(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", (2,), "i8", chunks=(2,), compression="lzf")
        dataset.id.write_direct_chunk((0,), np.int64([4, 5]).tobytes(), filter_mask=1)
    assert as_zarr(path)[...].tolist() == [4, 5]


def test_groups(tmp_path, published):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 2)
        inner = file.createGroup("outer/inner")
        inner.title = "inner"
        inner.createVariable("v", "f4", "x")[:] = [0, 1]
    expected = xr.load_dataset(path, engine="netcdf4", group="outer/inner")
    xr.testing.assert_identical(published(path, Parser(group="outer/inner")), expected)
    assert open_virtual_datatree(path.as_uri(), REGISTRY, Parser())["outer/inner/v"].dims == ("x",)
    with pytest.raises(KeyError, match="absent"):
        Parser(group="absent")(path.as_uri(), REGISTRY)


def test_an_external_link_refers_to_the_other_file(write, tmp_path):
    write([1, 2], "parts/other.h5")
    with h5py.File(path := tmp_path / "master.h5", "w") as file:
        file["x"] = h5py.ExternalLink("parts/other.h5", "x")
    assert as_zarr(path)[...].tolist() == [1, 2]


def test_attributes_that_json_lacks_are_left_out_with_a_warning(write):
    path = write([1], attrs={"z": 1j, "latin": np.bytes_(b"\xb0C"), "names": ["a", "b"], "nan": np.nan})
    with pytest.warns(UserWarning, match="'z' is left out"):
        attributes = dict(as_zarr(path).attrs)
    assert attributes == {"latin": "\ufffdC", "names": ["a", "b"], "nan": "NaN"}


def test_attributes_that_are_not_finite(write, published):
    attrs = {"missing_value": [np.nan, -9.0], "actual_range": [0, np.inf]}
    read = published(write([0, np.nan, -9], attrs=attrs))["x"]
    np.testing.assert_array_equal(read, [0, np.nan, np.nan])
    assert read.attrs == {"actual_range": [0, "Infinity"]}
    with pytest.raises(ValueError, match="missing_value is infinite"):
        published(write([0.0], attrs={"missing_value": np.inf}))


def test_it_follows_the_protocol_and_reads_only_through_the_store(tmp_path):
    store = MemoryStore()
    store.put("a.nc", write_netcdf(tmp_path / "a.nc").read_bytes())
    parser = pickle.loads(pickle.dumps(Parser()))
    assert isinstance(parser, Protocol)
    registry = ObjectStoreRegistry({"memory://": store})
    read = xr.load_dataset(
        parser("memory:///a.nc", registry), engine="zarr", consolidated=False, zarr_format=3
    )
    xr.testing.assert_identical(read, xr.load_dataset(tmp_path / "a.nc", engine="netcdf4"))
    with pytest.raises(FileNotFoundError, match=r"b\.nc"):
        parser("memory:///b.nc", registry)
    store.put("c.nc", b"GRIB")
    with pytest.raises(ValueError, match=r"c\.nc.*GRIB"):
        parser("memory:///c.nc", registry)


class CountingStore:
    """Counts the rounds of requests, and calls `after` following each."""

    def __init__(self, store, after=lambda: None):
        self.store, self.after, self.rounds = store, after, 0

    def __getattr__(self, name):
        return getattr(self.store, name)

    def get_ranges(self, *arguments, **options):
        self.rounds += 1
        replies = self.store.get_ranges(*arguments, **options)
        self.after()
        return replies


def test_a_large_remote_file_is_parsed_in_few_rounds(tmp_path, server):
    values = np.arange(2**15, dtype="f8")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number in range(40):
            file.create_dataset(f"v{number}", data=values + number, chunks=(2**12,))
    store = CountingStore(HTTPStore.from_url(server.url, client_options={"allow_http": True}))
    before = hs.counters()
    manifest = Parser()(f"{server.url}/a.h5", ObjectStoreRegistry({server.url: store}))
    assert store.rounds <= 10
    assert (hs.counters() - before).bytes_read < (tmp_path / "a.h5").stat().st_size / 2
    np.testing.assert_array_equal(zarr.open_array(manifest, path="v39", mode="r")[...], values + 39)


def test_a_file_that_changes_meanwhile_is_an_error(tmp_path):
    content, memory = write_netcdf(tmp_path / "a.nc").read_bytes(), MemoryStore()
    memory.put("a.nc", content)
    store = CountingStore(memory, after=lambda: memory.put("a.nc", content))
    with pytest.raises(hs.FileChangedError):
        Parser()("memory:///a.nc", ObjectStoreRegistry({"memory://": store}))


def test_a_truncated_file_gives_no_references(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", "NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(hs.HslabError, match=r"a\.nc"):
        Parser()(path.as_uri(), REGISTRY)
