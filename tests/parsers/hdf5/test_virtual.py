"""Virtual datasets, against what HDF5 makes of them."""

import zipfile

import h5py
import numpy as np
import pytest
import xarray as xr
from h5py import h5d, h5p, h5s, h5t
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs

from ...oracle import assert_same, h5py_values
from ...strategies import block_requests, chain


def ramp(shape, start=1):
    return np.arange(start, start + np.prod(shape), dtype="i4").reshape(shape)


def virtual(path, shape, mappings, dtype="i4", maxshape=None, name="x"):
    """Add a virtual dataset, from pairs of an index and a source."""
    layout = h5py.VirtualLayout(shape, dtype, maxshape)
    for key, source in mappings:
        layout[key] = source
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(name, layout, fillvalue=-7)
    return path


def low_level(path, space, file, source_space, name=b"x"):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_virtual(space, file, name, source_space)
    creation.set_fill_value(np.array(-7, "i4"))
    with h5py.File(path, "w") as handle:
        h5d.create(handle.id, b"x", h5t.STD_I32LE, space, creation)


def source(write, name, shape, start=1, **options):
    write(ramp(shape, start), name, **options)
    return h5py.VirtualSource(name, "x", shape)


def tiled_modules(path, write):
    corners = [(0, 0), (0, 6), (5, 0), (5, 6)]
    modules = [source(write, f"{i}.h5", (6, 4, 5), 1000 * i, chunks=(2, 4, 5)) for i in range(4)]
    keys = [np.s_[:, row : row + 4, column : column + 5] for row, column in corners]
    virtual(path, (6, 9, 11), zip(keys, modules, strict=True))


def interleaved_frames(path, write):
    virtual(path, (12, 5), [(np.s_[i::3], source(write, f"{i}.h5", (4, 5), 100 * i)) for i in range(3)])


def interleaved_blocks(path, write):
    keys = [hs.MultiBlockSlice(2 * i, 5, 3, 2) for i in range(2)]
    virtual(path, (15, 3), [(key, source(write, f"{i}.h5", (6, 3), 100 * i)) for i, key in enumerate(keys)])


def strided_and_overlapping(path, write):
    whole = source(write, "0.h5", (9, 8), chunks=(2, 3))
    virtual(
        path,
        (7, 6),
        [(np.s_[:4, :3], whole[1::2, ::3]), (np.s_[2:7, 2], whole[8, 3:]), ((0, 5), whole[4, 4])],
    )


def in_the_same_file(path, write):
    with h5py.File(path, "w") as file:
        file["raw/a"] = ramp((3, 4))
    virtual(path, (2, 3, 4), [(1, h5py.VirtualSource(".", "raw/a", (3, 4)))])


def nested(path, write):
    interleaved_frames(path.with_name("inner.h5"), write)
    virtual(path, (8, 5), [(np.s_[1:7], h5py.VirtualSource("inner.h5", "x", (12, 5))[::2])])


def reshaped(path, write):
    virtual(
        path, (3, 4, 5), [(np.s_[:2], source(write, "0.h5", (8, 5))), (2, source(write, "1.h5", (20,), 90))]
    )


def irregular(path, write):
    source(write, "0.h5", (14,))
    space = h5s.create_simple((5, 6))
    space.select_hyperslab((0, 0), (2, 4))
    space.select_hyperslab((1, 4), (3, 2), op=h5s.SELECT_OR)
    low_level(path, space, b"0.h5", h5s.create_simple((14,)))


def unlimited(path, write):
    mappings = []
    for i, length in enumerate((4, 2)):
        write(ramp((length, 3), 100 * i), f"{i}.h5", maxshape=(None, 3))
        growing = h5py.VirtualSource(f"{i}.h5", "x", (1, 3), maxshape=(None, 3))
        mappings.append((np.s_[i : h5s.UNLIMITED : 2, :], growing[0 : h5s.UNLIMITED, :]))
    virtual(path, (2, 3), mappings, maxshape=(None, 3))


def numbered_files(path, write):
    for i in range(3):
        source(write, f"part-{i}.h5", (2, 3), 100 * i)
    space = h5s.create_simple((0, 3), (h5s.UNLIMITED, 3))
    space.select_hyperslab((1, 0), (h5s.UNLIMITED, 1), (3, 1), (2, 3))
    low_level(path, space, b"part-%b.h5", h5s.create_simple((2, 3)))


