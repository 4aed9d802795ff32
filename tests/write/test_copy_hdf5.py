"""`hs.copy` of plain HDF5 files, against h5py."""

import h5py
import hdf5plugin
import numpy as np
import pytest
from h5py import h5d, h5f, h5g, h5p, h5s, h5t

import dask_hslab as hs

from ..conftest import in_new_process
from .copies import assert_same_hdf5

FRAMES = np.random.default_rng(0).integers(9999, size=(20, 50, 60), dtype="u2")


@pytest.fixture
def source(tmp_path):
    with h5py.File(tmp_path / "beside.h5", "w") as file:
        file["dark"] = FRAMES[0]
    with h5py.File(path := tmp_path / "scan.h5", "w", userblock_size=512, track_order=True) as file:
        frames = file.create_dataset(
            "entry/frames",
            data=FRAMES,
            chunks=(1, 50, 60),
            maxshape=(None, 50, 60),
            **hdf5plugin.Bitshuffle(),
        )
        file["entry/angle"] = np.arange(20.0)
        file["entry/angle"].make_scale()
        frames.dims[0].attach_scale(file["entry/angle"])
        file["entry/names"] = np.array([f"é{n}".encode() for n in range(19)] + [b"\xff"], h5py.string_dtype())
        file["entry/flags"] = np.ones(20, bool)
        for name in "names", "flags":
            file[f"entry/{name}"].dims[0].attach_scale(file["entry/angle"])
        file.create_dataset("lossy", data=np.sqrt(FRAMES, dtype="f8"), **hdf5plugin.Zfp(rate=16))
        file["hard"], file["entry/up"] = frames, file["/"]
        file["soft"], file["dangling"] = h5py.SoftLink("/entry/frames"), h5py.SoftLink("/nowhere")
        file["outside"], file["lost"] = (h5py.ExternalLink(name, "dark") for name in ("beside.h5", "gone.h5"))
        file["null"], file["type"], file["scalar"] = h5py.Empty("f4"), np.dtype("i4,f8"), 1.5
        file["references"] = np.array([frames.ref, file["entry"].ref, h5py.Reference()], h5py.ref_dtype)
        file.attrs.update(region=frames.regionref[2:4], empty=h5py.Empty("i2"), words=["a", "bc"], yes=True)
        record = h5t.create(h5t.COMPOUND, 4)
        record.insert(b"when", 0, h5t.UNIX_D32LE)
        h5d.create(file.id, b"times", record, h5s.create_simple((2,)))
        layout = h5py.VirtualLayout((2, 50, 60), "u2")
        layout[0] = h5py.VirtualSource("beside.h5", "dark", (50, 60))
        file.create_virtual_dataset("virtual", layout, fillvalue=7)
    with open(path, "r+b") as stream:
        stream.write(b"a header")
    return path


