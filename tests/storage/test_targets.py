"""A file appears whole or not at all."""

import errno
import os
import stat
from pathlib import Path

import pytest

from dask_hslab.hints import Settings
from dask_hslab.storage.targets import ANY_VERSION, target_of


def replace(path, content, expected=ANY_VERSION, storage_options=None):
    target = target_of(path, Settings(), storage_options)
    with target.temporary() as temporary:
        Path(temporary).write_bytes(content)
        target.publish(temporary, expected)


def test_the_file_behind_a_link_is_replaced_and_keeps_its_permissions(tmp_path):
    real, link = tmp_path / "store" / "real", tmp_path / "link"
    real.parent.mkdir()
    real.write_bytes(b"old")
    real.chmod(0o640)
    link.symlink_to(real)
    with real.open("rb") as reader:
        replace(link, b"new")
        assert reader.read() == b"old"
    assert link.is_symlink() and real.read_bytes() == b"new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert os.listdir(real.parent) == ["real"]


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    replace(tmp_path / "ours", b"new")
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_the_data_is_synced_before_the_rename(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"old")
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append((tmp_path / "file").read_bytes()))
    replace(tmp_path / "file", b"new")
    assert seen == [b"old", b"new"]


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failure_leaves_the_old_file_alone(tmp_path, monkeypatch, call):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "file").write_bytes(b"old")
    monkeypatch.setattr(os, call, fail)
    with pytest.raises(OSError, match="/file': No space"):
        replace(tmp_path / "file", b"new")
    assert os.listdir(tmp_path) == ["file"] and (tmp_path / "file").read_bytes() == b"old"


def test_an_exclusive_write_loses_to_one_that_ends_first(tmp_path):
    replace(tmp_path / "file", b"first", expected=None)
    with pytest.raises(FileExistsError):
        replace(tmp_path / "file", b"second", expected=None)
    assert os.listdir(tmp_path) == ["file"] and (tmp_path / "file").read_bytes() == b"first"


def test_impossible_places_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in (
        (tmp_path / "no" / "file", "no folder"),
        (tmp_path, "directory"),
        (tmp_path / "pipe", "regular"),
    ):
        with pytest.raises(OSError, match=cause):
            target_of(path, Settings())


def test_a_url():
    import fsspec

    store = fsspec.filesystem("memory")
    replace("memory://replacing/file", b"old")
    with pytest.raises(KeyboardInterrupt), target_of("memory://replacing/file", Settings()).replacing():
        raise KeyboardInterrupt
    with pytest.raises(FileExistsError):
        replace("memory://replacing/file", b"new", expected=None)
    assert store.cat("replacing/file") == b"old"
    store.rm("replacing", recursive=True)