def moved_with_its_sources(path, write):
    source(write, "0.h5", (3, 4))
    virtual(path, (3, 4), [(..., h5py.VirtualSource("/where/it/was/written/0.h5", "x", (3, 4)))])


def converted(path, write):
    virtual(path, (4, 100), [(np.s_[:3], source(write, "0.h5", (3, 100)))], dtype="i1")


CASES = [tiled_modules, interleaved_frames, interleaved_blocks, strided_and_overlapping, in_the_same_file]
CASES += [nested, reshaped, irregular, unlimited, numbered_files, moved_with_its_sources, converted]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_selections_equal_hdf5s(tmp_path, write, request, case):
    case(path := tmp_path / "virtual.h5", write)
    with h5py.File(path) as file:
        values = h5py_values(file["x"])
    if case is not converted:
        request.getfixturevalue("only_direct")
    whole = hs.open_array(path, "x", missing_sources="fill" if case is unlimited else "raise")
    assert whole.plan().direct == (case is not converted)
    assert_same(whole.read(), values)

    @settings(max_examples=60)
    @given(st.data())
    def agree(data):
        slab, expected = chain(data, whole, values, longest=2)
        chunks = data.draw(block_requests(slab.shape))
        assert_same(slab.read(), expected)
        array = slab.to_dask(chunks)
        assert_same(np.asarray(array.compute(scheduler="sync"), expected.dtype), expected)
        assert f" {array.npartitions}, of up to" in str(slab.plan(chunks))

    agree()
    assert_same(whole.to_dask("100B").compute(), values)


@pytest.mark.parametrize("count", [5, 120])
def test_the_later_of_overlapping_mappings_shows(tmp_path, write, count):
    rows, expected = source(write, "0.h5", (count, 10)), np.full(5 * count + 10, -7, "i4")
    keys = [np.s_[start : start + 10] for start in np.random.default_rng(0).integers(5 * count, size=count)]
    for key, row in zip(keys, ramp((count, 10)), strict=True):
        expected[key] = row
    path = virtual(tmp_path / "v.h5", expected.shape, [(key, rows[i]) for i, key in enumerate(keys)])
    assert_same(hs.open_array(path, "x").read(), expected)
    assert_same(hs.from_hdf(path, "x", chunks=77).compute(), expected)


def test_automatic_blocks_follow_the_chunks_of_the_sources(tmp_path, write, decoded):
    sources = [source(write, f"{i}.h5", (9, 25), chunks=(3, 25), compression="gzip") for i in range(2)]
    path = virtual(tmp_path / "virtual.h5", (18, 25), [(np.s_[i::2], each) for i, each in enumerate(sources)])
    array = hs.from_hdf(path, "x", chunks="700B")
    array.compute()
    assert array.chunks == ((6, 6, 6), (25,))
    assert len(decoded) == len(set(decoded)) == 6


@pytest.fixture
def three(tmp_path, write):
    mappings = [(i, h5py.VirtualSource(write(np.ones(1, "i4"), f"{i}.h5"), "x", (1,))) for i in range(3)]
    return virtual(tmp_path / "virtual.h5", (3,), mappings)


@pytest.mark.parametrize("reader", ["auto", "h5py"])
@pytest.mark.parametrize("loss", ["before opening", "after opening", "only the dataset", "empty", "a group"])
def test_a_missing_source_fails_only_the_reads_that_touch_it(three, reader, loss):
    if loss == "before opening":
        three.with_name("1.h5").unlink()
    elif loss == "only the dataset":
        h5py.File(three.with_name("1.h5"), "w").close()
    elif loss == "empty":
        three.with_name("1.h5").write_bytes(b"")
    elif loss == "a group":
        with h5py.File(three.with_name("1.h5"), "w") as file:
            file.create_group("x")
    strict, lenient = (
        hs.from_hdf(three, "x", missing_sources=choice, hints={"reader": reader})
        for choice in ("raise", "fill")
    )
    if loss == "after opening":
        three.with_name("1.h5").unlink()
    with pytest.raises(hs.MissingSourceError, match=r"virtual\.h5.*1\.h5"):
        strict.compute()
    assert strict[::2].compute().tolist() == [1, 1]
    assert lenient.compute().tolist() == [1, -7, 1]


