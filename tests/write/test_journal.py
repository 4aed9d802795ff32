"""A file whose writing was interrupted reads as it was, in every way that a file is read."""

import gzip
import io
import itertools
import os
import pickle
import random
import shutil
import struct
import tarfile

import h5py
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.cli import main
from dask_hslab.storage.journal import Journal

from .killing import FIRST, NAME, REST, WHOLE, WRITES, first_netcdf
from .power_cuts import half_written, mixed, stages
from .test_killing import by_h5py, by_us, same

OLD = FIRST["a"].values


@pytest.fixture(scope="module")
def interrupted_bytes(tmp_path_factory):
    first_netcdf(path := tmp_path_factory.mktemp("interrupted") / NAME)
    return half_written(path, WRITES["netcdf overwrite"].run)


@pytest.fixture
def interrupted(tmp_path, interrupted_bytes):
    """A file that holds new values in one part, and old ones in another. No test may change it."""
    (path := tmp_path / NAME).write_bytes(interrupted_bytes)
    yield path
    assert path.read_bytes() == interrupted_bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["hdf add", "hdf append", "hdf overwrite", "netcdf overwrite", "append after a kill"]
)
def test_a_power_cut_at_any_moment(tmp_path, kind):
    write, path, chance = WRITES[kind], tmp_path / NAME, random.Random(0)
    write.prepare(path)
    synced = stages(path, write.run)
    for (before, after), share in itertools.product(itertools.pairwise(synced), (0.1, 0.5, 0.9)):
        path.write_bytes(mixed(before, after, lambda share=share: chance.random() < share))
        got = by_us(path)
        assert same(got, write.old) or same(got, write.new)
        assert main(["repair", str(path)]) == 0
        assert same(by_h5py(path), got)
    path.write_bytes(synced[-2])  # a write that has returned is on the disk
    assert same(by_h5py(path), write.new)


def test_other_libraries_refuse_it(interrupted):
    for engine in "netcdf4", "h5netcdf":
        with pytest.raises(OSError, match=r"HDF error|superblock version"):
            xr.open_dataset(interrupted, engine=engine)
    with pytest.raises(OSError, match="superblock version"):
        h5py.File(interrupted, "a")


@pytest.mark.parametrize("hints", [{}, {"reader": "h5py"}, {"driver": "core"}, {"check_unchanged": False}])
def test_slabs_and_dask_arrays(interrupted, hints):
    slab = hs.open_array(interrupted, "a", hints=hints)
    np.testing.assert_array_equal([slab[row].read() for row in range(len(slab))], OLD)
    array = pickle.loads(pickle.dumps(hs.from_hdf(interrupted, "a", chunks=(3, -1), hints=hints)))
    np.testing.assert_array_equal(array.compute(), OLD)


def test_the_plan_names_the_way_out(interrupted):
    assert "dask-hslab repair" in str(hs.open_array(interrupted, "a").plan())


def test_among_many_files(interrupted, tmp_path):
    for name, offset in ("before.nc", -10), ("following.nc", 10):
        first_netcdf(tmp_path / name)
        with h5py.File(tmp_path / name, "r+") as file:
            file["time"][:] += offset
    whole = np.tile(OLD, (3, 1))
    np.testing.assert_array_equal(hs.from_hdf(tmp_path / "*.nc", "a").compute().reshape(whole.shape), whole)
    np.testing.assert_array_equal(hs.open_mfdataset(tmp_path / "*.nc")["a"], whole)
    with pytest.raises(ValueError, match=r"data\.nc.*dask-hslab repair"):
        hs.save_index(tmp_path / "*.nc", tmp_path / "index")


def test_behind_links_and_virtual_datasets(interrupted, tmp_path):
    layout = h5py.VirtualLayout(OLD.shape, OLD.dtype)
    layout[:] = h5py.VirtualSource(NAME, "a", OLD.shape)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["link"] = h5py.ExternalLink(NAME, "a")
        file.create_virtual_dataset("virtual", layout)
    for name in "link", "virtual":
        np.testing.assert_array_equal(hs.open_array(tmp_path / "other.h5", name).read(), OLD)


def test_as_an_open_file(interrupted, interrupted_bytes, tmp_path):
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(interrupted, NAME)
    packed = gzip.open(io.BytesIO(gzip.compress(interrupted_bytes, 1)))  # noqa: SIM115
    with interrupted.open("rb") as plain, tarfile.open(tmp_path / "all.tar") as archive:
        for stream in plain, io.BytesIO(interrupted_bytes), packed, archive.extractfile(NAME):
            np.testing.assert_array_equal(hs.open_array(stream, "a").read(), OLD)


