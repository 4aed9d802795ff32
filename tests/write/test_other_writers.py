"""No write takes a file from under another program, or loses what that has written."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.cli import main
from dask_hslab.hints import Settings
from dask_hslab.storage.journal import sync
from dask_hslab.storage.targets import target_of

from .power_cuts import stages

DATASET = xr.Dataset({"v": ("n", [1.0, 2.0])})
QUICKLY = {"hints": {"timeout": 0.05}}
WRITES = [
    lambda path: hs.to_hdf(path, "y", [7], **QUICKLY),
    lambda path: hs.to_hdf(path, "x", [7], append_axis=0, **QUICKLY),
    lambda path: hs.to_hdf(path, "x", [7], mode="w", **QUICKLY),
    lambda path: hs.to_hdf(path, "x", [7, 8], mode="w", shards=2, **QUICKLY),
    lambda path: hs.to_netcdf(DATASET, path, **QUICKLY),
    lambda path: hs.to_netcdf(DATASET, path, format="NETCDF3_64BIT", **QUICKLY),
    lambda path: hs.to_netcdf(DATASET, path, mode="a", **QUICKLY),
    lambda path: hs.copy(path.with_name("source.nc"), path, mode="w", **QUICKLY),
]


@contextmanager
def another_writer(path, options, swmr):
    """It has written one row of `x`, and writes another unless it is killed."""
    code = f"""
        import sys, h5py
        with h5py.File(sys.argv[1], "w", **{options}) as file:
            rows = file.create_dataset("x", data=[1], maxshape=(None,))
            if {swmr}:
                file.swmr_mode = True
            file.flush()
            print(flush=True)
            sys.stdin.read()
            rows.resize((2,))
            rows[1] = 2
    """
    command = [sys.executable, "-c", textwrap.dedent(code), path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        yield program


def assert_all_refused(path, cause):
    DATASET.to_netcdf(path.with_name("source.nc"))
    before = path.read_bytes()
    for write in WRITES:
        with pytest.raises(hs.HslabError, match=rf"{path.name}.*{cause}"):
            write(path)
    assert path.read_bytes() == before
    assert sorted(os.listdir(path.parent)) == [path.name, "source.nc"]


@pytest.mark.parametrize(
    ("options", "swmr", "cause"),
    [
        ({}, False, "close it first"),
        ({"libver": "latest"}, True, "a SWMR writer is writing it"),
        ({"libver": "latest", "userblock_size": 1024, "locking": False}, False, "another program is writing"),
    ],
)
def test_a_file_that_another_program_writes_is_refused_in_every_mode(tmp_path, options, swmr, cause):
    with another_writer(path := tmp_path / "a.h5", options, swmr):
        assert_all_refused(path, cause)
    with h5py.File(path) as file:
        assert file["x"][:].tolist() == [1, 2]


def test_the_mark_of_a_dead_swmr_writer_is_heeded(tmp_path, bucket):
    with another_writer(path := tmp_path / "a.h5", {"libver": "latest"}, swmr=True) as program:
        program.kill()
    assert_all_refused(path, "h5clear")
    with pytest.raises(hs.HslabError, match="h5clear"):
        hs.to_hdf(f"{bucket.publish()}/a.h5", "y", [7], storage_options=bucket.options)


@pytest.mark.parametrize("locking", [None, False])
def test_a_writer_that_comes_while_the_values_are_computed(write, locking):
    path = write([1])
    later = hs.to_hdf(path, "x", [7], mode="w", compute=False, **QUICKLY)
    with h5py.File(path, "r+", locking=locking), pytest.raises(hs.HslabError, match="close it first"):
        later.compute()


def test_a_file_that_is_only_read_can_be_replaced(write):
    with h5py.File(path := write([1])) as reader:
        hs.to_hdf(path, "x", [7], mode="w")
        assert reader["x"][0] == 1
    assert hs.open_array(path, "x").read().tolist() == [7]


def test_a_mark_that_an_old_library_left_means_nothing(write):
    content = bytearray((path := write([1])).read_bytes())
    content[20] = 3
    path.write_bytes(content)
    hs.to_hdf(path, "y", [7])
    assert hs.open_array(path, "y").read().tolist() == [7]


REWRITES = {
    "to_hdf": lambda path, **options: hs.to_hdf(path, "v", hs.from_hdf(path, "v") + 1, mode="w", **options),
    "to_netcdf": lambda path, **options: hs.to_netcdf(hs.open_mfdataset([path]) + 1, path, **options),
}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
def test_saving_over_the_source_keeps_an_append(tmp_path, rewrite, remote):
    def append_at_the_end(done, total):
        if done == total and rivals:
            hs.to_netcdf(rivals.pop(), path, append_dim="n")

    path, rivals = f"memory://{tmp_path.name}/a.nc" if remote else tmp_path / "a.nc", [DATASET]
    hs.to_netcdf(DATASET, path, append_dim="n")
    with pytest.raises(hs.FileChangedError, match=r"cannot write .*a\.nc"):
        rewrite(path, progress=append_at_the_end)
    assert hs.open_array(path, "v").read().tolist() == [1, 2, 1, 2]


def test_of_two_updates_of_one_version_the_later_fails(tmp_path):
    (path := tmp_path / "index").write_bytes(b"old")
    target = target_of(path, Settings())
    seen = target.version()
    with pytest.raises(hs.FileChangedError), target.replacing(seen), target.replacing(seen) as inner:
        Path(inner).write_bytes(b"first")
    assert path.read_bytes() == b"first" and os.listdir(tmp_path) == ["index"]


@pytest.mark.parametrize("user_block", [0, 512])
def test_the_repair_gives_back_the_room_of_a_killed_append(tmp_path, user_block):
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=user_block) as file:
        file.create_dataset("x", data=[0], maxshape=(None,), chunks=(1000,))
    old, killed, *_ = stages(path, lambda path: hs.to_hdf(path, "x", np.full(9000, 7), append_axis=0))
    path.write_bytes(killed)
    path.with_name(f".hslab-{path.stat().st_ino}.lock").touch()
    assert main(["repair", str(path)]) == 0
    assert path.read_bytes() == old and os.listdir(tmp_path) == ["a.h5"]


def test_the_repair_cuts_nothing_that_another_program_wrote(tmp_path):
    with another_writer(path := tmp_path / "a.h5", {}, swmr=False) as program:
        program.kill()
    path.write_bytes(content := path.read_bytes() + b"frames that were not flushed")
    assert main(["repair", str(path)]) == 0
    assert path.read_bytes() == content


def link_to_a_shard(path, other):
    with h5py.File(path) as file, h5py.File(other, "w") as linking:
        linking["x"] = h5py.ExternalLink(file["x"].virtual_sources()[0].file_name, "x")


@pytest.mark.parametrize(("keep", "values", "shards"), [(shutil.copy, [1, 2], 2), (link_to_a_shard, [1], 1)])
def test_a_shard_stays_while_a_file_beside_it_names_it(tmp_path, keep, values, shards):
    hs.to_hdf(path := tmp_path / "a.h5", "x", [1, 2], shards=2)
    keep(path, tmp_path / "backup")
    (tmp_path / "notes.txt").write_text("neither HDF5 nor netCDF")
    (tmp_path / "empty").touch()
    hs.to_hdf(path, "mean", 1.5)
    hs.to_hdf(path, "x", da.arange(4), mode="w", shards=2)
    with h5py.File(tmp_path / "backup") as file:
        assert file["x"][:].tolist() == values
    assert len(list(tmp_path.glob("*.shard-*"))) == 2 + shards


def test_old_shards_leave_a_bucket(bucket):
    for _ in range(2):
        hs.to_hdf(f"{bucket.url}/a.h5", "x", [1, 2], mode="w", shards=2, storage_options=bucket.options)
    assert bucket.client.list_objects_v2(Bucket=bucket.name)["KeyCount"] == 3


@pytest.mark.parametrize(("answer", "calls"), [(0, ["full"]), (errno.ENOTSUP, ["full", "plain"])])
def test_macos_is_told_to_empty_the_cache_of_the_drive(monkeypatch, answer, calls):
    def control(descriptor, command):
        made.append({51: "full"}[command])
        if answer:
            raise OSError(answer, os.strerror(answer))

    made = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: made.append("plain"))
    sync(0)
    assert made == calls
