"""The kernel on damaged chunks and tables: an error or a filled array, never a crash.

`make sanitize` runs this with AddressSanitizer and UBSan. MUTATIONS sets the number of inputs.
"""

import os
import random
from collections import Counter

import h5py
import numpy as np

import dask_hslab as hs
from dask_hslab.indexing.chunks import AxisTable, axis_table
from dask_hslab.indexing.selection import Selection
from dask_hslab.kernel._kernel import ChunkFault, read_chunks
from dask_hslab.kernel._pipeline import Pipeline
from dask_hslab.kernel._placement import Placement
from dask_hslab.kernel.filters import make_stage
from dask_hslab.kernel.transfer import make_transfer

from ..strategies import random_values
from .storing import FILTERS

MUTATIONS = int(os.environ.get("MUTATIONS", 5000))
EXTREMES = [0, 1, -1, -2, 7, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**60, 2**61, 2**63 - 1, -(2**63)]
KEYS = [slice(None), slice(1, None, 3), 2, hs.MultiBlockSlice(1, 5, None, 2), [0, 1, 4, 9]]


def samples(path):
    """Return, for datasets of two chunks: the description and the stored chunks with their masks."""
    plain = {"none": {}, "shuffle": {"shuffle": True}, "gzip only": {"compression": "gzip"}}
    with h5py.File(path, "w") as file:
        for name, options in (FILTERS | plain).items():
            for dtype, columns in ("u1", 33), (">u2", 300), ("<f8", 10 if options else 700):
                values = random_values((14, columns), dtype)
                file.create_dataset(f"{name} {dtype}", data=values, chunks=(7, columns), **options)
    with h5py.File(path) as file:
        return [
            (hs.open_array(x)._view.source, [x.id.read_direct_chunk((row, 0)) for row in (0, 7)])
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


def read_mutated(stored, chunks, what, chance, scratch):
    patterns = Selection.everything(stored.shape).index((slice(None), chance.choice(KEYS))).patterns
    tables = list(map(axis_table, patterns, stored.chunks))
    out = np.empty([pattern.length for pattern in patterns], stored.dtype, order=chance.choice("CF"))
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
    size = out.itemsize
    try:
        stages = list(map(make_stage, filters))
    except (KeyError, TypeError) as error:  # as `filter_obstacle` finds before any read
        raise ValueError from error
    placement = Placement(out, shape.tolist(), tables, make_transfer(stored.stored_dtype, out.dtype))
    pipeline = Pipeline(stages, shape[0].item() * shape[1].item() * size, size)
    read_chunks(placement, pipeline, rows, origin, bytes(size), 2**20)
    return out, random_values(stored.shape, stored.stored_dtype)[np.ix_(*(p.listed() for p in patterns))]


def test_mutated_input_gives_an_error_or_the_right_shape(tmp_path):
    datasets, chance, outcomes = samples(tmp_path / "samples.h5"), random.Random(0), Counter()
    kinds = ["bytes", "index", "shape", "plan", "filters", "nothing"]
    with open(tmp_path / "scratch", "w+b") as scratch:
        for what in chance.choices(kinds, [10, 4, 1, 3, 2, 0.5], k=MUTATIONS):
            try:
                out, expected = read_mutated(*chance.choice(datasets), what, chance, scratch.fileno())
            except (ChunkFault, MemoryError, ValueError):
                outcomes[what, "refused"] += 1
                continue
            outcomes[what, "read"] += 1
            assert out.shape == expected.shape
            if what == "nothing":
                assert out.tobytes() == expected.astype(out.dtype).tobytes()
    print(f"{MUTATIONS} inputs: {sorted(outcomes.items())}")
    assert [what for what in kinds if outcomes[what, "refused"]] == kinds[:-1]
    assert all(outcomes[what, "read"] for what in ("bytes", "index", "nothing"))
