"""Open files that are no path: bytes in memory, and members of archives."""

import gzip
import io
import pickle
import tarfile
import zipfile
from functools import partial

import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

from ..oracle import assert_same

VALUES = np.random.default_rng(0).integers(9, size=(128, 500))


class Counting(io.BytesIO):
    taken = 0

    def read(self, size=-1):
        self.taken += len(data := super().read(size))
        return data


@pytest.mark.parametrize("kind", ["tar", "zip", "gzip"])
def test_a_compressed_member_is_inflated_once(write, only_direct, kind):
    path, packed = write(VALUES, chunks=(1, 500)), Counting()
    if kind == "gzip":
        packed.write(gzip.compress(path.read_bytes()))
    elif kind == "tar":
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            archive.add(path, "a.h5")
    else:
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, "a.h5")
    packed.seek(0)
    with {"gzip": gzip.open, "zip": zipfile.ZipFile, "tar": partial(tarfile.open, None, "r")}[kind](
        packed
    ) as opened:
        member = (
            opened if kind == "gzip" else opened.open("a.h5") if kind == "zip" else opened.extractfile("a.h5")
        )
        packed.taken = 0
        assert_same(hs.from_hdf(member, "x", chunks=(1, -1)).compute(), VALUES)
    assert 0 < packed.taken <= len(packed.getvalue())


@pytest.mark.parametrize("wrap", [bytes, memoryview, io.BytesIO])
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_bytes_in_memory_pickle(tmp_path, only_direct, wrap, kind):
    expected = xr.Dataset({"x": (("a", "b"), VALUES.astype("i4"))})
    expected.to_netcdf(path := tmp_path / "a.nc", format=kind, engine="netcdf4")
    dataset = xr.open_dataset(wrap(path.read_bytes()), engine="hslab").chunk(a=50)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(dataset)).compute(), expected)


def test_a_plain_open_file_is_read_by_its_path(write, only_direct):
    with write(VALUES).open("rb") as stream:
        slab = hs.open_array(stream, "x")
    assert_same(pickle.loads(pickle.dumps(slab)).read(), VALUES)
