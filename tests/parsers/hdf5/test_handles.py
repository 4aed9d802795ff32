"""Files that change, move, or are open elsewhere."""

import gc
import io
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import h5py
import numpy as np
import psutil
import pytest
import xarray as xr
from h5py import h5f

import dask_hslab as hs
from dask_hslab.storage.cache import CACHE

from ...conftest import in_new_process

readers = pytest.mark.parametrize("hints", [{"reader": "direct"}, {"reader": "h5py"}], ids=str)


def objects_open_in(path):
    kinds = h5f.OBJ_FILE | h5f.OBJ_GROUP | h5f.OBJ_DATASET | h5f.OBJ_ATTR
    return [opened for opened in h5f.get_obj_ids(types=kinds) if h5f.get_name(opened) == bytes(path)]


def replace(path, write):
    write([7, 8, 9], "new.h5", chunks=(2,)).replace(path)


def rewrite(path, write):
    write([7, 8, 9], chunks=(2,))


def edit_and_restore_the_time(path, write):
    before = path.stat()
    with h5py.File(path, "r+") as file:
        file["x"][:] = [7, 8, 9]
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@readers
@pytest.mark.parametrize("where", ["here", "cluster"])
@pytest.mark.parametrize("change", [replace, rewrite, edit_and_restore_the_time])
def test_a_changed_file_gives_new_values_or_an_error(write, request, change, where, hints):
    if where == "cluster":
        request.getfixturevalue("client")
    path = write([1, 2, 3], chunks=(2,))
    kept = hs.from_hdf(path, "x", hints=hints).persist()
    old = hs.from_hdf(path, "x", hints=hints, chunks=1)
    assert kept.compute().tolist() == [1, 2, 3]
    change(path, write)
    assert hs.from_hdf(path, "x", hints=hints).compute().tolist() == [7, 8, 9]
    with pytest.raises(hs.FileChangedError, match=r"'/x' in '.*data\.h5'"):
        old.compute()


@readers
@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("chunks", [None, (1000,)])
def test_a_file_truncated_after_opening_is_an_error(write, hints, chunks, check):
    path = write(np.ones(10_000), chunks=chunks)
    slab = hs.open_array(path, "x", hints=hints | {"check_unchanged": check})
    slab.read()
    os.truncate(path, 20_000)
    with pytest.raises(hs.HslabError, match=r"data\.h5"):
        slab.read()


def test_check_unchanged_false_reads_a_workers_own_copy(write):
    path = write(np.arange(9), chunks=(2,))
    slab = hs.open_array(path, "x", hints={"check_unchanged": False})
    slab.read()
    write(np.arange(9), "copy.h5", chunks=(4,), compression="gzip").replace(path)
    assert slab.read().tolist() == list(range(9))
    write(np.arange(5))
    with pytest.raises(hs.FileChangedError):
        slab.read()


@readers
def test_nothing_stays_open_here_or_on_a_worker(write, client, hints):
    path = write([1, 2, 3], chunks=(2,))
    array = hs.from_hdf(path, "x", hints=hints, chunks=1)
    assert array.sum().compute() == array.sum().compute(scheduler="threads") == 6
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    subprocess.run([sys.executable, "-c", "import h5py, sys; h5py.File(sys.argv[1], 'r+')", path], check=True)


@readers
@pytest.mark.parametrize("flags", [{}, {"locking": False}, {"swmr": True}], ids=str)
def test_beside_and_after_the_users_own_handle(write, hints, flags):
    path = write([1, 2, 3], chunks=(2,))
    with h5py.File(path, "r", **flags) as file:
        held = file["x"]
        arrays = [hs.from_hdf(source, "x", hints=hints) for source in (path, file, held)]
        arrays.append(hs.from_hdf(held, hints=hints))
        assert [array.compute().tolist() for array in arrays] == [[1, 2, 3]] * 4
        assert held[0] == 1
    assert [pickle.loads(pickle.dumps(array)).compute().tolist() for array in arrays] == [[1, 2, 3]] * 4


