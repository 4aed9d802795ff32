"""Servers that fail, lie or change, and the secrets that must not show when they do."""

import gc
import itertools
import logging
import os
import threading
import traceback

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.cli import main
from dask_hslab.parsers.libhdf5.lock import HDF5_LOCK
from dask_hslab.storage import remote, transport

from ..conftest import in_new_process
from ..oracle import assert_same
from ..servers import WebServer, s3_options

# Its chunks, and the later nodes of their index, lie beyond the first block of metadata.
DATA = np.arange(256 * 256, dtype="f8").reshape(256, 256)
PASSING = [408, 429, 500, 502, 503, "drop", "cut", "short", "half", "shifted"]
SECRET = "hunter2"


@pytest.fixture
def server(tmp_path, write, monkeypatch):
    monkeypatch.setattr(transport, "_FIRST_DELAY", 0.001)
    monkeypatch.setattr(remote, "_SMALL_FILE", 0)  # so that there are requests at every stage
    write(DATA, "bucket/data.h5", chunks=(16, 16))
    with WebServer(tmp_path) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)  # for a client that loses its options
        yield server


@pytest.fixture
def url(server):
    return f"{server.url}/bucket/data.h5"


def as_s3(server, **hints):
    """Open the file through s3fs, to which a plain web server is S3 enough."""
    options = s3_options(server.url) | {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    return hs.open_array("s3://bucket/data.h5", "x", storage_options=options, hints=hints)


def ranged(request):
    return request.span is not None


def beyond_the_start(request):
    return ranged(request) and request.span[0] > 0


@pytest.mark.parametrize("fault", PASSING)
@pytest.mark.parametrize("reader", ["direct", "h5py"])
def test_a_passing_fault_is_retried_at_every_stage(server, url, fault, reader):
    failed = set()
    server.fault = lambda request: None if request in failed else failed.add(request) or fault
    assert_same(hs.open_array(url, "x", hints={"reader": reader}).read(), DATA)
    assert len(server.requests) > len(failed) > 3


@pytest.mark.parametrize("fault", [429, 500, "drop", "cut", "short", "shifted"])
def test_a_passing_fault_is_retried_on_s3(server, only_direct, fault):
    slab = as_s3(server)
    server.fail(fault, 2, ranged)
    assert_same(slab.read(), DATA)
    assert len(server.spans) > len(set(server.spans))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (429, "status 429"),
        (503, "status 503"),
        ("cut", "ClientPayloadError"),
        ("short", "a reply had 1024 of the 2048 bytes"),
        ("shifted", "another range"),
    ],
)
def test_retries_are_bounded_and_back_off(server, url, monkeypatch, fault, cause):
    corner = hs.open_array(url, "x", hints={"retries": 3})[-1, -1]
    corner.read()
    server.forget()
    pauses = []
    monkeypatch.setattr(transport, "_pause", lambda seconds, _: pauses.append(seconds))
    server.fail(fault, when=ranged)
    with pytest.raises(hs.HslabError, match=f"'/x' in '{url}': .*{cause}.*, after 4 attempts"):
        corner.read()
    assert len(server.spans) == 4
    assert pauses == sorted(pauses)
    assert pauses[2] >= 2 * pauses[0] > 0


@pytest.mark.parametrize("fault", [503, "drop", "short", "whole", 403])
@pytest.mark.parametrize("reader", ["direct", "h5py"])
def test_a_failure_under_hdf5_is_reported_and_leaves_no_trace(server, url, fault, reader):
    slab = hs.open_array(url, "x", hints={"retries": 0, "reader": reader})
    server.fail(fault, when=beyond_the_start)
    with pytest.raises(OSError, match=r"status 503|Disconnected|a reply had|ignores Range|403") as caught:
        slab.read()
    assert not isinstance(caught.value, hs.CorruptChunkError)
    server.fail(None)
    assert_same(slab.read(), DATA)


