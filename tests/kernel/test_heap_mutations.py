"""The parser of the global heap on damaged input: an error or strings from the file, never a crash.

`make sanitize` runs this with AddressSanitizer and UBSan. MUTATIONS sets the number of inputs.
"""

import os
import random
from collections import Counter

import h5py
import numpy as np
from h5py import h5f, h5p

from dask_hslab.kernel._heap import HeapFault, Strings

from .test_mutations import EXTREMES, MUTATIONS, mutate_table

WORDS = ["", "a", "eight by", "\u00e9t\u00e9", *(f"{number}" * number for number in range(60)), "x" * 5000]


def sample(path, size):
    """Return a file's bytes up to the end of its last collection, and the descriptors of WORDS in it."""
    creation = h5p.create(h5p.FILE_CREATE)
    creation.set_sizes(size, size)
    with h5py.File(h5f.create(bytes(path), fcpl=creation)) as file:
        x = file.create_dataset("x", data=WORDS, dtype=h5py.string_dtype(), chunks=(len(WORDS),))
        file.flush()
        _, descriptors = x.id.read_direct_chunk((0,))
    content = path.read_bytes()
    last = content.rindex(b"GCOL")
    return content[: last + int.from_bytes(content[last + 8 : last + 8 + size], "little")], descriptors, size


def overwrite(data, place, chance):
    width = chance.choice([1, 2, 4, 8])
    near = int.from_bytes(data[place : place + width], "little") + chance.randint(-17, 17)
    number = chance.choice([near, chance.choice(EXTREMES), chance.getrandbits(64)])
    changed = data[:place] + (number % 256**width).to_bytes(width, "little") + data[place + width :]
    return changed[: len(data)]


def read_mutated(content, descriptors, size, what, chance, scratch):
    first = content.index(b"GCOL")
    for _ in range(chance.randint(1, 3)):
        if what == "descriptors":
            descriptors = overwrite(descriptors, chance.randrange(0, len(descriptors), 2), chance)
        elif what == "heap":
            # Headers lie at multiples of 8 from the start of their collection.
            start = chance.choice([first, max(content.rfind(b"GCOL"), first)])
            content = overwrite(content, start + 8 * chance.randrange(chance.choice([6, 500])), chance)
    if what == "cut":
        content = content[: chance.randrange(first, len(content))]

    table = np.frombuffer(descriptors, "u1").reshape(-1, size + 8).copy()
    strings = Strings(table, size, size, b"\xff" * (size + 8), b"")
    room = np.full(len(strings.addresses), 2**20)
    rows = np.column_stack([np.arange(len(room)), strings.addresses, room, room])
    if what == "rows":
        rows = mutate_table(rows, chance)
    # Exactly as long as the file, so that the sanitizer sees a read past it.
    origin = np.frombuffer(content, "u1").copy()
    if chance.random() < 0.3:
        os.ftruncate(scratch, 0)
        os.pwrite(scratch, origin, 0)
        origin = scratch
    strings.gather(rows, origin, 2**20)
    strings.decode(out := np.empty(len(WORDS), object))
    return out.tolist(), content


def test_mutated_input_gives_an_error_or_strings_from_the_file(tmp_path):
    samples = [sample(tmp_path / f"{size}.h5", size) for size in (4, 8)]
    kinds, chance, outcomes = ["heap", "descriptors", "rows", "cut", "nothing"], random.Random(0), Counter()
    with open(tmp_path / "scratch", "w+b") as scratch:
        for what in chance.choices(kinds, [10, 5, 3, 1, 0.5], k=MUTATIONS):
            try:
                words, content = read_mutated(*chance.choice(samples), what, chance, scratch.fileno())
            except (HeapFault, ValueError):
                outcomes[what, "refused"] += 1
                continue
            outcomes[what, "read"] += 1
            changed = [word for word, original in zip(words, WORDS, strict=True) if word != original]
            assert all(word.encode("utf-8", "surrogateescape") in content for word in changed)
            assert not changed or what in ("heap", "descriptors")
    print(f"{MUTATIONS} inputs: {sorted(outcomes.items())}")
    assert [what for what in kinds if outcomes[what, "refused"]] == kinds[:-1]
    assert all(outcomes[what, "read"] for what in ("heap", "descriptors", "rows", "nothing"))
