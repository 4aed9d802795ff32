"""The one writer, given the model. h5py and netCDF4 read what it lays out."""

import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.hints import resolve_hints
from dask_hslab.manifest.dataset import Filter
from dask_hslab.manifest.model import Dimension
from dask_hslab.storage.targets import target_of
from dask_hslab.write.netcdf3 import writer as netcdf3_writer
from dask_hslab.write.outputs import Output
from dask_hslab.write.planning import Reopen, plan_file
from dask_hslab.write.saving import save
from dask_hslab.write.variables import group_of, to_write

GZIP = Filter(2, (), "shuffle"), Filter(1, (4,), "gzip")
VALUES = np.arange(12.0).reshape(4, 3)


def written(path, root, format="HDF5", mode="a", **options):
    settings = resolve_hints(None)
    output = Output(target_of(path, settings), mode, settings)
    save(plan_file(output, root, format, Reopen(path, None, None), **options), True, False)


def test_datasets_are_created_appended_to_and_replaced(tmp_path):
    path, kind = tmp_path / "a.h5", h5py.enum_dtype({"on": 1, "off": 0}, "u1")
    members = {
        "a/x": to_write(VALUES, {"u": "m", "old": 1}, chunks=(3, 3), filters=GZIP, maxshape=(None, 3)),
        "a/state": to_write(np.uint8([1, 0]), {}, type_name="/kinds/state"),
        "kinds/state": kind,
    }
    written(path, group_of(members, {"a": {"NX_class": "NXentry"}}))
    members = {
        "a/x": to_write(da.from_array(VALUES, 2), {"old": None}, action="append"),
        "a/state": to_write(np.arange(3), {}, action="replace"),
    }
    written(path, group_of(members))
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["a/x"], np.tile(VALUES, (2, 1)))
        assert (dict(file["a/x"].attrs), file["a/x"].compression) == ({"u": "m"}, "gzip")
        assert (file["a/state"][:].tolist(), file["a"].attrs["NX_class"]) == ([0, 1, 2], "NXentry")
    with pytest.raises(ValueError, match=r"'/a' in .*only a dataset"):
        written(path, group_of({"a": to_write(VALUES, {}, action="replace")}))
    written(path, group_of({"a/y": to_write(VALUES, {})}), replaced_groups=["/a"])
    with h5py.File(path) as file:
        assert list(file["a"]) == ["y"]


@pytest.mark.parametrize("how", ["overwrite", "no filling"])
def test_chunks_that_the_source_never_wrote_are_written_where_they_would_not_read_as_its_fill(tmp_path, how):
    with h5py.File(source := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (4,), "i4", chunks=(2,), fillvalue=-1)[:2] = 1
    view, path = hs.open_array(source, "x")._view, tmp_path / "b.h5"
    if how == "overwrite":
        written(path, group_of({"x": to_write(np.full(4, 7, "i4"), {}, chunks=(2,), fill=-1)}))
        written(path, group_of({"x": to_write(view, {}, action="overwrite")}))
    else:
        written(
            path, group_of({"x": to_write(view, {}, chunks=(2,), fill=-1, options={"fill_time": "never"})})
        )
    with h5py.File(path) as file:
        assert file["x"][:].tolist() == [1, 1, -1, -1]


@pytest.mark.parametrize("in_record", [False, True])
def test_enums_are_appended_by_name(tmp_path, in_record):
    def variable(members, numbers, **encoding):
        kind = h5py.enum_dtype(members, "u1")
        values = np.array(numbers, "u1").view([("kind", kind)] if in_record else kind)
        return group_of({"x": to_write(values, {}, **encoding)})

    written(path := tmp_path / "a.h5", variable({"rain": 0, "snow": 1}, [0], maxshape=(None,)))
    other = {"snow": 0, "hail": 1, "rain": 2}
    written(path, variable(other, [2, 0], action="append"))
    with pytest.raises(ValueError, match="1 means 'hail', which is not a member"):
        written(path, variable(other, [1], action="append"))
    with h5py.File(path) as file:
        assert file["x"][:].view("u1").tolist() == [0, 0, 1]


def test_dimensions_gain_coordinates_and_namesakes_later(tmp_path):
    time, x, z = Dimension("time", 4, True), Dimension("x", 3), Dimension("z", 2)
    members = {"v": to_write(VALUES, {}, [time, x]), "g/w": to_write(VALUES[0], {}, [x])}
    written(path := tmp_path / "a.nc", group_of(members | {"z": members["g/w"]}, dims=[time, x]), "NETCDF4")
    members = {"x": to_write(VALUES[1], {}, [x]), "time": to_write(np.ones(2), {}, [z])}
    written(path, group_of(members, dims=[time, x, z]), "NETCDF4")
    with netCDF4.Dataset(path, "a") as file:
        assert {name: len(size) for name, size in file.dimensions.items()} == {"time": 4, "x": 3, "z": 2}
        found = {name: file[name].dimensions for name in ("v", "g/w", "x", "time", "z")}
        assert found == {"v": ("time", "x"), "g/w": ("x",), "x": ("x",), "time": ("z",), "z": ("x",)}
        file.createVariable("more", "f4", ("time", "x"))[:] = VALUES
    with h5py.File(path) as file:
        for name in "v", "more":
            assert h5py.h5ds.is_attached(file[name].id, file["x"].id, 1)


@pytest.mark.slow
@given(st.data(), st.sampled_from(["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA"]))
def test_netcdf3_files_gain_variables_attributes_and_records(tmp_path_factory, data, form):
    path, expected, axes, records = tmp_path_factory.mktemp("classic") / "a.nc", {}, {}, 0
    fixed = [Dimension("y", 3), Dimension("x", 5)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(netcdf3_writer, "_WINDOW", data.draw(st.sampled_from([8, 64, 2**20]), label="window"))
        patch.setattr(netcdf3_writer, "_COST_OF_A_WRITE", data.draw(st.sampled_from([0, 999]), label="cost"))
        for step in range(data.draw(st.integers(1, 4), label="steps")):
            added = data.draw(st.integers(0, 3), label="records")
            time, members = Dimension("time", records := records + added, True), {}
            for name, old in expected.items():
                if axes[name][:1] == ["time"]:
                    rows = np.full((added, *old.shape[1:]), step).astype(old.dtype)
                    members[name] = to_write(rows, {}, [time, *fixed[3 - old.ndim :]], action="append")
                    expected[name] = np.concatenate([old, rows])
            dims = [time] * data.draw(st.booleans()) + fixed[data.draw(st.integers(0, 2)) :]
            shape, dtype = [axis.size for axis in dims], data.draw(st.sampled_from(["i1", "i2", "f8"]))
            name = f"v{step}"
            values = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
            expected[name], axes[name] = values, [axis.name for axis in dims]
            lazy = da.from_array(values, 2) if data.draw(st.booleans(), label="lazy") else values
            members[name] = to_write(lazy, {"range": np.int16([1, 2, step])}, dims)
            note = "x" * data.draw(st.sampled_from([1, 500]))
            written(path, group_of(members, {"/": {"note": np.array(note.encode())}}, [time, *fixed]), form)
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        assert (file.note, len(file.dimensions["time"])) == (note, records)
        for number, (name, values) in enumerate(expected.items()):
            assert file[name].range.tolist() == [1, 2, number]
            np.testing.assert_array_equal(file[name][...], values, strict=True)
            np.testing.assert_array_equal(hs.open_array(path, name).read(), values, strict=True)