def test_a_source_in_another_format_is_never_filled_in_silence(three):
    three.with_name("1.h5").write_bytes(b"\x1f\x8b" * 999)
    strict = hs.open_array(three, "x")
    assert strict[::2].read().tolist() == [1, 1]
    with pytest.raises(hs.MissingSourceError, match=r"1\.h5.*gzip"):
        strict.read()
    with pytest.warns(UserWarning, match=r"1\.h5.*gzip"):
        assert hs.open_array(three, "x", missing_sources="fill").read().tolist() == [1, -7, 1]


def mapped_whole(path, shape, target_shape):
    return virtual(path, target_shape, [(..., h5py.VirtualSource("0.h5", "x", shape))])


@pytest.mark.parametrize("choice", ["raise", "fill"])
@pytest.mark.parametrize(
    ("then", "now", "target"),
    [
        ((4, 3), (6, 3), (4, 3)),
        ((4, 3), (4, 5), (4, 3)),
        ((4, 3), (8, 3), (1, 4, 3)),
        ((1, 3), (3, 3), (1, 3)),
        ((1, 3), (5, 3), (3,)),
        ((12,), (20,), (4, 3)),
    ],
)
def test_a_source_mapped_whole_that_has_grown_shows_what_it_had(tmp_path, write, then, now, target, choice):
    write(values := ramp(now), "0.h5")
    slab = hs.open_array(mapped_whole(tmp_path / "v.h5", then, target), "x", missing_sources=choice)
    assert_same(slab.read(), values[tuple(map(slice, then))].reshape(target))


def test_a_source_mapped_whole_that_has_shrunk_is_missing_past_its_end(tmp_path, write):
    write(ramp((1, 2)), "0.h5")
    path = mapped_whole(tmp_path / "v.h5", (3, 2), (3, 2))
    assert hs.open_array(path, "x", missing_sources="fill")[:, 1].read().tolist() == [2, -7, -7]
    with pytest.raises(hs.MissingSourceError, match=r"0\.h5.*shape \(1, 2\)"):
        hs.open_array(path, "x").read()


@pytest.mark.parametrize(("then", "now"), [((4, 3), (5, 4)), ((2, 6), (3, 6))])
def test_the_former_shape_of_a_source_is_not_guessed(tmp_path, write, then, now):
    write(ramp(now), "0.h5")
    path = mapped_whole(tmp_path / "v.h5", then, (4, 3))
    with pytest.raises(hs.MissingSourceError, match=r"0\.h5.*does not fit"):
        hs.open_array(path, "x")[0, 0].read()
    with pytest.warns(UserWarning, match=r"0\.h5.*none of it is read"):
        assert (hs.open_array(path, "x", missing_sources="fill").read() == -7).all()


def test_a_rewritten_source_changes_the_name(three, write):
    old = hs.from_hdf(three, "x")
    write(np.array([5], "i4"), "1.h5")
    new = hs.from_hdf(three, "x")
    assert new.name != old.name and new.compute().tolist() == [1, 5, 1]
    with pytest.raises(hs.FileChangedError, match=r"1\.h5"):
        old.compute()


def test_a_source_that_is_too_short_is_missing_past_its_end(tmp_path, write):
    write(ramp((2,)), "0.h5")
    slab = hs.open_array(
        virtual(tmp_path / "v.h5", (3,), [(..., h5py.VirtualSource("0.h5", "x", (4,))[:3])]), "x"
    )
    assert slab[:2].read().tolist() == [1, 2]
    with pytest.raises(hs.MissingSourceError, match=r"0\.h5.*shape"):
        slab.read()


def test_a_growing_source_that_lags_is_missing_past_its_end(tmp_path, write):
    unlimited(path := tmp_path / "virtual.h5", write)
    slab = hs.open_array(path, "x")[:, 0]
    assert slab[[0, 1, 2, 3, 4, 6]].read().tolist() == [0, 100, 3, 103, 6, 9]
    with pytest.raises(hs.MissingSourceError, match=r"1\.h5"):
        slab.read()
    path.with_name("0.h5").unlink()
    with pytest.raises(hs.MissingSourceError, match=r"length depends.*0\.h5"):
        hs.open_array(path, "x")
    assert len(hs.open_array(path, "x", missing_sources="fill")) == 4


