import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from dask_hslab.cli import demo, main


@pytest.fixture
def path(write):
    attributes = {"_FillValue": -1, "scale_factor": 0.5}
    path = write(np.array([[2, -1], [4, 12]], "i2"), attrs=attributes, chunks=(1, 2), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["group/\x1b[2Jtext"], file["gone"] = ["a"], h5py.SoftLink("/nowhere")
        file["scalar"], file["empty"], file["nan"] = 3, np.zeros((0, 2)), [np.nan, 1]
    return str(path)


def words(capsys):
    return [line.split() for line in capsys.readouterr().out.splitlines()]


def test_info(path, capsys):
    assert main(["info", path]) == 0
    rows = {row[0]: " ".join(row[1:]) for row in words(capsys)}
    assert rows["/x"] == "(2, 2) int16 (1, 2) gzip direct"
    assert rows[r"/group/\x1b[2Jtext"].startswith("(1,) object contiguous none h5py: ")
    assert "nowhere" in rows["/gone"]
    assert main(["info", path, "x"]) == 0
    assert [row[0] for row in words(capsys)] == ["name", "/x"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["x"], "3 1 1.0 6.0 3.0"),
        (["x", "--raw"], "4 0 -1 12 4.25"),
        (["scalar"], "1 0 3 3 3.0"),
        (["empty"], "0 0 - - -"),
        (["nan"], "1 1 1.0 1.0 1.0"),
    ],
)
def test_stats(path, capsys, arguments, expected):
    assert main(["stats", path, *arguments]) == 0
    assert dict(words(capsys)) == dict(
        zip(["count", "missing", "min", "max", "mean"], expected.split(), strict=True)
    )


def test_stats_on_a_cluster_with_a_bar_on_a_terminal(path, cluster, capsys, monkeypatch, decoded):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["stats", path, "x", "--scheduler", cluster.scheduler_address, "--hint", "block_size=4"]) == 0
    printed = capsys.readouterr()
    assert "mean     3.0" in printed.out and "100% 2 of 2" in printed.err
    assert decoded == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["info", "gone.h5"],
        ["stats", "data.h5", "y"],
        ["stats", "data.h5", "group"],
        ["query", "data.h5", "x >"],
    ],
    ids=" ".join,
)
def test_a_failure_is_one_line(path, arguments):
    command = [Path(sys.executable).with_name("dask-hslab"), *arguments]
    result = subprocess.run(command, cwd=Path(path).parent, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert arguments[1] in result.stderr


def test_the_demo_checks_its_answer(capsys, monkeypatch):
    monkeypatch.setattr(demo, "_SHAPE", (20, 36, 72))
    assert main(["demo"]) == 0
    assert "equal h5py's" in capsys.readouterr().out
    monkeypatch.setattr(demo.np.ma, "masked_equal", lambda values, *_, **__: np.ma.array(values + 1))
    assert main(["demo"]) == 1
