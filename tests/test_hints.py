import copy
import pickle
from datetime import timedelta

import dask
import numpy as np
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


@pytest.mark.parametrize(
    ("key", "given", "meant"),
    [
        ("swmr", " Enable ", True),
        ("swmr", "0", False),
        ("swmr", 1, True),
        ("locking", "None", None),
        ("locking", np.False_, False),
        ("driver", "CORE", "core"),
        ("block_size", "1 kB", 1000),
        ("block_size", 1e6, 10**6),
        ("block_size", str(2**53 + 1), 2**53 + 1),
        ("retries", np.int64(0), 0),
        ("timeout", "2 minutes", 120.0),
        ("timeout", timedelta(seconds=3), 3.0),
    ],
)
def test_values_may_be_text_or_carry_units(key, given, meant):
    parsed = hs.Hints({key: given})[key]
    assert parsed == meant
    assert type(parsed) is type(meant)


@pytest.mark.parametrize("value", [True, "yes", "", " ", -1, 2**60, None])
def test_a_size_must_be_a_number(value):
    with pytest.raises(ValueError, match="hint 'block_size' cannot be"):
        hs.Hints(block_size=value)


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
    with pytest.raises(ValueError, match=r"data\.h5.*scale"):
        hs.open_array(write([1, 2], scaleoffset=0), "x", hints={"reader": "direct"})
