"""A Hypothesis generator of HDF5 files, over every version of the format, layout and kind of index."""

import ctypes
import math

import h5py
import numpy as np
from h5py import h5d, h5f, h5p, h5s, h5t
from hypothesis import strategies as st

from ...awkward.tools import HDF5, LIB, narrow_int, string_type

LIBVERS = [h5f.LIBVER_EARLIEST, h5f.LIBVER_V18, h5f.LIBVER_V110, h5f.LIBVER_V112, h5f.LIBVER_V114]
LIBVERS += [h5f.LIBVER_LATEST] * (HDF5 >= (2,))
ENUM = h5py.enum_dtype({"off": 0, "low": 3, "high": -2}, ">i2")
TEXT = h5py.string_dtype()
DTYPES = [
    *map(np.dtype, ["u1", "<i2", ">i4", "<u8", "<f2", ">f4", "<f8", "g", "<c8", ">c16", "?", "S5", "V3"]),
    np.dtype([("b", ">f4"), ("a", "u1"), ("c", [("d", "<i2", (2,))])], align=True),
    np.dtype([("name", TEXT), ("n", "<i4"), ("row", h5py.vlen_dtype("<i2")), ("x", "<f8")]),
    np.dtype(("<i2", (2, 3))),
    h5py.opaque_dtype(np.dtype("M8[s]")),
    h5py.string_dtype("ascii"),
    h5py.vlen_dtype("<f4"),
    ENUM,
    TEXT,
]
# Those that h5py makes of no dtype.
ODD_TYPES = [
    lambda: string_type(h5t.STR_NULLTERM),
    lambda: string_type(h5t.STR_SPACEPAD),
    lambda: narrow_int(20, 3),
]
NAMES = st.text("abzAZ09 _-é中", min_size=1, max_size=12) | st.just("long" * 100)


def call(function, properties, *numbers):
    """Call a function of libhdf5 that h5py lacks."""
    assert getattr(LIB, function)(ctypes.c_int64(properties.id), *map(ctypes.c_uint, numbers)) >= 0


def create(path, libver=h5f.LIBVER_EARLIEST, sizes=(8, 8), ordered=False, feature=None):
    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(libver, h5f.LIBVER_LATEST)
    creation.set_sizes(*sizes)
    if ordered:
        creation.set_link_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
        creation.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    if feature == "user block":
        creation.set_userblock(1024)
    elif feature == "pages":
        creation.set_file_space_strategy(h5f.FSPACE_STRATEGY_PAGE, True, 1)
    elif feature == "small nodes":
        call("H5Pset_sym_k", creation, 2, 1)
        call("H5Pset_istore_k", creation, 2)
    elif feature == "large nodes":
        call("H5Pset_sym_k", creation, 40, 20)
        call("H5Pset_istore_k", creation, 100)
    elif feature == "shared messages":
        call("H5Pset_shared_mesg_nindexes", creation, 2)
        call(
            "H5Pset_shared_mesg_index", creation, 0, 1 << 1 | 1 << 3 | 1 << 5, 1
        )  # spaces, types, fill values
        call("H5Pset_shared_mesg_index", creation, 1, 1 << 11 | 1 << 12, 1)  # filters, attributes
    return h5py.File(h5f.create(bytes(path), fcpl=creation, fapl=access))


FEATURES = [None, "user block", "pages", "small nodes", "large nodes", "shared messages"]


def values(dtype, shape, random):
    """Return elements that differ, and whose bytes are valid."""
    array = np.zeros(shape, dtype)
    dtype, count = array.dtype, array.size
    if dtype.names:
        for name in dtype.names:
            array[name] = values(dtype[name], array.shape, random)
    elif h5py.check_string_dtype(dtype):
        texts = [" ".join(["ab"] * length) for length in random.integers(0, 4, count)]
        array.reshape(-1)[:] = texts
    elif item := h5py.check_vlen_dtype(dtype):
        for place in np.ndindex(array.shape):
            array[place] = random.integers(0, 99, random.integers(0, 4)).astype(item)
    elif h5py.check_enum_dtype(dtype):
        array[...] = random.choice([0, 3, -2], array.shape)
    elif dtype.kind == "V":
        array[...] = np.frombuffer(random.bytes(array.nbytes), dtype).reshape(array.shape)
    else:
        array[...] = random.integers(0, 100, array.shape).astype(dtype)
    return array


def add_attributes(draw, owner, random):
    for name in draw(st.lists(NAMES, max_size=3, unique=True)):
        dtype = draw(st.sampled_from(DTYPES))
        shape = draw(st.sampled_from([(), (1,), (3,), (2, 2), (0,), None]))
        space = h5s.create(h5s.NULL) if shape is None else h5s.create_simple(shape)
        attribute = h5py.h5a.create(owner.id, name.encode(), h5t.py_create(dtype, logical=True), space)
        if shape is not None:
            attribute.write(values(dtype, shape, random), h5t.py_create(dtype))
    extra = draw(st.sampled_from([None, None, None, "many", "long", "odd"]))
    if extra == "many":
        for number in random.permutation(40):
            owner.attrs[f"number {number}"] = number
    elif extra == "long":
        owner.attrs["history"] = np.bytes_("step; " * 1000)
    elif extra == "odd":
        stored = draw(st.sampled_from(ODD_TYPES))()
        attribute = h5py.h5a.create(owner.id, b"odd one", stored, h5s.create_simple((3,)))
        attribute.write(values(stored.dtype, (3,), random))


