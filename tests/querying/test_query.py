"""The language, case by case, and what it refuses."""

import pickle

import h5py
import numpy as np
import pytest

from dask_hslab import query


def sequences(rows, dtype):
    data = np.empty(len(rows), h5py.vlen_dtype(np.dtype(dtype)))
    for number, row in enumerate(rows):
        data[number] = np.array(row, dtype)
    return data


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("query") / "train.h5"
    with h5py.File(path, "w") as file:
        file["x"] = np.array([0, 100, 200, 255], "u1")
        file["big"] = np.array([2**63 - 1, -(2**63), 2**53 + 1, -1], "i8")
        file["bigger"] = np.array([2**63, 2**63, 2**53, 2**64 - 1], "u8")
        file["score"] = np.array([0.1, 0.5, np.nan, 0], "f4")
        file["flag"] = [True, False, True, False]
        file["column"] = [[1], [2], [3], [4]]
        file["images"] = np.arange(24, dtype="u1").reshape(4, 2, 3)
        file["labels"] = np.array([5, 9, 5, 2], h5py.enum_dtype({"cat": 5, "dog": 9, "eel": 2}, "i1"))
        file["guess"] = [1, 0, 0, 2]
        file["guess"].attrs["class_names"] = np.array([b"dog", b"cat", b"eel"])
        file["birds"] = [0, 1, 2, 3]
        file["birds"].attrs["class_names"] = ["crane", "owl", "crane"]
        file["tags"] = sequences([[0], [1, 0, 1], [], [1]], "i4")
        file["tags"].attrs["class_names"] = ["cat", "dog"]
        file["tokens"] = sequences([[1, 2], [], [3], [1, 2, 3]], "i2")
        file.create_dataset("unwritten", (4,), h5py.vlen_dtype("f4"))
        file["tracks"] = sequences([[1], [2, 3], [], [4], [5], [], [6], [7, 8]], "f4").reshape(4, 2)
        file["name"] = ["cat", "a`b", "é", "#"]
        file["fixed"] = np.array([b"cat", b"ca", "é".encode(), b"\xff"], "S4")
        file["words"] = [["a", "b"], ["b", "a"], ["a", "a"], ["c", "ab"]]
        file["meta/year"] = [2019, 2020, 2021, 2022]
        file["meta/size"] = file["mean"] = file["odd name.1"] = file["tick`"] = [1, 2, 3, 4]
        file["\N{MICRO SIGN}"], file["\N{GREEK SMALL LETTER MU}"] = [1, 0, 0, 0], [0, 1, 0, 0]
        record = [("size", ">i4"), ("box", "f4", (2, 2)), ("who", h5py.string_dtype()), ("at", [("x", "i1")])]
        file["table"] = np.array([(n, [[n, 1], [2, -n]], "ab"[n % 2], (-n,)) for n in range(4)], record)
        file["class"] = file["meta/lambda"] = file["class\N{MIDDLE DOT}é"] = [1, 2, 3, 4]
        file["one_hot"] = np.eye(2, dtype=bool)[[0, 1, 1, 0]]
        file["scores"] = [[0.9, 0.1], [0.0, 1.0], [0.4, 0.6], [1.0, 0.0]]
        file["decimal"] = [[1.0], [0.0], [0.0], [1.0]]
        for name in ("one_hot", "scores", "decimal"):
            file[name].attrs["class_names"] = ["dog", "cat"]
        file["short"], file["scalar"], file["waves"] = [1, 2, 3], 1, np.zeros(4, complex)
    return path


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("labels == 'cat' and images.mean > 5 and meta.year >= 2020", [2]),
        ("x + 100 == 300", [2]),
        ("flag or 1 / images[:0].size > 0 or not 1 % (images.shape[0] - 2) == 1", [0, 2]),
        ("(images + 1 // images[:0].size).max > 0 or (1 / images[:0].size).sum < 1", []),
        ("class > 1 and meta.lambda < 4 and class\N{MIDDLE DOT}é != 2 and name != 'class'", [2]),
        ("one_hot[1] and scores[1] > 0.7", [1]),
        ("decimal == 'cat'", [0, 3]),
        ("name == 'e\N{COMBINING ACUTE ACCENT}'", []),
        ("-x < -200 or x * x == 10000", [1, 3]),
        ("big + 1 == 2**63", [0]),
        ("big * big == 2**126 and -big > 0", [1]),
        ("big < bigger", [0, 1, 3]),
        ("big > 2.0**53", [0, 2]),
        ("big in [2.0**53, 2**64 - 1, -2**63]", [1]),
        ("x < 10**400 and score < 10**400", [0, 1, 3]),
        ("2 ** x == 2**200", [2]),
        ("x ** -1 == 0.01", [1]),
        ("3 ** bigger > 0 and bigger < 9 or True", [0, 1, 2, 3]),
        ("images.max > 99 and 3 ** bigger > 0", []),
        ("1 / x > 0 or not 1 // x > 0 or 1 % x == 0", [1, 2, 3]),
        ("score == 0.1", [0]),
        ("score > 0.1", [1]),
        ("-score in [-0.1, 1e-60]", [0]),
        ("score != score", [2]),
        ("not score < 1", [2]),
        ("flag", [0, 2]),
        ("flag + (x > 0) == 2", [2]),
        ("flag == False", [1, 3]),
        ("column > 2", [2, 3]),
        ("100 <= x < 255", [1, 2]),
        ("200 in [x, x + 100]", [1, 2]),
        ("x not in (0, 255)", [1, 2]),
        ("x in []", []),
        ("x.max == 100 and x.mean == x.sum and x.size == 1", [1]),
        ("images[1, 2] == 11", [1]),
        ("images[..., [2, 0]][0] == [8, 6]", [1]),
        ("images.shape == (2, 3) and images.shape[-1] == 3 and images.size == 6", [0, 1, 2, 3]),
        ("images.shape == [2]", []),
        ("images.contains(13) or 0 in images", [0, 2]),
        ("(4 < images < 9).sum == 3", [1]),
        ("(images - images.mean).max == 2.5 and (images * 100)[1, 0] == 900", [1]),
        ("(images in [0, 23]).max", [0, 3]),
        ("labels in ['dog', 'eel']", [1, 3]),
        ("labels == 5 and 'cat' in labels and labels == ['cat']", [0, 2]),
        ("labels == guess", [0, 1, 3]),
        ("labels == name", [0]),
        ("birds == 'crane'", [0, 2]),
        ("birds not in ['owl', 3]", [0, 2]),
        ("tags == 'cat'", [0, 1]),
        ("tags != 'cat'", [2, 3]),
        ("tags == ['cat', 'dog']", [1]),
        ("tags == []", [2]),
        ("tags[0] == 'dog'", [1, 3]),
        ("labels in tags", [0, 1]),
        ("tokens == [1, 2]", [0]),
        ("tokens != [1, 2]", [1, 2, 3]),
        ("tokens.sum == 0 and tokens.shape == [0]", [1]),
        ("tokens.min > 0 or not tokens.min > 0", [0, 2, 3]),
        ("tokens[10**30] > 0 or tokens[::10**30].sum == 3", [2]),
        ("(tokens * tokens).sum == 14", [3]),
        ("(tokens - tags).sum == 0 and tokens.size == tags.size", []),
        ("unwritten.size == 0", [0, 1, 2, 3]),
        ("tracks[1].size == 2 and tracks[1, -1] > 3", [3]),
        ("name == 'a`b' or name == '#' # `", [1, 3]),
        ("name == 'é' and fixed == name and `odd name.1` == 3", [2]),
        ("fixed == 'ca' 't' or fixed == r'''ca'''", [0, 1]),
        ("fixed == 'ca\\0'", []),
        ("'ca' in fixed and fixed.size == 3", [0]),
        ("words == 'b'", [0, 1]),
        ("words == ['a']", [2]),
        ("meta.size == 2 and mean.mean == 2 and meta.size.size == 1", [1]),
        ("`meta/year` == `meta`.`year` and not`tick```>1", [0]),
        ("\N{MICRO SIGN} == 1", [0]),
        ("\n  x > 0  # bright\n\tand x \\\n < 255\n", [1, 2]),
        ("table.size == 2 and table.at.x == -2", [2]),
        ("table.box[1, 1] == -3 or table.box[0].sum == 1", [0, 3]),
        ("table.who == 'b'", [1, 3]),
        pytest.param(" or ".join(f"x == {n}" for n in range(200, 5200)), [2, 3], id="long chain"),
        pytest.param(f"x in {list(range(101, 10_101))}", [2, 3], id="long list"),
        pytest.param("not " * 100 + "flag", [0, 2], id="deepest not"),
        pytest.param("(" * 100 + "flag" + ")" * 100, [0, 2], id="deepest parentheses"),
        pytest.param("(flag and (x > 200 or " * 49 + "flag" + "))" * 49, [0, 2], id="deepest logic"),
    ],
)
def test_selects(path, expression, expected):
    rows = query(path, expression)
    assert (rows.tolist(), rows.dtype) == (expected, np.int64)


