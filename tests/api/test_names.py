"""Many datasets as one array."""

import h5py
import numpy as np
import pytest

import dask_hslab as hs

from ..oracle import assert_same

SIGNALS = np.arange(12 * 5).reshape(12, 5)


@pytest.fixture
def path(tmp_path):
    with h5py.File(path := tmp_path / "run.h5", "w") as file:
        for number, signal in enumerate(SIGNALS):
            file.create_dataset(f"reads/r{number}/signal", data=signal, compression="gzip")
        file["reads/notes"], file["reads/empty/other"], file["reads/r[1]/signal2"] = 1, 2, [7]
    return path


def test_a_glob_joins_in_natural_order_with_one_open_of_the_file(path, only_direct):
    before = hs.counters()
    slab = hs.open_array(path, "reads/*/signal", stack=True)
    assert (hs.counters() - before).files_opened == 1
    assert_same(slab.read(), SIGNALS)
    assert_same(hs.from_hdf([path, path], "/reads/r?/signal").compute(), np.tile(SIGNALS[:10].ravel(), 2))


@pytest.mark.parametrize("pattern", ["reads/*/signal", "reads/r*[0-9]/signal", "*/*/./signal/"])
def test_a_glob_finds_the_member_wherever_there_is_one(path, pattern):
    assert_same(hs.open_array(path, pattern, stack=True).read(), SIGNALS)


def test_a_list_keeps_its_order_and_is_relative_to_an_open_group(path):
    with h5py.File(path) as file:
        slab = hs.open_array(file["reads"], ["r3/signal", "/reads/r0/signal", "r1[01]/signal"], stack=True)
    assert_same(slab.read(), SIGNALS[[3, 0, 10, 11]])


def test_a_name_that_exists_is_never_a_glob(path):
    assert hs.open_array(path, "reads/r[1]/signal2").read().tolist() == [7]
    with pytest.raises(KeyError, match=r"run\.h5"):
        hs.open_array(path, "reads/r[1]/signal")


def test_links_to_other_files_are_followed_and_a_broken_one_is_an_error(write, tmp_path):
    with h5py.File(master := tmp_path / "master.h5", "w") as file:
        for number in range(3):
            file[f"entry/data/data_{number:06}"] = h5py.ExternalLink(
                write(SIGNALS[number::3], f"{number}.h5").name, "x"
            )
    assert_same(
        hs.open_array(master, "entry/data/data_*").read(), np.concatenate([SIGNALS[n::3] for n in range(3)])
    )
    (tmp_path / "1.h5").unlink()
    with pytest.raises(KeyError, match=r"data_000001.*1\.h5.*missing"):
        hs.open_array(master, "entry/data/data_*")


def test_a_glob_takes_a_dataset_once_however_links_lead_to_it(path):
    with h5py.File(path, "a") as file:
        file["reads/latest"] = file["reads/worst"] = h5py.SoftLink("/reads/r7")
    assert_same(hs.open_array(path, "reads/*/signal", stack=True).read(), SIGNALS)
    assert_same(hs.open_array(path, "reads/*st/signal", stack=True).read(), SIGNALS[[7]])
    assert_same(
        hs.open_array(path, ["reads/r7/signal", "reads/l*/signal"], stack=True).read(), SIGNALS[[7, 7]]
    )
