"""The lock file of a writer is gone afterwards."""

import fcntl
import os

import numpy as np
import pytest

import dask_hslab as hs
from dask_hslab.storage.exclusion import Patience, opened_alone


@pytest.mark.parametrize(("module", "step"), [(os, "fchmod"), (fcntl, "flock"), (os, "unlink")])
def test_ctrl_c_leaves_no_lock_file(module, step, tmp_path, monkeypatch):
    path = tmp_path / "a.h5"
    path.touch()

    def interrupt_once(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(module, step, interrupt_once)
    with pytest.raises(KeyboardInterrupt), opened_alone(str(path), "rb", Patience(str(path), 1)):
        pass
    assert os.listdir(tmp_path) == ["a.h5"]


def test_the_next_write_removes_a_lock_file_that_was_left(tmp_path):
    path = tmp_path / "a.h5"
    hs.to_hdf(path, "x", np.arange(3))
    (tmp_path / f".hslab-{path.stat().st_ino}.lock").touch()
    hs.to_hdf(path, "y", np.arange(3))
    assert os.listdir(tmp_path) == ["a.h5"]
