"""Lists and globs of files."""

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..conftest import in_new_process
from ..oracle import assert_same
from ..strategies import block_requests, chain, chunk_shapes, shapes


@pytest.mark.slow
@given(data=st.data(), shape=shapes, stack=st.booleans(), count=st.integers(1, 4))
def test_selections_across_files_agree_with_numpy(write, data, shape, stack, count):
    axis = data.draw(st.integers(-len(shape) - stack, len(shape) - 1 + stack), label="axis")
    parts, paths = [], []
    for number in range(count):
        own = list(shape)
        if not stack:
            own[axis] = data.draw(st.integers(0, 6), label="length")
        parts.append(np.arange(np.prod(own), dtype="i4").reshape(own) + 10_000 * number)
        options = (
            {"chunks": data.draw(chunk_shapes(own)), "compression": "gzip"} if number % 2 and all(own) else {}
        )
        paths.append(write(parts[-1].astype("<>"[number % 2] + "i4"), f"{number}.h5", **options))
    whole = (np.stack if stack else np.concatenate)(parts, axis)
    slab, expected = chain(data, hs.open_array(paths, "x", axis=axis, stack=stack), whole, longest=2)
    assert slab.plan().direct and "direct" in str(slab.plan())
    assert_same(slab.read(), expected)
    assert_same(
        np.asarray(slab.to_dask(data.draw(block_requests(slab.shape))).compute(scheduler="sync")), expected
    )


def test_a_glob_sorts_naturally_and_a_list_keeps_its_order(write, tmp_path):
    paths = [write([number], f"f{number}.h5") for number in (10, 2, 1)]
    assert hs.open_array(tmp_path / "f*.h5", "x").read().tolist() == [1, 2, 10]
    assert hs.open_array(paths, "x").read().tolist() == [10, 2, 1]


def test_a_path_that_exists_is_no_glob(write):
    write([1], "run1.h5")
    assert hs.open_array(write([2], "run[1].h5"), "x").read().tolist() == [2]


def test_scalars_and_strings_stack(write):
    assert hs.from_hdf([write(1, "a.h5"), write(2, "b.h5")], "x", stack=True).compute().tolist() == [1, 2]
    assert hs.from_hdf([write(["é"], "a.h5"), write(["b", "c"], "b.h5")], "x").compute().tolist() == [
        "é",
        "b",
        "c",
    ]


def test_only_the_files_selected_are_read(write, decoded):
    paths = [write(np.full(4, number), f"{number}.h5") for number in range(5)]
    slab = hs.open_array(paths, "x")
    paths[0].unlink()
    assert slab[7:9].read().tolist() == [1, 2]
    assert [path for path, *_ in decoded] == [str(paths[1]), str(paths[2])]
    with pytest.raises(FileNotFoundError, match=r"0\.h5.* on host "):
        slab.read()


def test_blocks_are_equal_and_gather_small_files(write):
    paths = [
        write(np.ones((rows, 25), "f4"), f"{i}.h5", chunks=(1, 25))
        for i, rows in enumerate([3, 3, 3, 3, 25, 2])
    ]
    assert hs.from_hdf(paths, "x", chunks="1000B").chunks == ((10, 10, 10, 9), (25,))


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (np.zeros((2, 4), "i2"), {}, "shape"),
        (np.zeros((1, 3), "i2"), {"stack": True}, "shape"),
        (np.zeros(3, "i2"), {}, "shape"),
        (np.zeros((2, 3), "f4"), {}, "type float32"),
        (np.zeros((2, 3), h5py.enum_dtype({"a": 0}, "i2")), {}, "type"),
    ],
)
def test_a_mismatch_names_the_file(write, other, options, message):
    with pytest.raises(ValueError, match=rf"b\.h5': its {message}"):
        hs.from_hdf([write(np.zeros((2, 3), "i2"), "a.h5"), write(other, "b.h5")], "x", **options)


