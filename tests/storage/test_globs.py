"""Which files a pattern stands for."""

import errno
import os
import re

import pytest
import xarray as xr

import dask_hslab as hs


@pytest.fixture
def numbers(write, tmp_path):
    """Return a function that reads the files of a pattern, each of which holds its number."""
    for number, file in enumerate(["t/2019/a.h5", "t/2020/a.h5", "t/2020/q/b.h5", "elsewhere/c.h5"]):
        write([number], file)
    return lambda pattern: hs.open_array(f"{tmp_path}/{pattern}", "x").read().tolist()


@pytest.mark.parametrize("link", ["latest", "0first"])
@pytest.mark.parametrize("pattern", ["t/**/*.h5", "t/**/**/*.h5", "t/**", "t/**/*/**/*.h5"])
def test_no_file_is_joined_twice(numbers, tmp_path, link, pattern):
    (tmp_path / "t" / link).symlink_to("2020")
    (tmp_path / "t/2020/up").symlink_to("..")
    (tmp_path / "t/more").symlink_to("../elsewhere")
    assert numbers(pattern) == [0, 1, 2, 3]
    assert numbers("t/*/a.h5") == [0, 1]
    assert numbers(f"t/{link}/*.h5") == [1]


@pytest.mark.parametrize("link", ["0first.h5", "latest.h5"])
def test_a_file_counts_by_its_own_name_and_not_by_a_link(numbers, tmp_path, link):
    (tmp_path / "t/2019" / link).symlink_to("../2020/a.h5")
    assert numbers("t/*/*.h5") == [0, 1]
    assert sorted(numbers("t/2019/*.h5")) == [0, 1]


def test_a_hard_link_is_read_once_unless_it_is_listed(numbers, tmp_path):
    (tmp_path / "t/2019/again.h5").hardlink_to(tmp_path / "t/2019/a.h5")
    with pytest.warns(UserWarning, match=r"again\.h5' is the same file.*list"):
        assert numbers("t/2019/*.h5") == [0]
    assert hs.open_array(list(tmp_path.glob("t/2019/*.h5")), "x").read().tolist() == [0, 0]


def test_a_folder_that_cannot_be_listed_is_an_error(numbers, monkeypatch):
    def scandir(folder, original=os.scandir):
        if "2019" in folder:
            raise PermissionError(errno.EACCES, "denied")
        return original(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    for pattern in "t/**/*.h5", "t/*/a.h5":
        with pytest.raises(PermissionError, match="2019"):
            numbers(pattern)


def test_brackets_in_a_path_do_not_lead_to_a_namesake(write, tmp_path):
    for number in 1, 2:
        write([number], f"run{number}/a.h5")
    with pytest.raises(FileNotFoundError, match=r"run\[1\]"):
        hs.open_array(tmp_path / "run[1]/a.h5", "x")
    assert hs.open_array(tmp_path / "run[12]/a.h5", "x").read().tolist() == [1, 2]
    write([3], "run[1]/b.h5")
    with pytest.raises(FileNotFoundError, match=r"run\[1\]"):
        hs.open_array(f"{tmp_path}/run[1]/a.h5", "x")
    assert hs.open_array(tmp_path / "run[1]/*.h5", "x").read().tolist() == [3]


@pytest.mark.parametrize("status", [403, 404])
def test_links_on_the_web_may_start_with_a_dot(numbers, server, status):
    server.fail(status, when=lambda request: "*" in request.path)
    server.link = lambda name: f"./{name}"
    assert hs.open_array(f"{server.url}/t/**/*.h5", "x").read().tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["none-*.nc", "none.nc", "text.nc"])
def test_a_message_about_a_whole_file_names_no_group(name, tmp_path):
    (tmp_path / "text.nc").write_text("time,value\n")
    path = str(tmp_path / name)
    for opener in hs.open_mfdataset, hs.open_group, lambda path: xr.open_dataset(path, engine="hslab"):
        with pytest.raises(OSError, match=rf"^(\[Errno 2\] )?{re.escape(repr(path))}: "):
            opener(path)
