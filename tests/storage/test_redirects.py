"""Redirects: what follows them, and what they may not hide."""

import hashlib
import itertools
import os
import pickle
import zipfile

import aiohttp
import fsspec
import numpy as np
import pytest

import dask_hslab as hs

from ..oracle import assert_same
from ..servers import WebServer

pytestmark = pytest.mark.filterwarnings("ignore:.*([aA]uth).*deprecated:DeprecationWarning")

DATA = np.arange(20_000.0)
SECRET = "hunter2"


@pytest.fixture
def other(server, write):
    """A second origin, to which `server` sends every request."""
    write(DATA)
    with zipfile.ZipFile(server.folder / "all.zip", "w") as archive:
        archive.write(server.folder / "data.h5", "data.h5")
    with WebServer(server.folder) as other:
        server.redirect = lambda request: other.url + request.path
        yield other


async def add_a_key(request, send):
    request.headers["Authorization"] = SECRET
    return await send(request)


async def session_with_a_key(**options):
    return aiohttp.ClientSession(headers={"X-Key": SECRET}, **options)


def ways_to_give_a_key():
    login = aiohttp.BasicAuth("me", SECRET)
    return {
        "header": {"headers": {"X-Api-Key": SECRET, "User-Agent": SECRET}},
        "bearer": {"headers": {"Authorization": f"Bearer {SECRET}", "Cookie": f"a={SECRET}"}},
        "cookies": {"cookies": {"a": SECRET}},
        "auth": {"auth": login},
        "session's header": {"client_kwargs": {"headers": {"X-Api-Key": SECRET}}},
        "session's cookies": {"client_kwargs": {"cookies": {"a": SECRET}}},
        "session's auth": {"client_kwargs": {"auth": login}},
        "middleware": {"client_kwargs": {"middlewares": (add_a_key,)}},
        "own session": {"get_client": session_with_a_key},
    }


def has_a_key(heard):
    _, headers = heard
    return SECRET in str(headers) or "Authorization" in headers


def test_no_key_follows_a_redirect_to_another_origin(server, other):
    for way, options in ways_to_give_a_key().items():
        server.forget()
        slab = hs.open_array(f"{server.url}/data.h5", "x", storage_options=options)
        assert_same(pickle.loads(pickle.dumps(slab)).read(), DATA)
        assert all(map(has_a_key, server.heard)), way
        assert not any(map(has_a_key, other.heard)), way


@pytest.mark.parametrize("form", ["{}/d*.h5", "simplecache::{}/data.h5", "zip://data.h5::{}/all.zip", "open"])
def test_nor_in_the_requests_that_fsspec_makes(server, other, form):
    options = {"headers": {"X-Api-Key": SECRET}}
    source = fsspec.open(f"{server.url}/data.h5", **options) if form == "open" else form.format(server.url)
    assert_same(hs.open_array(source, "x", storage_options={"http": options}).read(), DATA)
    assert all(map(has_a_key, server.heard))
    assert other.heard and not any(map(has_a_key, other.heard))


def test_a_key_follows_a_redirect_within_its_origin(server, write):
    write(DATA)
    server.secret, server.redirect = SECRET, lambda request: request.path == "/old.h5" and "/data.h5"
    options = {"headers": {"Authorization": SECRET}}
    assert_same(hs.open_array(f"{server.url}/old.h5", "x", storage_options=options).read(), DATA)


def test_a_refusal_after_a_redirect_says_so_and_netrc_is_the_way_out(server, other, monkeypatch, tmp_path):
    other.secret = aiohttp.BasicAuth("me", SECRET).encode()
    url, options = f"{server.url}/data.h5", {"headers": {"Authorization": other.secret}}
    with pytest.raises(PermissionError, match=f"after a redirect to {other.url}, .*netrc"):
        hs.open_array(url, "x", storage_options=options)
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert_same(hs.open_array(url, "x", storage_options={"client_kwargs": {"trust_env": True}}).read(), DATA)


def test_a_cookie_that_a_server_sets_returns_to_it(server, other):
    async def session_for_addresses(**options):
        return aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True), **options)

    other.headers = lambda request, headers: headers.update({"Set-Cookie": "login=done"})
    options = {"get_client": session_for_addresses, "client_kwargs": {"cookies": {"a": SECRET}}}
    hs.open_array(f"{server.url}/data.h5", "x", storage_options=options).read()
    assert other.heard[-1][1]["Cookie"] == "login=done"


@pytest.mark.parametrize("cache", ["", "simplecache::"])
@pytest.mark.parametrize(
    ("location", "requested"),
    [
        ("/d%61ta%7E 1.h5?type=a%2Fb%3d&c=%7e+", "/d%61ta%7E%201.h5?type=a%2Fb%3d&c=%7e+"),
        ("data~%201.h5?a=1%", "/data~%201.h5?a=1%25"),
    ],
)
def test_a_location_is_requested_as_it_was_sent(server, write, cache, location, requested):
    write(DATA, "data~ 1.h5")
    server.redirect = lambda request: request.path == "/a.h5" and location
    assert_same(hs.open_array(f"{cache}{server.url}/a.h5?key=a%2Fb", "x").read(), DATA)
    assert {target for target, _ in server.heard} == {"/a.h5?key=a%2Fb", requested}


def test_a_circle_of_redirects_is_not_retried(server):
    server.redirect = lambda request: f"/a.h5?token={SECRET}"
    with pytest.raises(hs.HslabError, match=r"redirects do not end$"):
        hs.open_array(f"{server.url}/a.h5", "x")


TAGS = {
    "none": lambda content: None,
    "time and size": lambda content: f'"0-{len(content):x}"',
    "digest": lambda content: f'"{hashlib.sha256(content).hexdigest()}"',
}


@pytest.mark.parametrize("tag", TAGS)
def test_a_redirect_to_another_file_of_the_same_size_and_time_is_a_change(server, other, write, tag):
    def mark(request, headers):
        if request.path != "/latest.h5":
            headers.pop("ETag")
            if etag := TAGS[tag]((server.folder / request.path[1:]).read_bytes()):
                headers["ETag"] = etag

    for path in write(DATA, "1/a.h5"), write(-DATA, "2/a.h5"):
        os.utime(path, (0, 0))
    server.headers = other.headers = mark
    server.redirect = lambda request: request.path == "/latest.h5" and "/1/a.h5"
    old = hs.open_array(f"{server.url}/latest.h5", "x")
    assert_same(old.read(), DATA)
    server.redirect = lambda request: f"{other.url}/2/a.h5"
    with pytest.raises(hs.FileChangedError):
        old.read()
    new = hs.open_array(f"{server.url}/latest.h5", "x")
    assert new.to_dask().name != old.to_dask().name
    assert_same(new.read(), -DATA)


def test_redirects_to_mirrors_or_with_new_tokens_are_no_change(server, other):
    tokens = itertools.count()
    with WebServer(server.folder) as mirror:
        mirror.headers = lambda request, headers: headers.update(ETag='"its own"')
        places = itertools.cycle([other.url, mirror.url, mirror.url])
        server.redirect = lambda request: f"{next(places)}/data.h5?token={next(tokens)}"
        slab = hs.open_array(f"{server.url}/data.h5", "x")
        for _ in range(3):
            assert_same(slab.read(), DATA)
