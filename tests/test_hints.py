import copy
import pickle

import dask
import h5py
import pytest

import dask_hslab as hs


def test_hints_are_a_full_mapping():
    hints = hs.Hints({"block_size": "16MiB"}, swmr="false")
    assert hints == {"block_size": 2**24, "swmr": False} == pickle.loads(pickle.dumps(hints))
    for duplicate in hints.copy(), copy.copy(hints), hs.Hints(hints):
        duplicate["concurrency"] = "8"
        duplicate.update(reader="h5py")
        del duplicate["swmr"]
        assert list(duplicate.items()) == [("block_size", 2**24), ("concurrency", 8), ("reader", "h5py")]
        assert duplicate != hints and len(hints) == 2
    assert hints.get("reader") is None and "reader" not in hints


@pytest.mark.parametrize(
    ("key", "value"),
    [("reader", "fast"), ("block_size", "big"), ("block_size", 0), ("swmr", "maybe"), ("concurrency", 1.5)],
)
def test_a_bad_value_changes_nothing(key, value):
    hints = hs.Hints()
    with pytest.raises(ValueError, match=f"{key}.*{value}"):
        hints.update({"locking": False, key: value})
    assert hints == {}


def test_an_unknown_key_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'blocksize'.*block_size.*max_gap"):
        hs.Hints()["blocksize"] = 1


def test_the_values_in_force_when_an_array_is_made_stay_with_it(write):
    path = write([1, 2, 3])
    with dask.config.set({"hslab.reader": "h5py"}):
        configured = hs.open_array(path, "x")
        overridden = hs.open_array(path, "x", hints=(hints := hs.Hints(reader="direct")))
    hints["reader"] = "h5py"
    assert not pickle.loads(pickle.dumps(configured)).plan().direct
    assert overridden.plan().direct


def test_the_direct_reader_can_be_demanded(write):
    with pytest.raises(ValueError, match=r"data\.h5.*variable length"):
        hs.open_array(write(None, shape=(1,), dtype=h5py.vlen_dtype("i4")), "x", hints={"reader": "direct"})