def test_the_tallest_expression_pickles(path):
    flags = query(path, "(" * 78 + "flag" + " != flag)" * 78, lazy=True)
    assert pickle.loads(pickle.dumps(flags)).compute().tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("expression", "problem", "column"),
    [
        ("", "empty", 1),
        ("x > > 1", "syntax error", 5),
        ("  x >", "syntax error", 6),
        ("x = 1", "; use ==", 3),
        ("flag && flag", "; use and", 7),
        ("flag OR flag", "; use or", 6),
        ("!flag", "; use not", 1),
        ("odd name > 1", "backticks", 5),
        ("2theta > 1", "backticks", 1),
        ("lambda: flag", "syntax error", 7),
        ("len(tokens) > 1", "write x.size", 1),
        ("(images > 1).all", "use .min", 14),
        ("one_hot == 'cat'", "scores[1] > 0.5", 12),
        ("'cat' in scores", "scores[1] > 0.5", 10),
        ("name == 'a", "syntax error", 9),
        ("name == '\\N{nothing}'", "syntax error", 9),
        ("`x > 1", "syntax error", 1),
        ("x > 1\0", "syntax error", 6),
        ("name == '\0'", "syntax error", 9),
        ("x ≥ 1", "syntax error", 3),
        ("name == 'ééé' and imags.max > 1", "did you mean 'images'", 19),
        ("meta.yaer > 1", "did you mean 'year'", 6),
        ("meta > 1", "is a group", 1),
        ("table > 1", "holds records", 1),
        ("table.whom == 'a'", "did you mean 'who'", 7),
        ("labels in ['cat', 'dgo']", "no class 'dgo'; did you mean 'dog'", 19),
        ("labels < 'dog'", "no order", 10),
        ("'dog' >= labels", "no order", 1),
        ("labels < guess", "no order", 10),
        ("x == 'cat'", "cannot be compared", 6),
        ("name == 1", "cannot be compared", 9),
        ("name + 'a' == 'b'", "numbers are needed", 1),
        ("x > short", "'short' has 3 samples, and 'x' has 4", 5),
        ("x > scalar", "no axis of samples", 5),
        ("waves == 0", "complex128", 1),
        ("x + 1", "one truth value a sample", 1),
        ("images > 1", "one truth value a sample", 1),
        ("flag and images == 1", "one truth value a sample", 1),
        ("[flag]", "one truth value a sample", 1),
        ("flag and x", "a truth value is needed", 10),
        ("1 < 2", "names no dataset", 1),
        ("(images + tokens).sum > 0", "do not pair up", 2),
        ("tracks.sum > 0", "index one of them", 1),
        ("x == [1]", "use in", 6),
        ("x in [[1]]", "single values", 7),
        ("x in 5", "use a list", 6),
        ("images.men > 1", "did you mean 'mean'", 8),
        ("x.__class__ == 1", "no attribute", 3),
        ("images.mean() > 1", "without parentheses", 1),
        ("open('f') == 1", "the only call", 1),
        ("images.contains(1, 2)", "the only call", 1),
        ("(x > 1) & flag", "use and", 9),
        ("~flag", "use not", 1),
        ("x is 1", "use ==", 3),
        ("x == None", "None is not part", 6),
        ("x == 1j", "1j is not part", 6),
        ("name == b'a'", "bytes", 9),
        ("name == f'{x}'", "JoinedStr", 9),
        ("flag if flag else flag", "IfExp", 1),
        ("[n for n in x]", "ListComp", 1),
        ("images[2].sum > 0", "out of range for axis 0 of length 2", 8),
        ("images[0, 0, 0] > 0", "too many indices", 8),
        ("tokens[0, 0] > 0", "too many indices", 8),
        ("images[x].sum > 0", "same for all samples", 8),
        ("tokens[::0].sum > 0", "cannot be zero", 8),
        ("x[0] > 0", "cannot be indexed", 3),
        ("x > 1 // 0", "divides by zero", 5),
        ("x > 9**9**9", "too large", 5),
        ("x > 10**1000 * 10**1000", "too large", 5),
        pytest.param("flag" + " " * 99_997, "over 100,000 characters", 100_001, id="long"),
        pytest.param("not " * 101 + "flag", "nested over 100", 405, id="deep not"),
        pytest.param("(" * 5000 + "flag" + ")" * 5000, "nested over 100", 101, id="deep parentheses"),
        pytest.param("-" * 90_000 + "x", "nested over 100", 1, id="parser out of stack"),
        pytest.param("x" + "+x" * 40_000, "nested over 100", 1, id="parser out of recursion"),
        pytest.param("(0 < " * 40 + "x" + " < 9)" * 40, "too complex", 122, id="doubling"),
    ],
)
def test_refuses_before_reading(path, decoded, expression, problem, column):
    with pytest.raises(ValueError, match=r"train\.h5") as caught:
        query(path, expression)
    message = str(caught.value).splitlines()[0]
    assert problem in message
    assert f", at column {column}: " in message
    assert message.count("train.h5") == 1
    assert not decoded