def test_the_process_ends_cleanly_after_a_failure_under_hdf5(server, url):
    # Behind this user block, the failure comes while HDF5 is still opening the file.
    with h5py.File(server.folder / "bucket/data.h5", "w", userblock_size=2**17) as file:
        file["x"] = DATA
    server.fail(500, when=beyond_the_start)
    code = f"""
        try:
            hs.open_array({url!r}, "x", hints=dict(retries=0)).read()
        except hs.HslabError as error:
            print(error)
    """
    assert "status 500" in in_new_process(code)


def test_a_silent_server_times_out(server, url):
    slab = hs.open_array(url, "x", hints={"timeout": "500ms", "retries": 20})
    server.fail("stall", 1, ranged)
    assert_same(slab.read(), DATA)
    server.fail("stall")
    for opening in (
        lambda **hints: hs.open_array(url, "x", hints=hints),
        lambda **hints: as_s3(server, **hints),
    ):
        with pytest.raises(hs.HslabError, match="timed out, after 2 attempts"):
            opening(timeout=0.1, retries=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "kind", "cause"),
    [
        (401, PermissionError, "401 Unauthorized"),
        (403, PermissionError, "403 Forbidden"),
        (404, FileNotFoundError, "404 Not Found"),
        (400, hs.HslabError, "status 400"),
    ],
)
@pytest.mark.parametrize("client", ["http", "s3"])
def test_a_refusal_says_which_and_is_not_retried(server, url, client, status, kind, cause):
    def opening():
        return as_s3(server) if client == "s3" else hs.open_array(url, "x")

    corner = opening()[-1, -1]
    corner.read()
    server.forget()
    server.fail(status)
    for attempt in opening, corner.read:
        with pytest.raises(kind, match=f"x' in '.*/bucket/data.h5': .*{cause}"):
            attempt()
    assert len(server.spans) == 2


def test_a_closed_port_is_not_a_missing_file(server, url):
    server.shutdown()
    server.server_close()
    with pytest.raises(hs.HslabError, match="the connection was refused, after 5 attempts"):
        hs.open_array(url, "x")


def test_a_server_that_ignores_ranges_is_refused_with_a_remedy(server, url):
    server.fail("whole")
    for opening in lambda: hs.open_array(url, "x"), lambda: as_s3(server):
        with pytest.raises(hs.HslabError, match='ignores Range requests; put "simplecache::"'):
            opening()
    assert_same(hs.open_array(f"simplecache::{url}", "x").read(), DATA)


def test_a_server_that_refuses_head_serves(server, url, only_direct):
    server.fail(403, when=lambda request: request.method == "HEAD")
    assert_same(hs.open_array(url, "x").read(), DATA)


@pytest.mark.parametrize("validators", [("ETag",), ("Last-Modified",)])
@pytest.mark.parametrize("reader", ["direct", "h5py"])
@pytest.mark.parametrize("client", ["http", "s3"])
def test_a_change_during_a_read_is_an_error(server, url, write, client, reader, validators):
    server.validators = validators
    hints = {"reader": reader, "concurrency": 1, "max_gap": 0}
    slab = as_s3(server, **hints) if client == "s3" else hs.open_array(url, "x", hints=hints)
    successor = write(-DATA, "next.h5", chunks=(16, 16))
    os.utime(successor, (0, 0))

    def change_before_the_last_chunk(request):
        if ranged(request) and request.span[1] == size and successor.exists():
            os.replace(successor, server.folder / "bucket/data.h5")

    size, server.fault = successor.stat().st_size, change_before_the_last_chunk
    with pytest.raises(hs.FileChangedError):
        slab.read()


def test_without_validators_each_opening_is_new_and_the_size_is_checked(server, url, write):
    server.validators = ()
    old = hs.open_array(url, "x")
    assert_same(old.read(), DATA)
    write(-DATA, "bucket/data.h5", chunks=(8, 32))
    new = hs.open_array(url, "x")
    assert new.to_dask(-1).name != old.to_dask(-1).name
    assert_same(new.read(), -DATA)
    write(DATA, "bucket/data.h5", chunks=(8, 8))
    with pytest.raises(hs.FileChangedError):
        new.read()