@pytest.mark.parametrize("locking", [None, False])
def test_the_users_stale_reader_does_not_hide_a_change(write, locking):
    path = write([1, 2, 3], maxshape=(None,))
    held = h5py.File(path, "r", locking=locking)["x"]
    assert held[0] == 1
    code = """
        import h5py
        with h5py.File("data.h5", "r+", locking=False) as file:
            file["x"].resize((4,))
            file["x"][:] = 7
    """
    in_new_process(code, path.parent)
    assert held.shape == (3,)
    # The first opening finds out in another way than later ones that the user holds the file.
    assert [hs.open_array(path, "x").read().tolist() for _ in range(2)] == [[7] * 4] * 2


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def test_no_front_end_leaves_an_object_open_even_for_the_collector(tmp_path, without_collector):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["type"] = np.dtype("i4")
        file["t"], file["text"], file["link"] = [1, 2], ["a", "b"], h5py.SoftLink("/g/x")
        file["t"].make_scale()
        file.create_dataset("g/x", data=[3, 4], dtype=file["type"], chunks=(1,)).dims[0].attach_scale(
            file["t"]
        )
        file["g/x"].attrs.create("typed", 5, dtype=file["type"])
    descriptors = psutil.Process().num_fds()
    results = [hs.open_array(path, name).read().tolist() for name in ("link", "text")]
    results.append(hs.open_array(path, "g/x", hints={"reader": "h5py"}).read().tolist())
    results.append(xr.open_datatree(path, engine="hslab", phony_dims="sort")["g/x"].values.tolist())
    assert results == [[3, 4], ["a", "b"], [3, 4], [3, 4]]
    with pytest.raises(KeyError) as kept:
        hs.open_array(path, "g/y")
    assert kept.traceback and not objects_open_in(path)
    assert psutil.Process().num_fds() <= descriptors


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_many_open_datasets_need_no_search_through_all_open_objects(tmp_path, monkeypatch, mode):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number in range(50):
            file.create_dataset(f"reads/{number}", data=[number], compression="gzip")
    searches = []
    for name in "get_obj_count", "get_obj_ids":
        search = getattr(h5f, name)
        monkeypatch.setattr(h5f, name, lambda *given, search=search: searches.append(1) or search(*given))
    with h5py.File(tmp_path / "a.h5", mode) as file:
        datasets = [file[f"reads/{number}"] for number in range(50)]
        assert hs.open_array(datasets).read().tolist() == list(range(50))
        assert len(searches) <= 5


def test_names_are_relative_to_a_group(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/x"], file["x"] = [1], [2]
    with h5py.File(tmp_path / "a.h5") as file:
        assert [hs.open_array(file["g"], name).read().item() for name in ("x", "/x")] == [1, 2]


@pytest.mark.parametrize("by_path", [True, False])
def test_unflushed_data_is_read_and_a_result_stored_beside_it(tmp_path, by_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", data=np.arange(100), chunks=(10,), compression="gzip")
        array = hs.from_hdf(tmp_path / "a.h5" if by_path else x, "x", chunks=10)
        x[0] = 50
        da.store(array * 2, file.create_dataset("y", (100,), "i8", chunks=(7,)))
        assert file["y"][:3].tolist() == [100, 2, 4]
    assert array[:2].compute().tolist() == [50, 1]


def test_to_hdf5_stores_into_the_file_that_is_read(write):
    path = write(np.arange(100), chunks=(10,))
    (hs.from_hdf(path, "x", chunks=10) + 1).to_hdf5(path, "y")
    assert hs.open_array(path, "y").read().tolist() == list(range(1, 101))


@pytest.mark.parametrize("chunks", [None, (10,)])
@pytest.mark.parametrize("padding", [0, 100_000])
def test_storing_over_the_file_that_is_read_is_an_error(write, chunks, padding):
    path = write(np.arange(100), chunks=chunks)
    array = hs.from_hdf(path, "x")
    with h5py.File(path, "w") as file:
        target = file.create_dataset("x", (100,), "i8", chunks=chunks)
        file["other"] = np.ones(padding)
        with pytest.raises(hs.FileChangedError):
            da.store(array * 2, target)


def test_files_in_memory():
    with h5py.File("never-written.h5", "w", driver="core", backing_store=False) as file:
        array = hs.from_hdf(file.create_dataset("x", data=[1, 2, 3]))
        assert array.compute().tolist() == [1, 2, 3]
        with pytest.raises(TypeError, match="only in this process"):
            pickle.dumps(array)
    with pytest.raises(hs.HslabError, match="closed"):
        array.compute()
    with h5py.File(stream := io.BytesIO(), "w") as file:
        file["x"] = [4, 5]
    assert hs.from_hdf(stream, "x").compute().tolist() == [4, 5]


def test_open_files_that_cannot_be_read(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["x"] = [4, 5]
    with open(path) as text, pytest.raises(TypeError, match=r"'x' in .*a\.h5.*'rb'"):
        hs.from_hdf(text, "x")
    with open(path, "rb") as stream:
        assert hs.from_hdf(stream, "x").compute().tolist() == [4, 5]
    with pytest.raises(hs.HslabError, match=r"'x' in .*a\.h5.*closed"):
        hs.from_hdf(stream, "x")
    with pytest.raises(hs.HslabError, match=r"'x' in .*BytesIO.*not an HDF5"):
        hs.from_hdf(io.BytesIO(b"junk" * 999), "x")


def test_a_stream_named_by_a_signed_url_is_shown_without_it():
    stream = io.BytesIO(b"junk" * 999)
    stream.name = "http://user:secret@127.0.0.1/a.h5?signature=secret"
    with pytest.raises(hs.HslabError, match=r"'x' in 'http://127\.0\.0\.1/a\.h5': ") as caught:
        hs.from_hdf(stream, "x")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a%d.h5", "family", {"memb_size": 4096}),
        ("a", "split", {}),
        ("a.h5", "core", {}),
        ("a.h5", "stdio", {}),
    ],
)
def test_other_drivers_go_through_h5py(tmp_path, name, driver, options):
    with h5py.File(tmp_path / name, "w", driver=driver, **options) as file:
        file["x"] = np.arange(2000)
    slab = hs.open_array(tmp_path / name, "x", hints={"driver": driver})
    assert not slab.plan().direct
    assert slab.read().tolist() == list(range(2000))


def test_a_file_under_a_swmr_writer_is_a_snapshot_of_its_shape(tmp_path):
    writer = """if True:
        import h5py, sys
        with h5py.File(sys.argv[1], "w", libver="latest") as file:
            x = file.create_dataset("x", (0,), "i8", maxshape=(None,), chunks=(4,), compression="gzip")
            file.swmr_mode = True
            for line in sys.stdin:
                x.resize((len(x) + 3,))
                x[-3:] = int(line)
                x.flush()
                print(flush=True)
    """
    path, pipe = tmp_path / "live.h5", subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", writer, path], stdin=pipe, stdout=pipe, text=True
    ) as process:

        def append(value):
            print(value, file=process.stdin, flush=True)
            process.stdout.readline()

        append(1)
        with pytest.raises(hs.HslabError, match="swmr=True"):
            hs.from_hdf(path, "x")
        early = hs.from_hdf(path, "x", hints={"swmr": True})
        append(2)
        assert early.compute().tolist() == [1, 1, 1]
        assert hs.from_hdf(path, "x", hints={"swmr": True}).compute().tolist() == [1, 1, 1, 2, 2, 2]
    assert early.compute().tolist() == [1, 1, 1]


