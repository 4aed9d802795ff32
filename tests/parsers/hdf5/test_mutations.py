"""The parser on damaged copies of files: an error that names the file, never a crash or a hang.

`make sanitize` runs this with AddressSanitizer and UBSan. MUTATIONS sets the number of inputs.
"""

import io
import random
import re
import warnings
from collections import Counter

import h5py
import netCDF4
import numpy as np
import pytest

import dask_hslab as hs
from dask_hslab.parsers.hdf5._image import checksum_of

from ...kernel.test_mutations import EXTREMES, MUTATIONS
from .comparing import tree_of
from .files import DTYPES, LIBVERS, create, values

SEALED = re.compile(rb"\x89HDF|OHDR|OCHK|BTHD|BTIN|BTLF|FRHP|FHIB|FAHD|FADB|EAHD|EAIB|EASB|EADB|SMTB")
UNSEALED = re.compile(rb"TREE|SNOD|HEAP|GCOL|FHDB")


def write_plain(path, libver, feature):
    chance = np.random.default_rng(0)
    with create(path, libver, feature=feature) as file:
        for number, dtype in enumerate(DTYPES[12:]):
            x = file.create_dataset(f"types/{number}", (2,), dtype)
            x.id.write(h5py.h5s.ALL, h5py.h5s.ALL, values(dtype, (2,), chance), h5py.h5t.py_create(dtype))
        for number, limits in enumerate([None, (None, 9), (9, None), (None, None)]):
            options = {"chunks": (1, 2), "maxshape": limits, "compression": "gzip" if number % 2 else None}
            file.create_dataset(f"chunked{number}", data=np.ones((9, 9), "u1"), fillvalue=3, **options)
        file["/"].attrs.update({f"note {number}": "text" if number % 2 else number for number in range(10)})
        file["/"].attrs["history"] = np.bytes_("x" * 5000)
        file["soft"], file["type"] = h5py.SoftLink("types"), np.dtype("i2,f4")
        layout = h5py.VirtualLayout((18, 9), "u1")
        layout[::2] = h5py.VirtualSource(".", "chunked0", (9, 9))
        file.create_virtual_dataset("virtual", layout)


def write_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("t", None)
        for group in file, file.createGroup("g"):
            group.createDimension("x", 2)
            group.createVariable("x", "f4", ("x",))[:] = [1, 2]
            group.createVariable("v", "i2", ("t", "x"), zlib=True, fill_value=-1)[:2] = 1


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    write_plain(folder / "old", LIBVERS[0], "small nodes")
    write_plain(folder / "new", LIBVERS[-1], None)
    write_plain(folder / "shared", LIBVERS[2], "shared messages")
    write_netcdf(folder / "netcdf")
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def sealed_spans(content):
    """Return the start and the end of each structure that a checksum follows."""
    spans = []
    for start in (match.start() for match in SEALED.finditer(content)):
        for stop in range(start + 8, min(start + 6000, len(content) - 3)):
            if checksum_of(content[start:stop]) == int.from_bytes(content[stop : stop + 4], "little"):
                spans.append((start, stop))
                break
    return spans


def read_all(content):
    """Return the names and attributes of all objects, after reading the start of each dataset."""
    stream, seen = io.BytesIO(content), []
    stream.name = "sample.h5"
    tree, root = tree_of(stream), hs.open_group(stream, hints={"max_chunk_size": "1MiB"})
    for group in tree.describe(["/"])[0].walk():
        seen.append((group.path, repr(group.attrs), list(group.members), group.unreadable))
        for name, variable in group.variables.items():
            if "NAME" in variable.attrs:
                continue  # a dimension of netCDF's may have no values
            corner = root[f"{group.path}/{name}"][(slice(20),) * len(variable.source.shape)]
            seen.append((repr(variable.attrs), repr(corner.read()) if corner.nbytes < 2**20 else None))
    seen.append([list(group.dims) for group in tree.netcdf_group("/", nested=True).walk()])
    return seen


def outcome(content):
    try:
        with warnings.catch_warnings(action="ignore"):
            return read_all(content)
    except (hs.HslabError, KeyError, ValueError) as error:
        assert "sample.h5" in str(error)
        return None


def mutated(content, spans, chance):
    """Change a few numbers in one structure, and give it a right checksum, so that the parser goes on."""
    starts = [match.start() for match in UNSEALED.finditer(content)]
    is_sealed = spans and chance.random() < 0.8
    start, stop = chance.choice(spans) if is_sealed else (chance.choice(starts), len(content))
    if not is_sealed:
        start = chance.choice([start, chance.randrange(len(content))])
        stop = min(start + 200, len(content))
    changed = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(start, stop)
        width = min(chance.choice([1, 1, 2, 4, 8]), stop - place)
        near = int.from_bytes(changed[place : place + width], "little") + chance.randint(-9, 9)
        number = chance.choice([near, chance.choice(EXTREMES), chance.getrandbits(64), chance.choice(starts)])
        changed[place : place + width] = (number % 256**width).to_bytes(width, "little")
    if is_sealed:
        changed[stop : stop + 4] = checksum_of(bytes(changed[start:stop])).to_bytes(4, "little")
    return bytes(changed)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["old", "new", "shared", "netcdf"])
def test_a_mutated_file_is_read_or_refused(samples, kind):
    content, chance = samples[kind], random.Random(MUTATIONS)
    spans, tally = sealed_spans(content), Counter()
    expected = read_all(content)
    for _ in range(MUTATIONS // 20):
        tally[outcome(mutated(content, spans, chance)) == expected] += 1
    assert tally[True] and tally[False]


@pytest.mark.parametrize("kind", ["new", "shared", "netcdf"])
def test_every_checksum_is_verified(samples, kind):
    content, noticed = samples[kind], set()
    expected = read_all(content)
    signatures = {content[start : start + 4]: stop for start, stop in sealed_spans(content)}
    direct_block = content.find(b"FHDB")
    for signature, stop in (signatures | ({b"FHDB": direct_block + 30} if direct_block > 0 else {})).items():
        damaged = bytearray(content)
        damaged[stop] ^= 1
        if outcome(bytes(damaged)) != expected:
            noticed.add(signature)
    assert noticed >= signatures.keys() >= {b"\x89HDF", b"OHDR"}


def test_damage_names_the_file_and_the_structure(write):
    path = write([1, 2], attrs={"units": "K"})
    path.write_bytes(path.read_bytes().replace(b"GCOL", b"XCOL"))
    with pytest.raises(hs.HslabError, match=r"'/x' in .*data\.h5.*global heap at byte \d+ is damaged"):
        hs.open_array(path, "x")


def test_a_truncated_file_is_refused(write):
    path = write(np.arange(1000))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(hs.HslabError, match=r"data\.h5.*truncated"):
        hs.open_array(path, "x")


@pytest.mark.parametrize("tag", [b"NUMPY:|O8   ", b"NUMPY:<i4   "])
def test_bytes_are_never_taken_for_pointers(write, tag):
    path = write(np.array([1], "M8[s]").astype(h5py.opaque_dtype(np.dtype("M8[s]"))))
    path.write_bytes(path.read_bytes().replace(b"NUMPY:<M8[s]", tag.replace(b" ", b"\0")))
    with pytest.raises(hs.HslabError, match="its tag does not fit it"):
        hs.open_array(path, "x")
