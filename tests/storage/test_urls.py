"""A URL is shown without its secrets, whatever has happened to it."""

import os
import traceback
from pathlib import Path
from urllib.parse import quote

import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.cli import main
from dask_hslab.storage.urls import without_secrets

SECRET = "hunter2"
MANGLINGS = {
    "pathlib": Path,
    "absolute": os.path.abspath,
    "bytes": lambda url: os.fsencode(Path(url)),
    "blank": lambda url: f" {url}",
    "quotes": lambda url: f'"{url}"',
    "capitals": lambda url: url.replace("http", "HTTP"),
    "misspelt": lambda url: url.replace("http", "htpp"),
    "no colon": lambda url: url.replace("://", "//"),
    "no slashes": lambda url: url.replace("://", ":"),
    "no scheme": lambda url: url.removeprefix("http://"),
    "backslashes": lambda url: url.replace("/", "\\"),
    "escaped": lambda url: quote(url, safe=""),
    "chain in pathlib": lambda url: Path(f"simplecache::{url}"),
}
URLS = [
    f"http://me:{SECRET}@127.0.0.1/a.nc",
    f"http://me:a/{SECRET}@127.0.0.1/a.nc",
    f"http://127.0.0.1/a.nc?token={SECRET}",
    f"http://127.0.0.1/a.nc?a=1&path=/{SECRET}/b",
    f"http://127.0.0.1/a.nc#access_token={SECRET}",
]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://user:p@ss@host/a@b.h5?sig=1", "https://host/a@b.h5"),
        ("https://host:8080/a@b.h5?token", "https://host:8080/a@b.h5"),
        ("https://host?mail=a@b", "https://host"),
        ("https://host/a%3Fb=1.h5", "https://host/a%3Fb=1.h5"),
        ("http://[::1]:80/a.h5?sig=a::b", "http://[::1]:80/a.h5"),
        ("ftp://user:a/b?c@host/a.h5", "ftp://host/a.h5"),
        ("s3://bucket/f?.h5", "s3://bucket/f?.h5"),
        ("az://box/a.h5?sv=1&sig=2", "az://box/a.h5"),
        ("zip://a.h5::simplecache::https://u:p@host/a.zip?t", "zip://a.h5::simplecache::https://host/a.zip"),
        ("/home/me/https:/token@host/a.h5?token", "/home/me/https:/host/a.h5"),
        ("/data/12:00/f?%20[1].h5", "/data/12:00/f?%20[1].h5"),
    ],
)
def test_urls_are_shown_without_secrets(url, shown):
    assert without_secrets(url) == shown


def all_that_is_said(error):
    said = []
    while error:
        said += [repr(error), *traceback.format_exception(error)]
        error = error.__cause__ or error.__context__
    return "".join(said)


@pytest.mark.parametrize("mangling", MANGLINGS)
def test_no_error_shows_the_secret_of_a_mangled_url(mangling, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    calls = [
        lambda source: hs.open_array(source, "x"),
        lambda source: hs.query(source, "x > 0"),
        lambda source: hs.open_mfdataset([source]),
        lambda source: hs.save_index([source], "all.hslab"),
        lambda source: hs.copy(source, "out.nc"),
        lambda source: xr.open_dataset(source, engine="hslab"),
        hs.from_dense_array,
        hs.open_group,
    ]
    if mangling not in ("escaped", "backslashes"):  # without a slash, it is a name that a new file can have
        calls.append(lambda target: hs.to_hdf(target, "x", [1]))
        calls.append(lambda target: hs.to_netcdf(xr.Dataset({"x": 1}), target))
    for source in map(MANGLINGS[mangling], URLS):
        for call in calls:
            with pytest.raises((OSError, ValueError)) as caught:
                call(source)
            assert SECRET not in all_that_is_said(caught.value)
        for command in "info", "check", "repair":
            assert main([command, os.fsdecode(source)]) == 1
            assert SECRET not in str(capsys.readouterr())


def test_a_url_that_went_through_pathlib_gets_advice():
    with pytest.raises(FileNotFoundError, match=r"'x' in 'https:/127.0.0.1/a.nc': .*give a URL as a str"):
        hs.open_array(Path("https://127.0.0.1/a.nc"), "x")


@pytest.mark.parametrize("file", ["http:/host/a.h5", "me:you@host.h5", "a.h5?b=1"])
def test_a_local_file_may_have_a_name_like_a_url(write, file):
    path = write([1, 2], file)
    assert hs.open_array(path, "x").read().tolist() == [1, 2]
    assert str(path) in repr(hs.open_array(path, "x"))
