import functools
import inspect
import re
import socket
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
# A URL in code. Comments and docstrings cite pages too, but not in quotes.
QUOTED_URL = re.compile(r"""["']\w+://""")
# What xarray's tests look for in an error, and what we say in its place.
OUR_WORDS = {
    "unexpected encoding": "the encoding '.*' is unexpected",
    "unexpected encoding group.*": "the tree has no group",
    "Unable to update size for existing dimension": "the sizes are .* in the file",
    "Forward slashes '/' are not allowed": "netCDF refuses the name .* has no /",
    "could not safely cast": "does not fit",
    "encoding dtype=str for vlen": "only the format NETCDF4 has strings of any length",
    "Invalid name for attr: 123": "123 is no name for an attribute",
    "Invalid name for attr: ": "is no name for an attribute",
    "Invalid name for attr '':": "netCDF refuses the name ''",
    "Invalid value for attr 'test'": "is neither text nor numbers",
    "If you are intending to concatenate": "cannot align objects with join='exact'",
}


@functools.cache
def inapplicable(mode):
    """Return the reason for each pattern of test names. A `#` line gives the reason for those below it."""
    reasons, reason = {}, None
    for line in filter(None, (FOLDER / f"{mode}.txt").read_text().splitlines()):
        if line.startswith("#"):
            reason = line.lstrip("# ")
        else:
            assert reason, f"{mode}.txt gives no reason for {line}"
            reasons[line.replace("[", "[[]")] = reason
    return reasons


def is_left_out(item):
    """Leave out tests that may use a network, and those of loading with asyncio, which netCDF4 lacks too."""
    marked = {marker.name for marker in item.iter_markers()} & {"network", "asyncio"}
    return marked or QUOTED_URL.search(inspect.getsource(item.function))


def pytest_configure(config):
    for marker in "asyncio", "flaky", "network", "skip_if_param", "skip_with_dask_array":
        config.addinivalue_line("markers", f"{marker}: xarray's own")


def pytest_collection_modifyitems(config, items):
    ours = [item for item in items if item.path.parent == FOLDER]
    dropped = {item for item in ours if is_left_out(item)}
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]
    for item in ours:
        name = item.nodeid.split("::", 1)[1]
        for pattern, reason in inapplicable(item.path.stem).items():
            if fnmatchcase(name, pattern):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True), append=False)


@pytest.fixture(autouse=True)
def no_connections(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("xarray's tests may not use a network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.fixture(autouse=True)
def our_wording(monkeypatch):
    """Where we word an error in our own way, take our words too. All other patterns stay as they are."""
    raises = pytest.raises

    def raises_in_our_words(*arguments, match=None):
        if match in OUR_WORDS:
            match = f"{match}|{OUR_WORDS[match]}"
        return raises(*arguments, match=match)

    monkeypatch.setattr(pytest, "raises", raises_in_our_words)


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path_factory):
    """Some write to the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