def test_on_a_server(interrupted, store):
    url = f"{store.publish()}/{NAME}"
    np.testing.assert_array_equal(hs.from_hdf(url, "a", storage_options=store.options).compute(), OLD)


def test_appending_to_it_in_a_bucket(interrupted, bucket):
    url = f"{bucket.publish()}/{NAME}"
    hs.to_netcdf(REST, url, append_dim="time", storage_options=bucket.options)
    np.testing.assert_array_equal(hs.open_array(url, "a", storage_options=bucket.options).read(), WHOLE["a"])


def test_its_own_values_can_be_saved_to_it(interrupted, tmp_path):
    path = shutil.copy(interrupted, tmp_path / "copy.nc")
    hs.to_netcdf(xr.open_dataset(path, engine="hslab", chunks={}) * 2, path, mode="a")
    np.testing.assert_array_equal(by_h5py(path)["a"], OLD * 2)


def test_the_command_restores_every_byte(tmp_path, capsys):
    path = tmp_path / "block.h5"
    with h5py.File(path, "w", userblock_size=2**17) as file:
        file["a"] = OLD
    old = path.read_bytes()
    path.write_bytes(half_written(path, lambda path: hs.to_hdf(path, "b", OLD)))
    assert same(by_us(path), {"a": OLD})
    assert main(["repair", str(path), str(path)]) == 0
    assert capsys.readouterr().out == f"{path}: an interrupted write was undone\n{path}: nothing to repair\n"
    assert path.read_bytes() == old
    assert main(["repair", str(tmp_path / "missing.h5")]) == 1
    assert "missing.h5" in capsys.readouterr().err


def test_the_format_of_the_journal_stays(write):
    """Users keep such files, so this one is made by hand: pages, their numbers, and a trailer."""
    old, page = (path := write(OLD)).read_bytes(), 2**16
    broken = old[:8] + b"\xff" + bytes(len(old) - 9)
    trailer = struct.pack("<2q3Q", 0, 1, len(old), 8, 2) + b"hslab journal 1\n"
    path.write_bytes(broken + b"new chunks" + old.ljust(2 * page, b"\0") + trailer)
    np.testing.assert_array_equal(hs.open_array(path, "x").read(), OLD)
    assert main(["repair", str(path)]) == 0
    assert path.read_bytes() == old


def test_a_journal_that_was_left_over_is_never_applied(tmp_path):
    write = WRITES["netcdf overwrite"]
    write.prepare(path := tmp_path / NAME)
    *_, uncut, new = stages(path, write.run)
    assert len(uncut) > len(new)
    path.write_bytes(uncut)
    assert main(["repair", str(path)]) == 0
    assert same(by_us(path), write.new)
    write.run(path)
    assert path.stat().st_size < len(uncut)


def test_a_damaged_journal_is_an_error(interrupted_bytes, tmp_path):
    body, numbers = interrupted_bytes[:-40], struct.unpack("<3Q", interrupted_bytes[-40:-16])
    damaged = [interrupted_bytes[:-1], body[:-8] + bytes(8) + interrupted_bytes[-40:]]
    for place in range(3):
        trailer = struct.pack("<3Q", *numbers[:place], 2**63, *numbers[place + 1 :])
        damaged.append(body + trailer + interrupted_bytes[-16:])
    for content in damaged:
        (path := tmp_path / NAME).write_bytes(content)
        with pytest.raises(hs.HslabError, match=NAME):
            hs.open_array(path, "a")
        assert main(["repair", str(path)]) == 1
        assert path.read_bytes() == content


def test_no_journal_is_looked_for_in_a_sound_file(tmp_path, monkeypatch):
    first_netcdf(path := tmp_path / NAME)
    monkeypatch.delattr(Journal, "find")
    np.testing.assert_array_equal(hs.open_mfdataset([path])["a"], OLD)


def test_an_append_costs_what_it_adds(tmp_path, monkeypatch):
    path, moved = tmp_path / "large.h5", []
    hs.to_hdf(path, "x", np.ones((2000, 2000)), chunks=(4, 2000), append_axis=0)
    for name in "pread", "pwrite":

        def counting(descriptor, data, offset, call=getattr(os, name)):  # noqa: B008
            moved.append(data if isinstance(data, int) else len(data))
            return call(descriptor, data, offset)

        monkeypatch.setattr(os, name, counting)
    hs.to_hdf(path, "x", np.ones((4, 2000)), append_axis=0)
    assert 4 * 2000 * 8 < sum(moved) < path.stat().st_size / 10
