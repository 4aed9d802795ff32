import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from dask_hslab.codecs import Shuffle

from .awkward.tools import plist, write_with
from .strategies import random_values


@given(st.integers(1, 17), st.integers(0, 300))
def test_bytes_equal_those_of_numcodecs(size, count):
    data = random_values((size * count,), "u1").tobytes()
    encoded = Shuffle(size).encode(data)
    assert bytes(encoded) == bytes(numcodecs.Shuffle(size).encode(data))
    assert bytes(Shuffle(size).decode(encoded)) == data


def test_trailing_bytes_stay_as_in_hdf5(tmp_path):
    """A checksum before the shuffle leaves half an element over."""
    values = random_values((5,), "f8")
    chunks = []
    for filters in ["fletcher32"], ["fletcher32", "shuffle"]:
        write_with(tmp_path / "a.h5", values, plist(*filters, chunks=(5,)))
        with h5py.File(tmp_path / "a.h5") as file:
            chunks.append(file["x"].id.read_direct_chunk((0,))[1])
    assert bytes(Shuffle(8).encode(chunks[0])) == chunks[1]
    assert bytes(Shuffle(8).decode(chunks[1])) == chunks[0]


def test_decoding_into_out():
    values = random_values((20, 30), "i4")
    encoded, out = Shuffle(4).encode(values), np.empty_like(values)
    Shuffle(4).decode(encoded, out=out)
    np.testing.assert_array_equal(out, values)
    assert bytes(Shuffle(4).decode(encoded, out=encoded)) == values.tobytes()
    with pytest.raises(ValueError, match="2400"):
        Shuffle(4).decode(encoded, out=out[1:])


def test_as_the_filter_of_a_zarr_array(tmp_path):
    assert numcodecs.get_codec({"id": "hslab.shuffle", "elementsize": 2}) == Shuffle(2)
    values = random_values((20, 30), "f8")
    options = {"chunks": (20, 15), "filters": [Shuffle(8)], "compressors": None, "zarr_format": 2}
    zarr.create_array(tmp_path / "z", data=values, **options)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "z")[...], values)
    assert (tmp_path / "z" / "0.0").read_bytes() == bytes(numcodecs.Shuffle(8).encode(values[:, :15].copy()))
