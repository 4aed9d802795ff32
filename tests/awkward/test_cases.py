"""The awkward files are as awkward as they say. One that HDF5 wrote in the plain way would test nothing."""

import ctypes

import h5py
import pytest
from h5py import h5d

from . import CASES
from .tools import LIB

# In the order of H5D_chunk_index_t.
INDEXES = ["btree1", "single", "implicit", "fixed_array", "extensible", "btree2"]


@pytest.fixture
def x(tmp_path, case):
    CASES[case](tmp_path / "case.h5")
    with h5py.File(tmp_path / "case.h5") as file:
        yield file["x"]


@pytest.mark.parametrize(
    ("case", "kind"),
    [(case, kind) for kind, name in enumerate(INDEXES) for case in CASES if case.startswith(f"index_{name}")],
)
def test_the_index_is_of_the_kind_named(x, kind):
    found = ctypes.c_int(-1)
    LIB.H5Dget_chunk_index_type(ctypes.c_int64(x.id.id), ctypes.byref(found))
    assert found.value == kind


@pytest.mark.parametrize(
    "case",
    ["mask_skips_deflate", "mask_skips_shuffle", "mask_all_bits", "unknown_optional_filter", "lzf", "blosc"],
)
def test_the_first_chunk_skips_a_filter(x):
    assert x.id.get_chunk_info(0).filter_mask != 0


@pytest.mark.parametrize(("case", "size"), [("raw_edges_deflate", 80), ("deflate_same_size", 64)])
def test_the_last_chunk_has_the_size_of_a_raw_one_and_no_mask(x, size):
    last = x.id.get_chunk_info(x.id.get_num_chunks() - 1)
    assert (last.size, last.filter_mask) == (size, 0)


@pytest.mark.parametrize(
    "case", ["sparse", "sparse_big_endian", "sparse_string", "fill_never", "fill_undefined"]
)
def test_all_chunks_but_one_are_unwritten(x):
    assert x.id.get_num_chunks() == 1


@pytest.mark.parametrize("case", ["fill_undefined"])
def test_there_is_no_fill_value(x):
    assert x.id.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_UNDEFINED


@pytest.mark.parametrize("case", ["unallocated_chunked", "unallocated_contiguous", "userblock_unallocated"])
def test_there_is_no_storage(x):
    assert x.id.get_storage_size() == 0