def add_dataset(draw, group, name, random, named_type):
    layout = draw(st.sampled_from(["chunked", "chunked", "chunked", "contiguous", "compact", "external"]))
    kind = draw(st.sampled_from([*DTYPES, *ODD_TYPES, named_type]))
    stored = (
        kind()
        if callable(kind)
        else h5t.py_create(kind, logical=True)
        if isinstance(kind, np.dtype)
        else kind
    )
    dtype = stored.dtype
    shape = tuple(draw(st.lists(st.integers(0, 7), min_size=layout == "chunked", max_size=3)))
    limits, creation = shape, h5p.create(h5p.DATASET_CREATE)
    if draw(st.booleans()):
        creation.set_attr_creation_order(h5p.CRT_ORDER_TRACKED)
    if layout == "chunked":
        # With lengths of 4 bytes, HDF5 cannot open an unlimited dataset that it has written.
        endless = [h5s.UNLIMITED] * (group.file.id.get_create_plist().get_sizes()[1] == 8)
        limits = tuple(draw(st.sampled_from([size or 1, size or 1, size + 5, *endless])) for size in shape)
        creation.set_chunk(tuple(min(draw(st.integers(1, 4)), limit) for limit in limits))
        for used in draw(st.lists(st.sampled_from(["shuffle", "deflate", "fletcher32"]), unique=True)):
            if used == "deflate" or not dtype.hasobject:
                getattr(creation, f"set_{used}")()
        if draw(st.booleans()):
            creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    elif layout == "compact":
        creation.set_layout(h5d.COMPACT)
    elif layout == "external" and not dtype.hasobject:
        raw = f"{group.file.filename}-{random.integers(2**60)}"
        creation.set_external(f"{raw}.0".encode(), 3, 7)
        creation.set_external(f"{raw}.1".encode(), 0, max(math.prod(shape), 1) * stored.get_size())
    if dtype.kind in "iufb" and draw(st.booleans()):
        creation.set_fill_value(values(dtype, (1,), random))
    space = h5s.create_simple(shape, limits)
    dataset = h5py.Dataset(h5d.create(group.id, name.encode(), stored, space, creation))

    written = draw(st.sampled_from(["all", "all", "part", "none"]))
    if math.prod(shape) and (written != "none" or layout == "external"):
        lengths = shape
        if written == "part" and shape and layout != "external":
            start = tuple(int(random.integers(size)) for size in shape)
            lengths = tuple(
                int(random.integers(size - at)) + 1 for size, at in zip(shape, start, strict=True)
            )
            space.select_hyperslab(start, lengths)
        dataset.id.write(
            h5s.create_simple(lengths), space, values(dtype, lengths, random), h5t.py_create(dtype)
        )
    return dataset


def add_virtual(draw, group, name, random):
    source = group.create_dataset(f"{name} source", data=values(np.dtype("i4"), (6, 4), random))
    layout = h5py.VirtualLayout((30, 4), "i4")
    # They do not overlap, since HDF5 may then forget to fill the rest.
    choices = [slice(6), slice(6, 18, 2), slice(7, 19, 2), [20, 21, 22, 25, 27, 28]]
    for rows in draw(st.lists(st.sampled_from(choices), unique_by=str)):
        layout[rows] = h5py.VirtualSource(".", source.name, source.shape)
    return group.create_virtual_dataset(name, layout, fillvalue=-1)


def fill_group(draw, group, random, named_type, depth=0):
    add_attributes(draw, group, random)
    kinds = ["dataset"] * 5 + ["virtual", "soft", "external", "hard", "many"] + ["group"] * (2 - depth)
    for name in draw(st.lists(NAMES, min_size=depth == 0, max_size=4, unique=True)):
        kind = draw(st.sampled_from(kinds))
        if kind == "dataset":
            add_attributes(draw, add_dataset(draw, group, name, random, named_type), random)
        elif kind == "virtual":
            add_virtual(draw, group, name, random)
        elif kind == "group":
            child = group.create_group(name, track_order=draw(st.booleans()))
            fill_group(draw, child, random, named_type, depth + 1)
        elif kind == "soft":
            group[name] = h5py.SoftLink(draw(st.sampled_from(["/", "nowhere", "/named type"])))
        elif kind == "external":
            group[name] = h5py.ExternalLink("absent.h5", "/x")
        elif kind == "hard":
            group[name] = group.file["/"]
        else:
            for number in random.permutation(70):
                group[f"{name}.{number}"] = group
            for number in range(0, 70, 3):
                del group[f"{name}.{number}"]


def write_file(draw, path):
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    options = {
        "libver": draw(st.sampled_from(LIBVERS)),
        "sizes": draw(st.sampled_from([(8, 8), (8, 8), (4, 8), (4, 4), (8, 4)])),
        "ordered": draw(st.booleans()),
        "feature": draw(st.sampled_from(FEATURES)),
    }
    with create(path, **options) as file:
        file["named type"] = np.dtype([("x", "<f4"), ("y", ">i2")])
        fill_group(draw, file["/"], random, file["named type"].id)
