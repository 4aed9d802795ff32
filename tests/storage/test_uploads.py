"""An upload lands whole or not at all, keeps what describes the object, and knows whether it landed."""

import gc
import uuid

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from moto.s3.responses import S3Response

import dask_hslab as hs
from dask_hslab.hints import Settings
from dask_hslab.storage import uploads
from dask_hslab.storage.targets import target_of

from .test_targets import replace


class Object:
    """An object in moto that holds b"old"."""

    def __init__(self, bucket, monkeypatch):
        self.bucket, self.monkeypatch = bucket, monkeypatch
        self.url, self.place = f"{bucket.url}/me/file", {"Bucket": bucket.name, "Key": "me/file"}
        self.put(b"old")

    def put(self, content, **settings):
        self.bucket.client.put_object(**self.place, Body=content, **settings)

    def content(self):
        return self.bucket.client.get_object(**self.place)["Body"].read()

    def update(self, content, **options):
        options |= self.bucket.options
        replace(self.url, content, target_of(self.url, Settings(), options).version(), options)

    def on_completion(self, answer):
        """`answer` is given the request, and a function that does what S3 would."""
        usual = S3Response.key_response

        def respond(server, request, *others):
            if request.method == "POST" and "uploadId" in request.args:
                return answer(request, lambda: usual(server, request, *others))
            return usual(server, request, *others)

        self.monkeypatch.setattr(S3Response, "key_response", respond)


@pytest.fixture
def stored(bucket, monkeypatch):
    return Object(bucket, monkeypatch)


def failure(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>"


def test_a_large_file_goes_in_parts(stored, monkeypatch):
    monkeypatch.setattr(uploads, "_PART", 5 * 2**20)
    stored.update(content := bytes(range(256)) * 25_000)
    assert stored.content() == content


def test_the_settings_of_the_object_stay_unless_others_are_given(stored):
    def settings_now():
        head = stored.bucket.client.head_object(**stored.place)
        return {name: head.get(name) for name in settings}

    settings = {"ContentType": "application/x-hdf5", "Metadata": {"owner": "lab"}}
    settings |= {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "private", "StorageClass": "STANDARD_IA"}
    stored.put(b"old", **settings)
    stored.update(b"new")
    replace(stored.url, b"newer", storage_options=stored.bucket.options)
    assert settings_now() == settings
    stored.update(b"newest", s3_additional_kwargs={"ServerSideEncryption": "AES256"})
    assert settings_now() == settings | {"ServerSideEncryption": "AES256", "SSEKMSKeyId": None}


@pytest.mark.parametrize("overtaken", [False, True])
def test_the_reply_to_an_upload_that_landed_is_lost(stored, overtaken):
    def lose_reply(request, complete):
        if replies.pop() == "refuse":
            return failure(412, "PreconditionFailed")
        complete()
        if overtaken:
            stored.put(b"new, and more")
        return failure(500, "InternalError")

    replies = ["refuse", "lose"]
    stored.on_completion(lose_reply)
    if overtaken:
        with pytest.raises(hs.HslabError, match=r"me/file.*may have landed"):
            stored.update(b"new")
    else:
        stored.update(b"new")
        assert stored.content() == b"new"


def test_a_rival_with_the_same_bytes_is_not_taken_for_ours(stored):
    stored.on_completion(lambda *_: stored.put(b"new") or failure(412, "PreconditionFailed"))
    with pytest.raises(hs.FileChangedError):
        stored.update(b"new")


def test_a_server_without_conditions(stored):
    stored.on_completion(
        lambda request, complete: (
            failure(501, "NotImplemented") if "If-Match" in request.headers else complete()
        )
    )
    stored.update(b"new")
    assert stored.content() == b"new"
    assert stored.bucket.client.list_objects_v2(Bucket=stored.bucket.name)["KeyCount"] == 1


def test_keys_that_reach_only_a_prefix(stored, monkeypatch):
    def of_the_bucket(server, request, *others):
        is_allowed = request.args.get("prefix", "").startswith("me/")
        return usual_bucket(server, request, *others) if is_allowed else failure(403, "AccessDenied")

    def of_a_key(server, request, *others):
        reply = usual_key(server, request, *others)
        return failure(403, "AccessDenied") if reply[0] == 404 else reply

    usual_bucket, usual_key = S3Response.bucket_response, S3Response.key_response
    stored.bucket.client.delete_object(**stored.place)
    monkeypatch.setattr(S3Response, "bucket_response", of_the_bucket)
    monkeypatch.setattr(S3Response, "key_response", of_a_key)
    for content in b"first", b"second":
        stored.update(content)
        assert stored.content() == content


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(FileNotFoundError, match="no bucket 'absent'"):
        target_of("s3://absent/file", Settings(), bucket.options)


@pytest.fixture
def url():
    replace(url := f"memory://{uuid.uuid4().hex}/file", b"old")
    return url


def folder_of(url):
    found = fsspec.filesystem("memory").cat(url.removesuffix("file") + "*")
    return {key.rpartition("/")[2]: content for key, content in found.items()}


def test_ctrl_c_in_a_store_that_shows_an_object_while_it_is_written(url, monkeypatch):
    def interrupted(source, destination, step):
        destination.write(source.read(1))
        raise KeyboardInterrupt

    monkeypatch.setattr(uploads.shutil, "copyfileobj", interrupted)
    with pytest.raises(KeyboardInterrupt):
        replace(url, b"new")
    assert folder_of(url) == {"file": b"old"}


def test_a_store_that_cannot_move_and_commits_on_close():
    class Blob(AbstractBufferedFile):
        def write(self, data):
            super().write(data)
            if data == b"interrupted" and self.path == "box/file":
                raise KeyboardInterrupt

        def _upload_chunk(self, final=False):
            objects[self.path] = self.buffer.getvalue()

    class Blobs(AbstractFileSystem):
        protocol = "hslab-blobs"

        def _open(self, path, mode, autocommit, **_):
            return Blob(self, path, mode, autocommit=autocommit)

        def mv(self, source, destination):
            raise NotImplementedError

        def rm_file(self, path):
            del objects[path]

    objects = {}
    fsspec.register_implementation(Blobs.protocol, Blobs, clobber=True)
    replace("hslab-blobs://box/file", b"old")
    with pytest.raises(KeyboardInterrupt):
        replace("hslab-blobs://box/file", b"interrupted")
    gc.collect()
    assert objects == {"box/file": b"old"}


def test_a_store_without_conditions_lets_only_one_of_two_updates_land(url, monkeypatch):
    def move_after_a_rival(*arguments):
        monkeypatch.undo()
        with pytest.raises(hs.HslabError, match="another program is writing it"):
            replace(url, b"theirs", seen)
        MemoryFileSystem.mv(*arguments)

    seen = target_of(url, Settings()).version()
    monkeypatch.setattr(MemoryFileSystem, "mv", move_after_a_rival)
    replace(url, b"ours", seen)
    assert folder_of(url) == {"file": b"ours"}


def test_an_append_goes_past_a_cache(tmp_path):
    url = f"memory://{uuid.uuid4().hex}/a.h5"
    cached = {"storage_options": {"simplecache": {"cache_storage": str(tmp_path)}}}
    hs.to_hdf(url, "x", [1], append_axis=0, chunks=(1,))
    hs.open_array(f"simplecache::{url}", "x", **cached).read()
    hs.to_hdf(url, "x", [2], append_axis=0)
    hs.to_hdf(f"simplecache::{url}", "x", [3], append_axis=0, **cached)
    assert hs.open_array(f"simplecache::{url}", "x", **cached).read().tolist() == [1, 2, 3]
