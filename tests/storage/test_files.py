"""What every kind of `File` promises."""

import gzip
import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.hints import Settings
from dask_hslab.storage.expanding import expand
from dask_hslab.storage.file import ADDRESS, SIZE
from dask_hslab.storage.journal import PAGE, InterruptedFile, Journal
from dask_hslab.storage.streams import file_behind

from ..oracle import assert_same

SETTINGS = Settings()
DATA = np.arange(25_000.0)  # more than a remote file's first blocks
KINDS = ["local", "web", "bucket", "cached", "in memory", "temporary", "interrupted"]
COPIES = ["in memory", "temporary"]


def only(*kinds):
    return pytest.mark.parametrize("place", kinds, indirect=True)


def all_but(*kinds):
    return only(*[kind for kind in KINDS if kind not in kinds])


def hdf5_bytes(data):
    with h5py.File(stream := io.BytesIO(), "w") as file:
        file["x"] = data
    return stream.getvalue()


CONTENT = hdf5_bytes(DATA)


def interrupt(path):
    """Leave a file as a write does that is killed after it has spoilt a page."""
    size, mark, page = path.stat().st_size, 8, 1
    with path.open("r+b", buffering=0) as file:
        Journal(size, mark, size, np.array([0, page], "<i8")).save(file.fileno())
        os.pwrite(file.fileno(), b"\xff", mark)
        os.pwrite(file.fileno(), b"?" * PAGE, page * PAGE)


class Place(NamedTuple):
    """Where one kind of file lies."""

    kind: str
    folder: object
    store: object
    closing: ExitStack

    def put(self, content, name="data.h5"):
        new = self.folder / "next"
        new.write_bytes(gzip.compress(content, 1) if self.kind == "temporary" else content)
        if self.kind == "interrupted" and name == "data.h5":
            interrupt(new)
        os.replace(new, self.folder / name)
        if self.store:
            self.store.publish()

    @property
    def options(self):
        return self.store.options if self.store else {}

    def source(self):
        """Return what a user would give."""
        path = self.folder / "data.h5"
        if self.kind == "in memory":
            return io.BytesIO(path.read_bytes())
        if self.kind == "temporary":
            return self.closing.enter_context(gzip.GzipFile(path))
        if self.kind == "cached":
            return f"simplecache::{self.store.url}/data.h5"
        return f"{self.store.url}/data.h5" if self.store else path

    def open(self):
        if self.kind in COPIES:
            return file_behind(self.source(), "data.h5", "x", SETTINGS)
        (file,) = expand([self.source()], "x", SETTINGS, self.options)
        return InterruptedFile.of(file, "x", SETTINGS) if self.kind == "interrupted" else file


