"""Generated expressions against the oracle."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_hslab import query

from ..query_oracle import Labels, matches

SAMPLES = 41
CLASSES = ["cat", "dog", "élan"]
WORDS = ["", "cat", "cattle", "dog", "élan", "n/a"]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """A function that compares a query of a file with the oracle on its samples as Python values."""
    random = np.random.default_rng(6)
    path = tmp_path_factory.mktemp("query") / "samples.h5"
    columns = {}

    def draw(choices, dtype, *shape):
        return np.array(choices, dtype)[random.integers(len(choices), size=shape or SAMPLES)]

    def ragged(choices, dtype):
        rows = np.empty(SAMPLES, h5py.vlen_dtype(dtype))
        rows[:] = [draw(choices, dtype, length) for length in random.integers(5, size=SAMPLES)]
        return rows

    with h5py.File(path, "w") as file:

        def store(name, data, fill=None, classes=None):
            dataset = file.create_dataset(name, data=data, chunks=(4, *(2,) * (data.ndim - 1)), compression=1)
            if fill is not None:
                dataset.attrs["_FillValue"] = fill
            if classes:
                dataset.attrs["class_names"] = classes

            def plain(item, mask):
                if isinstance(item, np.ndarray | list):
                    items = [plain(part, mask) for part in np.asarray(item).tolist()]
                    return Labels(items) if classes else items
                item = item.decode() if isinstance(item, bytes) else item
                return None if mask and item == fill else dict(enumerate(classes or ())).get(item, item)

            columns[name] = {mask: [plain(item, mask) for item in data.tolist()] for mask in (False, True)}

        store("small", draw([0, 1, 2, 7, 100, 200, 255], "u1"), 7)
        store("signed", draw([-128, -3, -1, 0, 2, 7, 127], "i1"), 7)
        store("meta/wide", draw([-(2**63), -1, 0, 7, 2**53 + 1, 2**63 - 1], ">i8"), 7)
        store("huge", draw([0, 7, 2**53, 2**63, 2**64 - 1], "u8"), 7)
        store("real", draw([-2.5, 0, 0.1, 7, 2.0**53, 2.0**63, np.nan, np.inf], "f8"), 7)
        store("single", draw([-0.5, 0, 7, 2.25, np.nan], "f4"), 7)
        store("flag", draw([False, True], "?"))
        store("images", draw([0, 7, 7, 100, 255], "u1", SAMPLES, 4, 3), 7)
        store("stamps", draw([-(2**63), 7, 2**62, 2**63 - 1], "i8", SAMPLES, 4, 3), 7)
        store("waves", draw([-1.5, 0.25, 7, 7, 3, 3, 100, np.nan], "f4", SAMPLES, 4, 3), 7)
        store("tokens", ragged([-3, 0, 7, 7, 100, 32767], "i2"), 7)
        store("label", draw([0, 1, 2, 7], "i1"), 7, CLASSES)
        store("padded", draw([0, 1, 2, 7, 7], "i1", SAMPLES, 3), 7, CLASSES)
        store("tags", ragged([0, 1, 2, 7], "u1"), 7, CLASSES)
        store("word", draw(WORDS, h5py.string_dtype()), "n/a")
        store("fixed", draw([word.encode() for word in WORDS], "S8"), "n/a")
    samples = {
        mask: [{name: column[mask][row] for name, column in columns.items()} for row in range(SAMPLES)]
        for mask in (False, True)
    }

    def check(text, mask, chunks):
        assert query(path, text, mask=mask, chunks=chunks).tolist() == matches(text, samples[mask])

    return check


def form(template, *parts):
    return st.builds(template.format, *parts)


def one(*texts):
    return st.sampled_from(texts)


def listed(items):
    return st.lists(items, max_size=3).map(lambda texts: f"[{', '.join(texts)}]")


ORDER = one("==", "!=", "<", "<=", ">", ">=")
EQUAL, WITHIN = one("==", "!="), one("in", "not in")
CONSTANTS = one(
    "0", "1", "2", "-3", "7", "100", "255", "2.25", "-0.5", "2**53", "2.0**63", "2**63", "2**64-1"
)
WHOLE = one("small", "signed", "meta.wide", "huge", "flag", "images.sum", "stamps.sum", "tokens.size")
ARRAYS = form(
    "{}{}",
    one("images", "stamps", "waves"),
    one("", "[1]", "[:2]", "[::-2, 1:]", "[:, -1]", "[:0]", "[1][:2]"),
) | form("tokens{}", one("", "[1:]", "[:-1]", "[::-2]", "[-2:][::-1]"))
REDUCTION = one("min", "max", "mean", "sum", "size")
NUMBERS = st.recursive(
    WHOLE
    | one("real", "single", "images[3, -1]", "waves[0][2]", "tokens[0]", "tokens[-2]", "tokens[1:][1]")
    | form("{}.{}", ARRAYS, REDUCTION)
    | form("({} {} {}).{}", ARRAYS, ORDER, CONSTANTS | WHOLE, REDUCTION)
    | form(
        "({} {} {}).{}", ARRAYS, one("+", "-", "*", "//", "%"), one("2", "small", "signed"), one("min", "max")
    )
    | form("({} ** {})", WHOLE, one("0", "2", "3", "-1", "(signed % 5 - 1)")),
    lambda inner: (
        form("({} {} {})", inner, one("+", "-", "*", "/", "//", "%"), inner | CONSTANTS)
        | form("({} {} {})", CONSTANTS, one("-", "/", "%"), inner)
        | form("(-{})", inner)
    ),
    max_leaves=3,
)
CLASS, WORD = one(*map(repr, CLASSES)), one(*map(repr, WORDS))
LABELS, TEXTS = one("label", "padded", "tags"), one("word", "fixed")
TESTS = st.one_of(
    form("{} {} {}", NUMBERS, ORDER, NUMBERS | CONSTANTS),
    form("{} {} {} {} {}", CONSTANTS, ORDER, NUMBERS, ORDER, NUMBERS),
    form("{} {} {}", NUMBERS, WITHIN, listed(CONSTANTS).filter(lambda text: text != "[]")),
    form("{} {} {}", CONSTANTS | WHOLE, WITHIN, ARRAYS) | form("{}.contains({})", ARRAYS, CONSTANTS),
    form("{} {} {}", LABELS, EQUAL, CLASS)
    | form("{} {} {}", one("padded", "tags"), EQUAL | WITHIN, listed(CLASS))
    | form("{} {} {}", CLASS, WITHIN, one("padded", "tags")),
    form("{} {} {}", TEXTS, ORDER | WITHIN, TEXTS | WORD) | form("label {} {}", EQUAL, TEXTS),
    st.just("flag"),
)
CONDITIONS = st.recursive(
    TESTS,
    lambda inner: (
        form("({} {} {})", inner, one("and", "or"), inner)
        | form("({} and {} or {})", inner, inner, inner)
        | form("(not {})", inner)
        | form("(({}) == ({}))", inner, inner)
    ),
    max_leaves=5,
)


@pytest.mark.slow
@settings(max_examples=2 * settings.default.max_examples)
@given(CONDITIONS, st.booleans(), one("auto", "auto", 7, -1, "64B"))
def test_agrees_with_the_oracle(check, expression, mask, chunks):
    for text in expression, f"not {expression}":
        check(text, mask, chunks)