@pytest.mark.parametrize("present", [[0, 2, 3], [1], [0, 40], []], ids=str)
@pytest.mark.parametrize(("file", "name"), [("p%%-%b0.h5", "x"), ("run%b/a.h5", "x"), (".", "g/%b/x")])
def test_numbered_sources_go_on_after_a_gap(tmp_path, file, name, present):
    space = h5s.create_simple((0,), (h5s.UNLIMITED,))
    space.select_hyperslab((0,), (h5s.UNLIMITED,), (2,), (2,))
    low_level(path := tmp_path / "v.h5", space, file.encode(), h5s.create_simple((2,)), name.encode())
    for number in present:
        source = path if file == "." else tmp_path / file.replace("%b", str(number)).replace("%%", "%")
        source.parent.mkdir(exist_ok=True)
        with h5py.File(source, "a") as handle:
            handle[name.replace("%b", str(number))] = np.full(2, number, "i4")
    expected = np.repeat([n if n in present else -7 for n in range(max(present, default=-1) + 1)], 2)
    assert hs.open_array(path, "x", missing_sources="fill").read().tolist() == expected.tolist()
    with pytest.raises(hs.MissingSourceError, match=r"v\.h5.*missing"):
        hs.open_array(path, "x").read()
    if present:
        assert hs.open_array(path, "x")[-1].read() == present[-1]


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [("scale_factor", None, 0.5), ("scale_factor", 0.5, 0.25), ("add_offset", 3, 0), ("_FillValue", None, 1)],
)
@pytest.mark.parametrize("top", ["virtual.h5", "outer.h5"])
def test_sources_that_are_packed_otherwise_are_not_decoded(three, top, name, ours, theirs):
    virtual(three.with_name("outer.h5"), (3,), [(..., h5py.VirtualSource("virtual.h5", "x", (3,)))])
    for file, value in (top, ours), ("1.h5", theirs):
        with h5py.File(three.with_name(file), "r+") as handle:
            handle["x"].attrs.update({} if value is None else {name: value})
    path = three.with_name(top)
    assert hs.open_array(path, "x").read().tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match=rf"{top}.*{name}.*1\.h5"):
        hs.open_array(path, "x", mask=True, scale=True)
    with pytest.raises(ValueError, match=rf"{top}.*{name}.*1\.h5"):
        xr.open_dataset(path, engine="hslab")
    assert xr.open_dataset(path, engine="hslab", decode_cf=False)["x"].values.tolist() == [1, 1, 1]


def test_sources_that_are_packed_alike_or_say_nothing_are_decoded(three):
    for file, attributes in (
        (three, {"scale_factor": 0.1}),
        ("1.h5", {"scale_factor": np.float32(0.1), "add_offset": 0}),
    ):
        with h5py.File(three.parent / file, "r+") as handle:
            handle["x"].attrs.update(attributes)
    assert hs.open_array(three, "x", scale=True).read().tolist() == [0.1] * 3


def test_sources_are_searched_in_hdf5s_order(tmp_path, write, monkeypatch):
    path = virtual(tmp_path / "virtual.h5", (1,), [(..., h5py.VirtualSource("0.h5", "x", (1,)))])
    places = [write(np.array([i], "i4"), name) for i, name in enumerate(["prefix/0.h5", "0.h5", "cwd/0.h5"])]
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setenv("HDF5_VDS_PREFIX", str(tmp_path / "prefix"))
    for number, place in enumerate(places):
        with h5py.File(path) as file:
            assert file["x"][0] == number
        assert hs.open_array(path, "x")[0].read() == number
        place.unlink()


def test_files_that_are_shown_under_one_name_keep_their_own_sources(tmp_path, write):
    for number in range(2):
        path = write(np.array([number], "i4"))
        virtual(path, (1,), [(..., h5py.VirtualSource(".", "x", (1,)))], name="v")
        with zipfile.ZipFile(tmp_path / f"{number}.zip", "w") as archive:
            archive.write(path, "a.h5")
    urls = [f"zip://a.h5::{tmp_path}/{number}.zip" for number in range(2)]
    assert hs.open_array(urls, "v").read().tolist() == [0, 1]


def test_a_cycle_is_refused(tmp_path):
    for own, other in "ab", "ba":
        virtual(tmp_path / f"{own}.h5", (3,), [(..., h5py.VirtualSource(f"{other}.h5", "x", (3,)))])
    with pytest.raises(hs.HslabError, match=r"cycle.*a\.h5.*b\.h5.*a\.h5"):
        hs.open_array(tmp_path / "a.h5", "x")


def test_on_a_cluster(tmp_path, write, client):
    nested(path := tmp_path / "virtual.h5", write)
    with h5py.File(path) as file:
        assert_same(hs.from_hdf(path, "x", chunks=3).compute(), h5py_values(file["x"]))