def test_a_relative_path_survives_chdir(write, tmp_path, monkeypatch):
    write([1], "a/data.h5"), write([2], "b/data.h5")
    monkeypatch.chdir(tmp_path / "a")
    array = hs.from_hdf("data.h5", "x")
    monkeypatch.chdir(tmp_path / "b")
    assert array.compute().tolist() == [1]


def test_a_fork_during_other_threads_reads(write):
    path = write(np.arange(5000), chunks=(50,), compression="gzip")
    code = """
        import os, signal, threading
        slabs = [hs.open_array("data.h5", "x", hints={"reader": reader}) for reader in ("direct", "h5py")]
        def read_forever(slab):
            while True:
                slab.read()
        for slab in slabs:
            threading.Thread(target=read_forever, args=[slab], daemon=True).start()
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                os._exit(any(slab.read().sum() != 12_497_500 for slab in slabs))
            print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
    """
    assert in_new_process(code, path.parent).split() == ["0"] * 20


def test_reading_inside_a_loop_in_which_h5py_holds_its_lock(write):
    path = write(np.ones((64, 2**15)), chunks=(1, 2**15))
    code = """
        import h5py
        for name, dataset in h5py.File("data.h5").items():
            print(hs.open_array(dataset).read().mean())
    """
    assert in_new_process(code, path.parent) == "1.0\n"


def test_many_threads_open_and_read_at_once(write):
    paths = [write(np.full(500, number), f"{number}.h5", chunks=(9,)) for number in range(4)]
    barrier = threading.Barrier(8)

    def total(number):
        barrier.wait()
        hints = {"reader": "h5py" if number % 3 == 0 else "direct"}
        return hs.open_array(paths[number % 4], "x", hints=hints).read().sum()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, range(160))) == [0, 500, 1000, 1500] * 40
    assert not any(map(objects_open_in, paths))


@pytest.fixture
def empty_cache():
    CACHE.clear()


def read_with_listing(slab, total):
    """Read a dataset of chunks of 8 bytes, and tell whether more than those were read."""
    before = hs.counters()
    assert slab.read().sum() == total
    return (hs.counters() - before).bytes_read > slab.nbytes


def test_the_most_recent_indexes_are_reused_within_the_limit(write, only_direct, empty_cache):
    paths = [write(np.arange(1000), f"{number}.h5", chunks=(1,)) for number in range(4)]
    slabs = [hs.open_array(path, "x", hints={"index_cache_size": 100_000}) for path in paths]

    # An index takes 40 kB, so two are kept.
    listings = [read_with_listing(slabs[number], 499_500) for number in (0, 0, 1, 0, 2, 0, 1, 3, 0)]
    assert listings == [1, 0, 1, 0, 1, 0, 1, 1, 1]
    assert 80_000 <= CACHE.accounts[100_000].currsize <= 100_000


@pytest.mark.parametrize("limit", [0, 100_000])
def test_a_low_limit_drops_no_other_arrays_index(write, only_direct, empty_cache, limit):
    kept = hs.open_array(write(np.arange(5000), chunks=(1,)), "x")
    assert read_with_listing(kept, 12_497_500)
    for number in range(4):
        path = write(np.arange(1000), f"{number}.h5", chunks=(1,))
        assert hs.open_array(path, "x", hints={"index_cache_size": limit}).read().sum() == 499_500
    assert not read_with_listing(kept, 12_497_500)
