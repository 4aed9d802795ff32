"""The whole model of an HDF5 file, compared with h5py's view of it.

`python -m tests.parsers.hdf5.comparing FOLDER...` does that for your own files.
"""

import contextlib
import itertools
import math
import sys
import warnings
from collections import Counter

import h5py
import numpy as np
from h5py import h5d

from dask_hslab.cli.check import hdf5_files
from dask_hslab.hints import resolve_hints
from dask_hslab.locating import locate_one
from dask_hslab.manifest.model import Group, Unreadable, Variable
from dask_hslab.manifest.types import decode, encode, is_null, is_text, text_of
from dask_hslab.parsers.libhdf5.attributes import holds_references
from dask_hslab.parsers.libhdf5.oracle import differing
from dask_hslab.parsers.libhdf5.types import swap_sequences

H5PY_FAILS = (KeyError, OSError, RuntimeError, TypeError, ValueError)
LAYOUTS = {
    h5d.COMPACT: "compact",
    h5d.CONTIGUOUS: "contiguous",
    h5d.CHUNKED: "chunked",
    h5d.VIRTUAL: "virtual",
}
MOST_PROBED = 3000  # places in a grid of chunks


def tree_of(path, **hints):
    return locate_one(path, "/", resolve_hints(hints), None, missing_sources="fill").tree


def assert_model_is_h5pys(path, **hints):
    """Return how many groups, datasets, attributes and chunks were compared."""
    tally = Counter()
    (root,) = tree_of(path, **hints).describe(["/"])
    with h5py.File(path) as file:
        _compare_group(root, file["/"], set(), tally)
    return tally


def described(dtype):
    """Return all that there is to a dtype. NumPy's `==` overlooks the metadata."""
    if dtype.names:
        fields = [(name, described(dtype[name]), dtype.fields[name][1]) for name in dtype.names]
        return fields, dtype.itemsize
    if dtype.subdtype:
        return described(dtype.subdtype[0]), dtype.subdtype[1]
    metadata = dict(dtype.metadata or {})
    if isinstance(metadata.get("vlen"), np.dtype):
        metadata["vlen"] = described(metadata["vlen"])
    if "enum" in metadata:
        metadata["enum"] = [(text_of(name), value) for name, value in metadata["enum"].items()]
    return dtype.str, metadata


def _compare_group(ours, theirs, seen, tally):
    tally["groups"] += 1
    _compare_attributes(ours, theirs, tally)
    members = dict(ours.members.items())
    assert list(members) == [text_of(name) for name in theirs], ours.subject
    for name, member in members.items():
        link = theirs.id.links.get_info(encode(name))
        if link.type != h5py.h5l.TYPE_HARD:
            target = theirs.id.links.get_val(encode(name))
            text = decode(b":".join(target) if isinstance(target, tuple) else target)
            assert getattr(member, "link", text) == text, ours.subject
        elif link.u not in seen:
            seen.add(link.u)
            _compare_member(member, theirs[encode(name)], seen, tally)


def _compare_member(ours, theirs, seen, tally):
    if isinstance(theirs, h5py.Group):
        assert isinstance(ours, Group), (theirs.name, ours)
        _compare_group(ours, theirs, seen, tally)
        return
    try:
        dtype = theirs.dtype
    except H5PY_FAILS:
        return
    if isinstance(theirs, h5py.Datatype):
        assert described(ours) == described(dtype), theirs.name
    elif theirs.shape is None:
        assert isinstance(ours, Unreadable), theirs.name
    else:
        assert isinstance(ours, Variable), (theirs.name, ours)
        _compare_attributes(ours, theirs, tally)
        _compare_dataset(ours, theirs, tally)


def _compare_attributes(ours, theirs, tally):
    expected = {}
    for name in theirs.attrs:
        with contextlib.suppress(*H5PY_FAILS):
            attribute = theirs.attrs.get_id(name)
            if not holds_references(attribute.dtype):
                expected[text_of(name)] = attribute, theirs.attrs[name]
    assert [name for name in ours.attrs if name in expected] == list(expected), ours.subject
    assert set(ours.attrs) <= set(map(text_of, theirs.attrs)), ours.subject
    for name, (attribute, value) in expected.items():
        tally["attributes"] += 1
        own, subject = ours.attrs[name], f"{name!r} of {ours.subject}"
        if attribute.shape is None:
            assert is_null(own) and described(own.dtype) == described(attribute.dtype), subject
            continue
        array = np.zeros(attribute.shape, attribute.dtype)
        assert (own.shape, described(own.dtype)) == (array.shape, described(array.dtype)), subject
        array[() if array.ndim == 0 else ...] = value
        swap_sequences(array)
        if is_text(array.dtype):
            array.flat[:] = [text_of(item) for item in array.flat]
        assert not differing(own, array).any(), subject