@pytest.mark.parametrize("expression", ["nothing > 1", "labels == 'cow'", "table.nothing > 1"])
def test_an_unknown_name_is_a_key_error_too(path, expression):
    with pytest.raises(KeyError) as caught:
        query(path, expression)
    assert str(pickle.loads(pickle.dumps(caught.value))).startswith("query of ")


def test_an_error_points_at_its_place_in_plain_text(path):
    with pytest.raises(ValueError, match="at line 2, column 31: there is no class") as caught:
        query(path, "flag and\nname == '猫\x1b[2J' and labels == '\x07'\nor flag")
    assert str(caught.value).split("\n")[1:] == [
        "    name == '猫\\x1b[2J' and labels == '\\x07'",
        " " * 38 + "^",
    ]
    assert "\x07" not in str(caught.value)


@pytest.mark.parametrize(
    ("expression", "problem"),
    [("flag and 3 ** bigger > 0", "too large"), ("flag and (tokens - tags).sum > 0", "differ in length")],
)
def test_what_only_the_data_shows_is_an_error_with_its_place(path, expression, problem):
    with pytest.raises(ValueError, match=rf"at column 1[01]: .*{problem}"):
        query(path, expression)


@pytest.mark.parametrize(
    ("arguments", "error", "problem"),
    [
        ({"maks": True}, TypeError, "did you mean 'mask'"),
        ({"progress": "bar"}, TypeError, "progress is"),
        ({"progress": True, "lazy": True}, ValueError, "no progress"),
        ({"chunks": (2, 2, 2)}, ValueError, "does not fit"),
        ({"group": "mtea"}, KeyError, "did you mean 'meta'"),
        ({"dtype": complex}, ValueError, "real numbers"),
    ],
)
def test_refuses_bad_arguments(path, arguments, error, problem):
    with pytest.raises(error, match=problem):
        query(path, "x > 0", **arguments)