@pytest.fixture
def out(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    return tmp_path / "elsewhere/out.h5"


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_everything_stays(source, out, decoded, compression):
    hs.copy(source, out, compression=compression)
    assert any(name == "/entry/frames" for _, name, _ in decoded) == bool(compression)
    with h5py.File(source) as old, h5py.File(out) as new:
        assert_same_hdf5(old, new, storage=not compression)
        assert new.get("soft", getlink=True).path == "/entry/frames"
        assert new["entry/frames"].maxshape == (None, 50, 60)
        assert ("32015" in new["entry/frames"]._filters) == bool(compression)
        assert b"dask-hslab copy" in new.attrs["history"]
    assert out.read_bytes().startswith(b"a header")


def test_a_part_of_a_group(source, out):
    hs.copy(source, out, group="entry", variables=["frames", "names"], sel={"angle": slice(17, 30)})
    with h5py.File(out) as file:
        assert list(file) == ["angle", "frames", "names"]
        np.testing.assert_array_equal(file["frames"], FRAMES[17:])
        assert file["names"][:].tolist() == ["é17".encode(), "é18".encode(), b"\xff"]
        assert file["frames"].dims[0][0] == file["angle"]
        assert len(file["angle"].attrs["REFERENCE_LIST"]) == 2


def test_a_link_whose_target_is_left_out_becomes_the_dataset(source, out):
    hs.copy(source, out, variables="/soft")
    with h5py.File(out) as file:
        np.testing.assert_array_equal(file["soft"], FRAMES)


def test_a_file_with_short_addresses(tmp_path, out):
    creation = h5p.create(h5p.FILE_CREATE)
    creation.set_sizes(4, 4)
    with h5py.File(h5f.create(bytes(path := tmp_path / "short.h5"), fcpl=creation)) as file:
        file.create_dataset("x", data=FRAMES[0], compression="gzip")
    hs.copy(path, out)
    with h5py.File(path) as old, h5py.File(out) as new:
        assert_same_hdf5(old, new)


def test_what_numpy_would_change_is_copied_only_whole(tmp_path, out):
    with h5py.File(path := tmp_path / "ragged.h5", "w") as file:
        file.create_dataset("x", (3,), h5py.vlen_dtype(">u4"))[0] = [1, 2]
    with pytest.raises(ValueError, match=r"'/x' in .*a part of it is selected"):
        hs.copy(path, out, isel={"phony_dim_0": 0})
    hs.copy(path, out, compression="gzip")
    with h5py.File(path) as old, h5py.File(out) as new:
        assert_same_hdf5(old, new)


def test_from_and_to_a_store(source, out, bucket):
    url, options = bucket.publish(), {"storage_options": bucket.options}
    hs.copy(f"{url}/{source.name}", f"{url}/copy.h5", **options)
    hs.copy(f"{url}/copy.h5", out, **options)
    with h5py.File(source) as old, h5py.File(out) as new:
        assert_same_hdf5(old, new)


@pytest.mark.parametrize("options", [{}, {"variables": ["a", "b", "c"]}, {"compression": "gzip"}])
def test_datasets_and_attributes_stay_on_their_named_types(tmp_path, out, options):
    with h5py.File(path := tmp_path / "typed.h5", "w") as file:
        file["row"], file["twin"] = np.dtype("i4,f8"), np.dtype("i4,f8")
        file["text"], file["sequence"] = h5py.string_dtype(), h5py.vlen_dtype(">u4")
        file["row"].attrs["about"] = "a row"
        file.create_dataset("a", data=np.ones(3, "i4,f8"), dtype=file["twin"])
        file.create_dataset("b", data=["x", "yz"], dtype=file["text"])
        file.create_dataset("c", (2,), file["sequence"])[1] = [1, 2]
        file["a"].attrs.create("first", np.ones((), "i4,f8"), dtype=file["row"])
    hs.copy(path, out, **options)
    with h5py.File(path) as old, h5py.File(out) as new:
        assert_same_hdf5(old, new, storage="compression" not in options)
        items = new["a"].id, new["b"].id, new["c"].id, new["a"].attrs.get_id("first")
        for item, name in zip(items, ["twin", "text", "sequence", "row"], strict=True):
            assert h5g.get_objinfo(item.get_type()).objno == h5g.get_objinfo(new[name].id).objno


def test_a_group_takes_the_scales_that_it_inherits(tmp_path, out):
    with h5py.File(path := tmp_path / "scales.h5", "w") as file:
        file["x"], file["g/v"] = [10, 20, 30], [1, 2, 3]
        file["x"].make_scale()
        file["g/v"].dims[0].attach_scale(file["x"])
    hs.copy(path, out, group="g", sel={"x": 20})
    with h5py.File(out) as file:
        assert (file["v"][:].tolist(), file["v"].dims[0][0][:].tolist()) == ([2], [20])


def test_links_to_groups_and_to_what_has_no_shape_are_followed(tmp_path, out):
    with h5py.File(tmp_path / "beside.h5", "w") as file:
        file["deep/g/v"], file["deep/g/again"] = [1, 2], h5py.SoftLink("/deep/g/v")
    with h5py.File(path := tmp_path / "links.h5", "w") as file:
        file["null"], file["top/null"] = h5py.Empty("f4"), h5py.SoftLink("/null")
        file["top/outside"] = h5py.ExternalLink("beside.h5", "deep/g")
    hs.copy(path, out, group="top")
    with h5py.File(out) as file:
        assert (file["outside/again"][:].tolist(), file["null"].shape) == ([1, 2], None)


def test_a_dataset_that_cannot_be_cut_keeps_its_scale_whole(source, out):
    with h5py.File(source, "a") as file:
        file["pair"] = [1, 2]
        file["pair"].make_scale()
        file["times"].dims[0].attach_scale(file["pair"])
    with pytest.raises(ValueError, match=r"'/times' in .*its type"):
        hs.copy(source, out, isel={"pair": 0})


def test_the_plugins_that_netcdf4_offers_do_not_stop_a_cut(tmp_path):
    with h5py.File(tmp_path / "blosc.h5", "w") as file:
        file.create_dataset("x", data=np.zeros(1000), **hdf5plugin.Blosc())
    in_new_process(
        'import netCDF4; hs.copy("blosc.h5", "out.h5", isel={"phony_dim_0": slice(500)})', tmp_path
    )
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_array_equal(file["x"], np.zeros(500))
