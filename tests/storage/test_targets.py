"""A file appears whole or not at all."""

import errno
import os
import stat
import struct
from pathlib import Path

import pytest

import dask_hslab as hs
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


def acl(user):
    """The owner and one more user may read and write, and nobody else. This is Linux's own encoding."""
    entries = (0x01, 6, -1), (0x02, 6, user), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize("own", [{}, {"system.posix_acl_access": acl(1234), "user.origin": b"buoy 7"}])
def test_the_acl_and_extended_attributes_are_the_old_files_and_not_the_folders(tmp_path, own):
    def access():
        return path.stat().st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}

    (path := tmp_path / "file").write_bytes(b"old")
    for name, value in own.items():
        os.setxattr(path, name, value)
    os.setxattr(tmp_path, "system.posix_acl_default", acl(5678))
    before = access()
    replace(path, b"new")
    assert path.read_bytes() == b"new" and access() == before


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


def test_a_file_that_has_changed_is_not_replaced_if_a_version_is_expected(tmp_path):
    for place in tmp_path / "file", "memory://expecting/file":
        replace(place, b"old")
        seen = target_of(place, Settings()).version()
        replace(place, b"first", seen)
        with pytest.raises(hs.FileChangedError, match="/file"):
            replace(place, b"second", seen)
        target_of(place, Settings()).download(str(tmp_path / "copy"))
        assert (tmp_path / "copy").read_bytes() == b"first"


@pytest.mark.parametrize("old", [None, b"", b"old"])
def test_s3_decides_between_two_uploads_that_end_together(bucket, monkeypatch, old):
    from moto.s3.responses import S3Response

    url, place, post = f"{bucket.url}/file", {"Bucket": bucket.name, "Key": "file"}, S3Response.key_response
    rivals = [b"theirs"]

    def overtaken(self, request, *others):
        """At the end of a multipart upload S3 checks If-Match, and moto only If-None-Match."""
        if request.method == "POST" and "uploadId" in request.args:
            if rivals:
                bucket.client.put_object(**place, Body=rivals.pop())
            tag = bucket.client.head_object(**place)["ETag"]
            if request.headers.get("If-Match", tag) != tag:
                return 412, {}, "<Error><Code>PreconditionFailed</Code></Error>"
        return post(self, request, *others)

    monkeypatch.setattr(S3Response, "key_response", overtaken)
    if old is not None:
        bucket.client.put_object(**place, Body=old)
    seen = target_of(url, Settings(), bucket.options).version()
    with pytest.raises(hs.FileChangedError if old else FileExistsError):
        replace(url, b"ours", seen, bucket.options)
    assert bucket.client.get_object(**place)["Body"].read() == b"theirs"
    assert not bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads")
    replace(url, b"ours", target_of(url, Settings(), bucket.options).version(), bucket.options)
    assert bucket.client.get_object(**place)["Body"].read() == b"ours"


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
