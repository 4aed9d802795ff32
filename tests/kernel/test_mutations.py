"""The kernel on damaged chunks and tables: an error or a filled array, and no byte written beside it.

`make sanitize` runs this with AddressSanitizer and UBSan. MUTATIONS sets the number of inputs.
"""

import math
import os
import random
from collections import Counter
from contextlib import contextmanager

import h5py
import hdf5plugin
import numpy as np

import dask_hslab as hs
from dask_hslab.cf.encoding import Encoding
from dask_hslab.cf.unpacking import make_unpacker
from dask_hslab.kernel._kernel import ChunkFault, read_chunks
from dask_hslab.kernel._pipeline import Pipeline
from dask_hslab.kernel._placement import Placement
from dask_hslab.kernel.filters import make_stage
from dask_hslab.kernel.transfer import make_transfer
from dask_hslab.selection.chunks import AxisTable, axis_table
from dask_hslab.selection.selection import Selection

from ..strategies import random_values
from .storing import FILTERS, SZIP

MUTATIONS = int(os.environ.get("MUTATIONS", 5000))
EXTREMES = [0, 1, -1, -2, 7, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**60, 2**61, 2**63 - 1, -(2**63)]
PLAIN = {
    "none": {},
    "shuffle": {"shuffle": True},
    "gzip only": {"compression": "gzip"},
    "sum": {"fletcher32": True},
}
FOR_NUMBERS = {"szip": SZIP, "zfp": hdf5plugin.Zfp(reversible=True), "zfp rate": hdf5plugin.Zfp(rate=9)}
CHECKED = {1, 3, 307}  # gzip, Fletcher-32 and bzip2 have checksums
GUARD, GUARD_SIZE = 0xA5, 256
KEYS = [slice(None), slice(1, None, 3), 2, hs.MultiBlockSlice(1, 5, None, 2), [0, 1, 4, 9]]


def samples(path):
    """Return, for datasets of two chunks: the description, the stored chunks with their masks, the values."""
    with h5py.File(path, "w") as file:
        for name, options in (FILTERS | PLAIN).items():
            for dtype, columns in ("u1", 33), (">u2", 300), ("<f8", 10 if options else 700):
                values = random_values((14, columns), dtype)
                file.create_dataset(f"{name} {dtype}", data=values, chunks=(7, columns), **options)
        for name, options in FOR_NUMBERS.items():
            values = np.sin(np.arange(14 * 300, dtype="f4") / 40).reshape(14, 300).round(2)
            file.create_dataset(name, data=values, chunks=(7, 300), **options)
    with h5py.File(path) as file:
        return [
            (hs.open_array(x)._view.source, [x.id.read_direct_chunk((row, 0)) for row in (0, 7)], x[...])
            for x in file.values()
        ]


def other_number(number, chance):
    near = int(number) + chance.randint(-9, 9)
    return chance.choice([chance.choice(EXTREMES), min(max(near, -(2**63)), 2**63 - 1)])


def mutate_table(table, chance):
    table = table.copy()
    place = chance.randrange(table.size)
    table.flat[place] = other_number(table.flat[place], chance)
    return table


def mutate_bytes(chunk, chance):
    chunk = bytearray(chunk)
    for _ in range(chance.randint(1, 3)):
        # Headers come first, and say how much to read and write.
        place = chance.randrange(min(len(chunk), chance.choice([20, len(chunk)])) + 1)
        kind = chance.randrange(4)
        if kind == 0:
            del chunk[place : chance.choice([place + 1, None])]
        elif kind == 1:
            chunk[place:place] = chance.randbytes(chance.randint(1, 40))
        elif kind == 2:
            chunk[place : place + 4] = (chance.choice(EXTREMES) % 2**32).to_bytes(
                4, chance.choice(["big", "little"])
            )
        else:
            chunk[place : place + 1] = chance.randbytes(1)
    return bytes(chunk)


@contextmanager
def guarded(shape, dtype, order):
    """Yield an array between bytes that nothing may touch, even on the way to an error."""
    memory = np.full(math.prod(shape) * dtype.itemsize + 2 * GUARD_SIZE, GUARD, "u1")
    try:
        yield np.ndarray(shape, dtype, memory, GUARD_SIZE, order=order)
    finally:
        assert memory[:GUARD_SIZE].tobytes() == memory[-GUARD_SIZE:].tobytes() == bytes([GUARD]) * GUARD_SIZE