@pytest.fixture(params=KINDS)
def place(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where a copy looks for the files that it refers to
    fixture = {"web": "web", "cached": "web", "bucket": "bucket"}.get(request.param)
    with ExitStack() as closing:
        place = Place(request.param, tmp_path, fixture and request.getfixturevalue(fixture), closing)
        place.put(CONTENT)
        yield place


def read(file, start, stop):
    if isinstance(file, InterruptedFile):
        stream = file.stream("x", SETTINGS)
        stream.seek(start)
        return stream.read(max(min(stop, file.size) - start, 0))
    return file.read_range(start, stop, "x", SETTINGS)


def fetched(file, extents):
    """Return the bytes that a consumer finds for each pair of address and size, by its number."""
    rows = np.array([[number, *extent, -number] for number, extent in enumerate(extents)], np.int64)
    found = []

    def consume(rows, origin):
        for row in rows.tolist():
            address, size = row[ADDRESS], row[SIZE]
            assert row[3] == -row[0]
            if address < 0:
                found.append((row[0], None))
            elif isinstance(origin, int):
                found.append((row[0], os.pread(origin, size, address)))
            else:
                found.append((row[0], bytes(origin[address : address + size])))

    file.fetch(rows.reshape(-1, 4), consume, "x", SETTINGS)
    return [data for _, data in sorted(found)]


def test_it_describes_itself(place):
    file = place.open()
    assert file.size == len(CONTENT) and file.path.endswith("data.h5") and not file.may_change
    assert file.remote == bool(place.store)
    assert (file.fallback_reason is not None) == (place.kind == "interrupted")
    assert file.current("x", SETTINGS) is file
    file.confirm("x", SETTINGS)


def test_a_range_is_cut_to_the_file(place):
    file, size = place.open(), len(CONTENT)
    edges = [0, 1, 9, PAGE + 1, 2**16 - 1, 2**16, 2**17 + 1, size - 1, size, size + 1, 2**40]
    for start in edges:
        for stop in edges:
            assert read(file, start, stop) == CONTENT[start:stop], (start, stop)
    with file.opening():
        assert read(file, 5, size) == CONTENT[5:]


EXTENTS = st.tuples(st.integers(-1, len(CONTENT) - 70_000), st.integers(1, 70_000))


@all_but("interrupted")
@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(extents=st.lists(EXTENTS, max_size=6), is_opening=st.booleans())
def test_every_row_is_fetched_once(place, extents, is_opening):
    """Rows come in any order and may overlap. An absent chunk has the address -1."""
    file = place.open()
    with file.opening() if is_opening else ExitStack():
        found = fetched(file, extents)
    assert found == [CONTENT[at : at + size] if at >= 0 else None for at, size in extents]


@all_but("interrupted")
def test_a_row_beyond_the_end_comes_short(place):
    inside, beyond = fetched(place.open(), [(0, 8), (len(CONTENT) - 4, 8)])
    assert inside == CONTENT[:8] and len(beyond) < 8


@all_but("interrupted")
def test_a_consumers_error_is_passed_on(place):
    with pytest.raises(ZeroDivisionError):
        place.open().fetch(np.array([[0, 0, 8, 0]]), lambda rows, origin: 1 / 0, "x", SETTINGS)


def test_threads_share_it(place):
    file, starts = place.open(), range(0, len(CONTENT), 30_000)
    with ThreadPoolExecutor(4) as pool:
        assert b"".join(pool.map(lambda start: read(file, start, start + 30_000), starts)) == CONTENT


@all_but("temporary")
def test_it_pickles_as_the_same_version(place):
    file = place.open()
    twin = pickle.loads(pickle.dumps(file))
    assert (twin.path, twin.token, twin.size) == (file.path, file.token, file.size)
    assert read(twin, 0, twin.size) == CONTENT


@only("temporary")
def test_what_cannot_be_pickled_says_so(place):
    with pytest.raises(TypeError, match=r"data\.h5 exists only in this process"):
        pickle.dumps(place.open())


def test_the_token_names_a_version(place):
    old = place.open()
    assert (place.open().token == old.token) == (place.kind not in COPIES)
    place.put(successor := hdf5_bytes(-DATA))
    new = place.open()
    assert new.size == old.size and new.token != old.token
    assert read(new, 0, new.size) == successor


@all_but(*COPIES)
@pytest.mark.parametrize("length", [len(DATA), 20_000], ids=["same size", "shorter"])
def test_a_change_is_an_error(place, length):
    file = place.open()
    place.put(hdf5_bytes(-DATA[:length]))
    with pytest.raises(hs.FileChangedError, match=r"'x' in '.*data\.h5'"):
        read(file, 2**17, 2**17 + 8)
    with pytest.raises(hs.FileChangedError):
        file.confirm("x", SETTINGS)


@all_but(*COPIES)
def test_without_the_check_the_successor_is_current(place):
    file = place.open()
    place.put(hdf5_bytes(DATA[:20_000]))
    successor = file.current("x", Settings(check_unchanged=False))
    assert successor.size == (place.folder / "data.h5").stat().st_size != file.size


@only(*COPIES)
def test_a_copy_outlives_its_original(place):
    file = place.open()
    place.closing.close()
    (place.folder / "data.h5").unlink()
    file.confirm("x", SETTINGS)
    assert read(file, 0, file.size) == CONTENT


def test_it_finds_the_files_that_it_refers_to(place):
    file = place.open()
    place.put(b"beside", "other.h5")
    for reference in "other.h5", "/on/the/writers/machine/other.h5":
        found = file.find(reference, (), "x", SETTINGS)
        assert found.read_range(0, 100, "x", SETTINGS) == (place.folder / "other.h5").read_bytes()
    assert file.find("gone.h5", (), "x", SETTINGS) is None


@all_but("interrupted")
def test_an_empty_file(place):
    place.put(b"")
    file = place.open()
    assert (file.size, file.head(8, "x", SETTINGS)) == (0, b"")
    assert "an empty file" in str(file.not_hdf5("x", SETTINGS))


def test_its_arrays_read_and_nothing_is_written(place):
    before = (place.folder / "data.h5").read_bytes()
    slab = hs.open_array(place.source(), "x", storage_options=place.options)
    assert_same(slab.to_dask(10_000).compute(), DATA)
    assert_same(hs.open_group(place.source(), storage_options=place.options)["x"][::7].read(), DATA[::7])
    assert (place.folder / "data.h5").read_bytes() == before