def test_names_start_at_the_group(path):
    assert query(path, "year > 2020 and `/flag`", group="meta").tolist() == [2]
    with h5py.File(path) as file:
        assert query(file["meta"], "year > 2020").tolist() == [2, 3]
        assert query(file["meta/year"], "year > 2020").tolist() == [2, 3]
        assert query(file, "year > 2020", group="/meta").tolist() == [2, 3]


@pytest.mark.parametrize(
    ("expression", "options", "expected"),
    [
        ("not x == 0 and name != '#'", {"placeholder": 100}, [2]),
        ("x < 255 and name != '#'", {"placeholder": [100, "cat"]}, [2]),
        ("not table.who == 'a' or table.size > 0", {"placeholder": ["b", 3]}, [1, 2]),
        ("tokens.min == 2 and tokens.size == 3", {"placeholder": 1}, [3]),
        ("x != x and labels == 'dog' and name != ''", {"placeholder": 100, "mask": "nan"}, [1]),
        ("score == 0 and fixed == 'ca'", {"dtype": "i4", "placeholder": np.nan}, [1]),
        ("x == 0 and fixed == 'cat'", {"dtype": str}, [0]),
    ],
)
def test_options_apply_to_the_datasets_that_they_fit(path, expression, options, expected):
    assert query(path, expression, **options).tolist() == expected


