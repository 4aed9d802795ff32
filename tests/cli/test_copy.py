"""`dask-hslab copy`, with paths and values as users of a shell type them."""

import shlex

import numpy as np
import pytest

from dask_hslab.cli import main

from ..write.copies import open_raw
from ..write.test_copy import SST, stored, write_ocean


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my data").mkdir()
    for number in range(2):
        write_ocean(tmp_path / f"my data/sst [{number}].nc", slice(6 * number, 6 * number + 6))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def copy(arguments, files="'my data/*.nc'"):
    return main(shlex.split(f"copy {files} {arguments}"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-v sst,ice --sel lat=-20..20 --isel lon=0:8:2", SST[:, 2:4, ::2]),
        ("-v ice -v /sst --sel lat=20.0..\N{MINUS SIGN}2e1,lon=45,180", SST[:, 2:4][..., [1, 4]]),
        ("--sel 'lat = 0 .. , time = 2020-02 .. 2020-03-02 00:00'", SST[3:5, :3]),
        ("--sel time=2020-01-16T00:00:00Z --sel lon=..45", SST[1:2, :, :2]),
        ("--sel time=2020-02..  --isel time=::-4,lat=-1,lon=-2:", SST[11:2:-4, -1:, -2:]),
        ("--isel=time=0,-1", SST[[0, -1]]),
    ],
)
def test_selections(arguments, expected):
    assert copy(f"-o out.nc {arguments}") == 0
    np.testing.assert_array_equal(stored("out.nc", "sst"), expected)


@pytest.mark.parametrize("files", ["'~/my data/sst*'", "'my data/sst [1].nc' './my data/sst [0].nc'"])
def test_paths(files):
    assert copy("--output=~/out.nc", files) == 0
    np.testing.assert_array_equal(stored("out.nc", "sst"), SST)


@pytest.mark.parametrize("chunks", ["time=-1,lat=2 --chunks lon=1", "time/12,lat/2,lon/1"])
def test_storage(chunks, capsys):
    assert copy(f"-o out.nc --chunks {chunks} --compression GZIP:6 --max-memory 1gb --progress") == 0
    assert "100%" in capsys.readouterr().err
    with open_raw("out.nc") as file:
        assert (file["sst"].chunking(), file["sst"].filters()["complevel"]) == ([12, 2, 1], 6)


def test_overwriting(capsys):
    assert [copy("-o out.nc"), copy("-o out.nc -v ice"), copy("-o out.nc -v sst --overwrite")] == [0, 1, 0]
    assert "--overwrite replaces it" in capsys.readouterr().err
    with open_raw("out.nc") as file:
        assert "ice" not in file.variables


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sel lat", "expected NAME=FIRST..LAST"),
        ("--sel lat=1...5", "expected NAME=FIRST..LAST"),
        ("--sel lat=20:100", "FIRST..LAST"),
        ("--sel lat=0.. --sel lat=..40", "--sel is given twice for 'lat'"),
        ("--isel lat=1..3", "expected NAME=START:STOP:STEP"),
        ("--isel lat=::0", "step cannot be zero"),
        ("--chunks 365,20,20", "expected NAME=LENGTH"),
        ("--max-memory 10", "one chunk takes"),
    ],
)
def test_mistakes(arguments, message, capsys):
    try:
        status = copy(f"-o out.nc {arguments}")
    except SystemExit as stop:
        status = stop.code
    assert status != 0
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "files", "advice"),
    [
        ("--sel ends=0", "'my data/*.nc'", "pass --isel"),
        ("", "'my data/sst [0].nc' twin.nc", "--concat-dim"),
    ],
)
def test_advice_is_spelt_as_options(arguments, files, advice, capsys):
    write_ocean("twin.nc", slice(6))
    assert copy(f"-o out.nc {arguments}", files) == 1
    assert advice in capsys.readouterr().err


@pytest.mark.parametrize("command", ["info", "check", "repair", "index -o=~/all.hslab"])
def test_every_command_expands_a_quoted_home(command, tmp_path, monkeypatch):
    monkeypatch.chdir("my data")
    assert main(shlex.split(f"{command} '~/my data/sst [0].nc'")) == 0
    assert (tmp_path / "all.hslab").exists() == command.startswith("index")
