import h5py
import numpy as np
import pytest

from dask_hslab.cli import check, main
from dask_hslab.parsers.libhdf5.oracle import differing
from dask_hslab.read.view import View


@pytest.fixture
def folder(write, tmp_path):
    write(np.arange(60.0).reshape(6, 10), "a/numbers.h5", chunks=(2, 5), compression="gzip")
    with h5py.File(tmp_path / "odd.dat", "w") as file:
        file.create_dataset("references", (2,), h5py.ref_dtype)
        file.create_dataset("vectors", (3,), "(2,)>i2")[...] = [[1, 2], [3, 4], [5, 6]]
        file["scalar"], file["empty"], file["null"] = 1.5, np.zeros((0, 3)), h5py.Empty("f4")
        file["gone"] = h5py.SoftLink("/nowhere")
    (tmp_path / "notes.txt").write_text("not HDF5")
    return str(tmp_path)


def test_it_counts_the_readers_and_names_what_it_skips(folder, capsys):
    assert main(["check", folder]) == 0
    skipped, reason, summary = capsys.readouterr().out.splitlines()
    assert skipped.startswith("skipped: '/gone' in ")
    assert reason.startswith("1 through h5py, because ")
    assert summary == "5 datasets: 4 direct, 1 through h5py, 0 different; 1 skipped"


def test_it_finds_one_wrong_element_in_any_block(folder, capsys, monkeypatch):
    read = View.read
    monkeypatch.setattr(View, "read", lambda view: np.where(read(view) == 57, -1, read(view)))
    assert main(["check", f"{folder}/a/*.h5", "--hint", "block_size=80"]) == 1
    printed = capsys.readouterr()
    assert "numbers.h5': the element at (5, 7) is -1.0, and in h5py 57.0" in printed.out
    assert "1 of 1 datasets" in printed.err


def test_an_error_of_ours_is_a_difference(folder, capsys):
    assert main(["check", f"{folder}/a", "--hint", "max_chunk_size=8"]) == 1
    assert capsys.readouterr().out.startswith("different: '/x' in ")


def test_it_reads_in_blocks_and_up_to_the_limit(write, capsys, monkeypatch):
    path = write(None, shape=(2**40, 100), dtype="u1", chunks=(10, 100))
    sizes, read_box = [], check.read_box
    monkeypatch.setattr(check, "read_box", lambda *box: sizes.append(read_box(*box).size) or read_box(*box))
    assert main(["check", str(path), "--limit", "10kB", "--hint", "block_size=2kB"]) == 0
    assert "only the first (100, 100) of (1099511627776, 100)" in capsys.readouterr().out
    assert max(sizes) == 2000 and sum(sizes) >= 10_000


@pytest.mark.parametrize("name", ["notes.txt", "absent.h5", "absent/*.h5"])
def test_nothing_to_compare_is_a_failure(folder, capsys, name):
    assert main(["check", f"{folder}/{name}"]) == 1
    assert name in "".join(capsys.readouterr())


def objects(*items):
    return np.fromiter(items, object)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (np.array([np.nan, 0.0]), np.array([np.nan, -0.0])),
        (np.array([1j, 1j]), np.array([1j, 2j])),
        (np.array([b"ab", b"ab"]), np.array([b"ab", b"a"])),
        (objects("a", "b"), objects("a", b"b")),
        (objects(np.ones(2), np.ones(1)), objects(np.ones(2), np.ones(2))),
        (np.array([(1, [2, 3])] * 2, "i2, (2,)f4"), np.array([(1, [2, 3]), (1, [2, 4])], "i2, (2,)f4")),
    ],
)
def test_elements_of_every_kind_are_told_apart(ours, theirs):
    assert differing(ours, theirs).tolist() == [False, True]