def test_each_file_is_unpacked_and_masked_by_its_own_attributes(write):
    paths = [
        write(np.array([0, 1, 2], "i2"), f"{offset}.h5", attrs={"add_offset": offset, "_FillValue": fill})
        for offset, fill in ((250.0, 0), (270.0, 2))
    ]
    slab = hs.open_array(paths, "x", scale=True, mask=True)
    assert slab.read().tolist() == [None, 251, 252, 270, 271, None]
    assert slab[[4, 0, 2, 3]].to_dask(3).compute().tolist() == [271, None, 252, 270]
    stacked = hs.open_array(paths, "x", scale=True, mask=True, stack=True, axis=-1)
    assert stacked.read().tolist() == [[None, 270], [251, 271], [252, None]]
    with pytest.raises(ValueError, match=r"270\.0\.h5.*differ in add_offset.*scale=True"):
        hs.open_array(paths, "x", mask=True)
    with pytest.raises(ValueError, match=r"differ in _FillValue.*mask=True"):
        hs.open_array(paths, "x", scale=True, mask=False)


def test_joined_files_fill_with_their_placeholder_and_may_spell_their_calendar_differently(write):
    paths = [
        write(
            np.array([1, -9], "i2"),
            f"{name}.h5",
            attrs={"_FillValue": -9, "valid_max": top, "calendar": name},
        )
        for name, top in (("standard", 5), ("gregorian", 6))
    ]
    assert hs.open_array(paths, "x", mask=True).read().filled().tolist() == [1, -9, 1, -9]


def test_files_in_different_units_are_not_joined(write):
    paths = [write([1], f"{year}.h5", attrs={"units": f"days since {year}-01-01"}) for year in (2000, 2001)]
    with pytest.raises(ValueError, match=r"2001\.h5.*differ in units"):
        hs.open_array(paths, "x")


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["direct", "h5py"])
def test_more_files_than_descriptors(write, tmp_path, reader):
    layout = h5py.VirtualLayout((100, 4), "f8")
    for number in range(100):
        layout[number] = h5py.VirtualSource(write(np.ones(4), f"part{number}.h5"), "x", (4,))
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for source in "virtual.h5", "part*.h5":
            print(hs.from_hdf(source, "x", stack=True, hints={{"reader": "{reader}"}}).sum().compute())
    """
    assert in_new_process(code, tmp_path).split() == ["400.0", "400.0"]


def netcdf(path, dimensions, steps=2, format="NETCDF4", name="v"):
    with netCDF4.Dataset(path, "w", format=format) as file:
        for dimension, size in zip(dimensions, (None, 2, 2), strict=True):
            file.createDimension(dimension, size)
        file.createVariable(dimensions[0], "i4", dimensions[0])[:] = [0, 1]
        file.createVariable(name, "f4", tuple(dimensions))[:steps] = np.ones((steps, 2, 2))
    return path


@pytest.mark.parametrize(
    ("format", "name"), [("NETCDF4", "v"), ("NETCDF4", "/a/b/v"), ("NETCDF3_CLASSIC", "v")]
)
@pytest.mark.parametrize("stack", [False, True])
def test_the_names_of_dimensions_must_agree(tmp_path, format, name, stack):
    a, b, c = (netcdf(tmp_path / f"{each}.nc", each, 2, format, name) for each in ("tyx", "txy", "syx"))
    assert hs.from_hdf([a, a], name, stack=stack).size == hs.from_hdf([a, c], name).size == 16
    with pytest.raises(ValueError, match=r"txy\.nc.*axis 1 is 'x'.*tyx\.nc.*'y'"):
        hs.from_hdf([a, b], name, stack=stack)


def test_a_variable_that_ends_early_does_not_shift_the_next_file(tmp_path):
    whole, short = netcdf(tmp_path / "whole.nc", "tyx"), netcdf(tmp_path / "short.nc", "tyx", steps=1)
    assert len(hs.from_hdf([whole, short], "v")) == 3
    with pytest.raises(ValueError, match=r"short\.nc.*1 of the 2 steps of 't'.*open_mfdataset"):
        hs.from_hdf([short, whole], "v")