@pytest.mark.parametrize("fault", [503, "drop", 403])
def test_a_failing_source_or_folder_is_not_taken_for_a_missing_one(server, write, fault):
    write(DATA, "other/data.h5")
    layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
    layout[...] = h5py.VirtualSource("other/data.h5", "x", DATA.shape)
    with h5py.File(server.folder / "main.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    server.fail(fault, when=lambda request: request.path.startswith("/other"))
    for source in "main.h5", "*/data.h5":
        with pytest.raises(OSError, match=r"status 503|Disconnected|403"):
            hs.open_array(f"{server.url}/{source}", "x", missing_sources="fill")


def test_requests_that_nobody_waits_for_are_not_retried(server, url, monkeypatch):
    column = hs.open_array(url, "x", hints={"max_gap": 0, "retries": 10**6})[:32, 0]
    column.read()
    first, second = sorted(server.spans[-2:])
    server.fault = lambda request: {first: 403, second: 503}.get(request.span)
    with pytest.raises(PermissionError):
        column.to_dask(-1).compute()
    for thread in threading.enumerate():
        if thread.name.startswith("hslab-fetch"):
            thread.join(10)
            assert not thread.is_alive()


def secret_sources(server):
    """Return each way to give a secret, as a URL with a gap for the file, and `storage_options`."""
    host = server.url.removeprefix("http://")
    return {
        "query": (f"{server.url}/bucket/{{}}?signature={SECRET}", {}),
        "password": (f"http://user:{SECRET}@{host}/bucket/{{}}", {}),
        "header": (f"{server.url}/bucket/{{}}", {"headers": {"Authorization": f"Bearer {SECRET}"}}),
        "keys": ("s3://bucket/{}", {**s3_options(server.url), "key": SECRET, "secret": SECRET}),
        "chain": (f"simplecache::{server.url}/bucket/{{}}?signature={SECRET}", {}),
    }


@pytest.mark.parametrize("way", ["query", "password", "header", "keys", "chain"])
def test_secrets_are_sent_and_never_shown(server, way, capsys, caplog):
    caplog.set_level(logging.DEBUG, "dask_hslab")
    template, options = secret_sources(server)[way]
    server.secret = None if way == "password" else SECRET  # a password travels encoded
    url, options = template.format("data.h5"), {"storage_options": options, "hints": {"retries": 0}}
    slab = hs.open_array(url, "x", **options)
    assert_same(slab.read(), DATA)
    array, dataset = slab.to_dask(), xr.open_dataset(url, engine="hslab", chunks={}, **options)
    shown = [slab, slab._repr_html_(), str(slab.plan()), array, array.dask, dict(array.dask)]
    shown += [dataset, dataset.encoding, dataset["x"].encoding, dict(dataset["x"].data.dask)]

    def fail(call, *arguments, **instead):
        with pytest.raises((OSError, KeyError)) as caught:
            call(*arguments, **options | instead)
        error = caught.value
        while error:  # even a suppressed context is pickled by dask, and shown by some tools
            shown.extend([error, traceback.format_exception(error)])
            error = error.__cause__ or error.__context__

    fail(hs.open_array, url, "y")
    fail(hs.open_array, template.format("gone.h5"), "x")
    fail(hs.open_array, template.format("gone*.h5"), "x")
    fail(hs.from_dense_array, template.format("gone"))
    in_chain = {"s3" if way == "keys" else "http": options["storage_options"]}
    fail(hs.open_array, f"zip://data.h5::{template.format('gone.zip')}", "x", storage_options=in_chain)
    for fault in 403, 400:
        server.fail(fault)
        fail(hs.open_array, url, "x")
        fail(lambda **_: array.compute())
    if not options["storage_options"]:
        assert main(["info", url]) == 1
    server.fail(503)
    fail(hs.open_array, url, "x", hints={"retries": 1})
    assert "trying again" in caplog.text
    assert SECRET not in repr(shown) + str(capsys.readouterr()) + caplog.text


@pytest.mark.parametrize("client", ["http", "s3"])
def test_requests_bytes_and_retries_are_counted_and_retries_logged(server, url, client, caplog):
    caplog.set_level(logging.INFO, "dask_hslab")
    before = hs.counters()
    slab = as_s3(server) if client == "s3" else hs.open_array(url, "x")
    slab.read()
    assert not caplog.records
    server.fail("shifted" if client == "s3" else 503, 2)
    slab[-1, -1].read()
    done = hs.counters() - before
    refused_bytes = 2 * 2048 if client == "s3" else 0
    assert (done.requests, done.retries, done.files_opened) == (len(server.requests), 2, 0)
    assert done.bytes_read == sum(server.sent) - refused_bytes > DATA.nbytes
    assert len(caplog.messages) == 2
    for message in caplog.messages:
        assert "/bucket/data.h5" in message and "trying again in" in message


def test_globs_and_open_files_keep_their_secrets_in_use(server, url, only_direct):
    server.secret = SECRET
    headers = {"headers": {"Authorization": SECRET}}
    with fsspec.filesystem("http").open(url, **headers) as file:
        assert_same(hs.open_array(file, "x").read(), DATA)
    assert_same(hs.open_array(f"{server.url}/bucket/*.h5", "x", storage_options=headers).read(), DATA)
    assert_same(hs.open_array(f"{server.url}/bucket/*.h5?token={SECRET}", "x").read(), DATA)


def test_an_etag_that_is_weak_on_some_replies_is_no_change(server, url):
    server.headers = lambda request, headers: (
        beyond_the_start(request) and headers.update(ETag="W/" + headers["ETag"])
    )
    assert_same(hs.open_array(url, "x").read(), DATA)


@pytest.mark.parametrize("check", [True, False])
def test_mirrors_with_their_own_etags_are_no_change(server, url, check):
    tags = itertools.cycle(['"a"', '"b"'])
    server.headers = lambda request, headers: headers.update(ETag=next(tags))
    assert_same(hs.open_array(url, "x", hints={"check_unchanged": check}).read(), DATA)


def test_the_pause_that_a_server_asks_for_is_kept(server, url, monkeypatch):
    pauses = []
    monkeypatch.setattr(transport, "_pause", lambda seconds, _: pauses.append(seconds))
    server.headers = lambda request, headers: headers.update({"Retry-After": 3})
    server.fail(503, times=1)
    assert_same(hs.open_array(url, "x").read(), DATA)
    assert [int(pause) for pause in pauses] == [3]


def test_a_server_that_sends_half_of_every_range_serves(server, url):
    server.fail("half")
    assert_same(hs.open_array(url, "x", hints={"retries": 0}).read(), DATA)


def test_a_size_in_content_range_alone_is_enough(server, url):
    server.headers = lambda request, headers: headers.pop("Content-Length")
    assert_same(hs.open_array(url, "x").read(), DATA)


def test_the_escapes_of_a_signed_url_are_kept(server, url):
    server.secret = "key=a%2Fb%3D"
    assert_same(hs.open_array(f"{url}?{server.secret}", "x").read(), DATA)


def test_a_misplaced_range_from_s3_is_noticed(server):
    slab = as_s3(server, retries=0)
    server.fail("shifted", when=beyond_the_start)
    with pytest.raises(hs.HslabError, match="another range"):
        slab.read()


@pytest.mark.parametrize("reader", ["direct", "h5py"])
def test_hdf5s_lock_is_free_during_every_request(server, url, reader):
    """The collector may need it on fsspec's thread at any moment."""
    free = []

    def try_the_lock(request):
        free.append(HDF5_LOCK.acquire(False))
        if free[-1]:
            HDF5_LOCK.release()

    server.fault, hints = try_the_lock, {"reader": reader, "concurrency": 1}
    with pytest.raises(KeyError):
        hs.open_array(url, "missing", hints=hints)
    assert_same(hs.open_array(url, "x", hints=hints)[5:9].read(), DATA[5:9])
    assert_same(xr.open_dataset(url, engine="hslab", hints=hints)["x"][-1].values, DATA[-1])
    assert len(free) > 4
    assert all(free)
    assert gc.isenabled()