def read_mutated(stored, chunks, values, what, chance, scratch):
    """Return the bytes that were read, and the right ones. None stands for a chunk left incomplete."""
    patterns = Selection.everything(stored.shape).index((slice(None), chance.choice(KEYS))).patterns
    tables = list(map(axis_table, patterns, stored.chunks))
    shape, filters, masks = np.array(stored.chunks), list(stored.filters), [mask for mask, _ in chunks]
    first, second = (data for _, data in chunks)
    if what == "bytes":
        second = mutate_bytes(second, chance)
    rows = np.array([[0, 0, len(first), masks[0]], [1, len(first), len(second), masks[1]]])
    if what == "index":
        rows = mutate_table(rows, chance)
    elif what == "shape":
        shape = mutate_table(shape, chance)
    elif what == "plan":
        chunks, bounds, pieces = tables[axis := chance.randrange(2)]
        changed = (mutate_table(bounds, chance), pieces), (bounds, mutate_table(pieces, chance))
        tables[axis] = AxisTable(chunks, *chance.choices(changed, [1, 5])[0])
    elif what == "filters" and filters:
        used = filters.pop(chance.randrange(len(filters)))
        parameters = mutate_table(np.array(used.parameters or [0]), chance) % 2**32
        changed = chance.choice([used, used._replace(parameters=tuple(parameters.tolist()))])
        filters[chance.randint(0, len(filters)) : 0] = [changed] * chance.randint(0, 2)

    # Exactly as long as the chunks, so that the sanitizer sees a read past them.
    origin = np.frombuffer(first + second, "u1").copy()
    if chance.random() < 0.3:
        os.ftruncate(scratch, 0)
        os.pwrite(scratch, origin, 0)
        origin = scratch
    size = stored.dtype.itemsize
    try:
        stages = list(map(make_stage, filters))
    except (KeyError, TypeError) as error:  # as `filter_fallback_reason` finds before any read
        raise ValueError from error
    expected, unpacker = values[np.ix_(*(p.listed() for p in patterns))].astype(stored.dtype), None
    if chance.random() < 0.3:
        double = np.dtype("f8")
        unpacker = make_unpacker(Encoding(stored.dtype, unpacked=double, factor=0.5), stored.dtype, double)
        expected = expected.astype(double) * 0.5
    with guarded(expected.shape, expected.dtype, chance.choice("CF")) as out:
        transfer = make_transfer(stored.stored_dtype, stored.dtype, unpacker)
        placement = Placement(out, shape.tolist(), tables, transfer)
        pipeline = Pipeline(stages, chunk_bytes := shape[0].item() * shape[1].item() * size, size)
        if chunk_bytes > 2**24:
            raise ValueError("as the hint max_chunk_size does before any read")
        incomplete = read_chunks(placement, pipeline, rows, origin, bytes(size), 2**20)
    return None if incomplete else out.tobytes(), expected.tobytes()


def test_mutated_input_stays_in_its_array_and_passes_no_checksum(tmp_path):
    datasets, chance, outcomes = samples(tmp_path / "samples.h5"), random.Random(0), Counter()
    kinds = ["bytes", "index", "shape", "plan", "filters", "nothing"]
    with open(tmp_path / "scratch", "w+b") as scratch:
        for what in chance.choices(kinds, [10, 4, 1, 3, 2, 0.5], k=MUTATIONS):
            stored, chunks, values = chance.choice(datasets)
            checked = what == "bytes" and CHECKED & {used.id for used in stored.filters}
            try:
                read, expected = read_mutated(stored, chunks, values, what, chance, scratch.fileno())
            except (ChunkFault, MemoryError, ValueError):
                read = None
            outcomes["checked" if checked else what, "refused" if read is None else "read"] += 1
            if what == "nothing" or (checked and read is not None):
                assert read == expected, stored.name
    print(f"{MUTATIONS} inputs: {sorted(outcomes.items())}")
    assert all(outcomes[what, "refused"] for what in (*kinds[:-1], "checked"))
    assert all(outcomes[what, "read"] for what in ("bytes", "index", "nothing", "checked"))