def _compare_dataset(ours, theirs, tally):
    tally["datasets"] += 1
    creation = theirs.id.get_create_plist()
    stored = ours.source.virtual if theirs.is_virtual else ours.source
    element = np.empty((), theirs.dtype)
    assert described(stored.stored_dtype) == described(element.dtype), ours.subject
    assert stored.layout == ("external" if theirs.external else LAYOUTS[creation.get_layout()]), ours.subject
    if not theirs.is_virtual:
        assert stored.shape == theirs.shape + element.shape, ours.subject
    assert stored.chunks == (theirs.chunks and theirs.chunks + element.shape), ours.subject
    filters = [
        creation.get_filter(number) for number in range(creation.get_nfilters() if theirs.chunks else 0)
    ]
    # Older releases of h5py tell only the first 16 parameters.
    our_filters = [(used.id, used.parameters[:16]) for used in stored.filters]
    assert our_filters == [(used[0], used[2][:16]) for used in filters], ours.subject
    _compare_fill(stored, theirs)
    if stored.layout == "contiguous":
        assert (
            stored.address == (theirs.id.get_offset() if theirs.id.get_storage_size() else None)
            or not theirs.size
        )
    if theirs.external:
        assert [stretch.offset for stretch in stored.raw_stretches] == [entry[1] for entry in theirs.external]
    if stored.index_root:
        tally["chunks"] += _compare_chunks(stored, theirs)


def _compare_fill(stored, theirs):
    creation = theirs.id.get_create_plist()
    if stored.stored_dtype.hasobject or theirs.dtype.shape:
        return
    expected = np.zeros(1, stored.stored_dtype)
    is_filled = creation.get_fill_time() != h5d.FILL_TIME_NEVER or theirs.is_virtual
    if is_filled and creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
        try:
            expected[0] = theirs.fillvalue
        except H5PY_FAILS:
            return
    assert not differing(np.frombuffer(stored.fill, stored.stored_dtype), expected).any(), stored.where


def _compare_chunks(stored, theirs):
    """HDF5's own listing is wrong for some indexes, so the oracle is the bytes that it reads for a chunk."""
    grid, index = stored.chunk_counts, stored.tree.chunk_index(stored)
    places = list(zip(*np.unravel_index(index.numbers, grid), strict=True)) if len(index.numbers) else []
    if math.prod(grid) <= MOST_PROBED:
        places = list(itertools.product(*map(range, grid)))
    else:
        assert len(places) == theirs.id.get_num_chunks(), stored.where
    wanted = np.array(places, np.int64).reshape(-1, len(grid))
    room = bytearray(min(stored.file.size, 2 * stored.index_root.chunk_bytes + 2**16))
    with open(stored.file.path, "rb") as file:
        for place, (_, address, size, mask) in zip(wanted, index.look_up(wanted).tolist(), strict=True):
            corner = tuple((place * stored.chunks)[: stored.rank].tolist())
            try:
                expected_mask, expected = theirs.id.read_direct_chunk(corner, out=room)
            except H5PY_FAILS:
                assert address == -1, f"{corner} of {stored.where}"
                continue
            if address == -1 and not theirs.id.get_num_chunks():
                continue  # before any chunk is written, HDF5 may report one
            file.seek(address)
            assert file.read(size) == bytes(expected), f"{corner} of {stored.where}"
            assert mask == expected_mask or stored.index_root.has_raw_edges, f"{corner} of {stored.where}"
    return len(index.numbers)


def main(folders):
    total, failures = Counter(), 0
    warnings.simplefilter("ignore")
    for path in hdf5_files(folders):
        try:
            total += assert_model_is_h5pys(path) + Counter(files=1)
        except (AssertionError, *H5PY_FAILS) as error:
            failures += 1
            print(f"{path}: {type(error).__name__}: {error}"[:400])
    print(f"{dict(total)} are as in h5py; {failures} files differ")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
