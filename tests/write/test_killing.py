"""A write that is killed at any of its changes leaves the old contents or the new."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from .killing import NAME, WRITES

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def kill_at_each_change(tmp_path_factory):
    """One program serves all the tests, since it takes longer to start than to fork."""
    shim = tmp_path_factory.mktemp("shim") / "kill.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, HERE / "kill.c", "-ldl"], check=True)
    command, pipe = [sys.executable, "-m", f"{__package__}.killing"], subprocess.PIPE
    environment = os.environ | {"LD_PRELOAD": str(shim)}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, cwd=HERE.parents[1], env=environment
    ) as program:

        def run(kind, folder):
            print(kind, folder, sep="\t", file=program.stdin, flush=True)
            return [folder / str(number) for number in range(int(program.stdout.readline()) + 1)]

        yield run


def by_us(path):
    with xr.open_dataset(path, engine="hslab") as dataset:
        return {name: variable.values for name, variable in dataset.data_vars.items()}


def by_h5py(path):
    with h5py.File(path) as file:
        return {name: file[name][...] for name in file if name not in ("time", "x")}


def by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return {name: variable[...].data for name, variable in file.variables.items() if name != "time"}


def same(got, wanted):
    if got is None or wanted is None:
        return got is wanted
    return got.keys() == wanted.keys() and all(np.array_equal(got[name], wanted[name]) for name in got)


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.mark.slow
@pytest.mark.parametrize("kind", WRITES)
def test_a_kill_at_each_change(kill_at_each_change, tmp_path, kind):
    write, folders = WRITES[kind], kill_at_each_change(kind, tmp_path)
    others = {"hdf": [by_h5py], "shards": [by_h5py], "netcdf3": [by_netcdf4]}.get(
        kind.split()[0], [by_h5py, by_netcdf4]
    )
    outcomes, before = set(), None
    for folder in folders:
        path = folder / NAME
        if (files := visible(folder)) == before:
            continue
        before = files
        got = by_us(path) if path.exists() else None
        assert same(got, write.old) or same(got, write.new), folder
        for read in others if got else ():
            try:
                assert same(read(path), got), folder
            except OSError:
                assert same(got, write.old), folder
                outcomes.add("refused")
        assert visible(folder) == files
        if same(got, write.old):
            outcomes.add("old")
            write.run(path)
        for read in by_us, *others:
            assert same(read(path), write.new), folder
    assert same(others[0](folders[-1] / NAME), write.new)
    assert not list(folders[-1].glob(".*"))
    assert outcomes == ({"old"} if kind.endswith(("new", "replace", "3 add")) else {"old", "refused"})
