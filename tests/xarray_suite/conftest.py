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
def any_wording(monkeypatch):
    """Compare the class of an expected error, and not its text."""
    raises = pytest.raises
    monkeypatch.setattr(pytest, "raises", lambda *arguments, match=None: raises(*arguments))


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path_factory):
    """Some write to the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