def test_files_are_joined_and_each_is_unpacked_by_its_own(tmp_path):
    for number, factor in (2, 1.0), (10, 10.0):
        with h5py.File(tmp_path / f"part{number}.h5", "w") as file:
            file["x"], file["tokens"] = [1, 2, 3], sequences([[1, 1], [2], [1, 2]], "i2")
            file["x"].attrs["scale_factor"] = file["tokens"].attrs["scale_factor"] = factor
            file["uneven"] = np.zeros(2 if number == 2 else 4)
    source = tmp_path / "part*.h5"
    assert query(source, "x in [2, 3, 30] and tokens.sum == x", scale=True).tolist() == [1, 2, 5]
    assert query(source, "x.sum == 60", scale=True, stack=True).tolist() == [1]
    with pytest.raises(ValueError, match=r"differ in length in '.*part2\.h5'"):
        query(source, "x > uneven", scale=True)


def test_no_samples(write):
    path = write(np.zeros((0, 3)))
    assert query(path, "x.sum > 0").tolist() == []
    assert query(path, "x.sum > 0", lazy=True).compute().shape == (0,)


@pytest.mark.parametrize(("dtype", "length"), [("u1", 2**23 + 2**16), ("u2", 2**15 + 1), ("i2", 2**16 + 1)])
def test_sums_do_not_wrap(write, dtype, length):
    extreme = np.iinfo(dtype).min or np.iinfo(dtype).max
    path = write(np.full((1, length), extreme, dtype))
    assert query(path, f"x.sum == {extreme * length} and x.mean == {extreme}").tolist() == [0]


def test_one_hot_integers_are_not_taken_for_labels(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update(one_hot=np.eye(3, dtype="u1"), labels=[[0, 2, 2], [1, 1, 0], [2, 2, 2]])
        for dataset in file.values():
            dataset.attrs["class_names"] = ["dog", "cat", "eel"]
    assert query(path, "labels == 'cat' and one_hot[1] == 1").tolist() == [1]
    with pytest.raises(ValueError, match="is indexed"):
        query(path, "one_hot == 'cat'")


def test_a_placeholder_goes_to_the_datasets_that_can_hold_it(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update(small=np.uint8([255, 1, 2]), year=[2020, -1, 2021])
    assert query(path, "small > 0 and year < 2021", placeholder=-1).tolist() == [0]
    with pytest.raises(ValueError, match=r"small.*uint8, cannot hold placeholder=-1"):
        query(path, "small > 0", placeholder=-1)
