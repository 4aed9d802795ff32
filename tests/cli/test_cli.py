import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest

import dask_hslab as hs
from dask_hslab.cli import demo, main
from dask_hslab.cli.info import describe_files
from dask_hslab.write.compressions import parse_compression

from ..conftest import in_new_process


@pytest.fixture
def path(write):
    attributes = {"_FillValue": -1, "scale_factor": 0.5}
    path = write(np.array([[2, -1], [4, 12]], "i2"), attrs=attributes, chunks=(1, 2), compression="gzip")
    with h5py.File(path, "r+") as file:
        file.create_dataset("group/\x1b[2Jtext", (1,), h5py.ref_dtype)
        file["gone"] = h5py.SoftLink("/nowhere")
        file["scalar"], file["empty"], file["nan"] = 3, np.zeros((0, 2)), [np.nan, 1]
    return str(path)


def words(capsys):
    return [line.split() for line in capsys.readouterr().out.splitlines()]


def test_info(path, capsys):
    assert main(["info", path]) == 0
    rows = {row[0]: " ".join(row[1:]) for row in words(capsys)}
    assert rows["/x"] == "(2, 2) int16 (1, 2) gzip direct"
    assert rows[r"/group/\x1b[2Jtext"].startswith("(1,) object contiguous none h5py: ")
    assert "nowhere" in rows["/gone"]
    assert main(["info", path, "x"]) == 0
    assert [row[0] for row in words(capsys)] == ["name", "/x"]


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(
    ("units", "calendar", "first", "last"),
    [
        ("days since 2000-01-01", "360_day", "2000-01-02 00:00:00", "2000-02-30 00:00:00"),
        ("hr since 2000-01-01 7:00:00 0:00", "standard", "2000-01-01 08:00:00", "2000-01-03 18:00:00"),
        ("months since 2000-01", "standard", "1 months since 2000-01-01 00:00:00", "59 months since"),
    ],
)
def test_info_shows_dimensions_and_time_ranges(tmp_path, capsys, format, units, calendar, first, last):
    with netCDF4.Dataset(path := str(tmp_path / "a.nc"), "w", format=format) as file:
        file.createDimension("time", 3)
        file.createDimension("lon", 3)
        file.createVariable("tas", "f4", ("lon", "time"))
        file.createVariable("time", "i4", "time").setncatts({"units": units, "calendar": calendar})
        file["time"][:2] = [59, 1]  # the third is never written
    for name in "/", "tas":
        assert main(["info", path, name]) == 0
        printed = capsys.readouterr().out
        assert "(lon: 3, time: 3)" in printed and (f"from {first} to {last}" in printed) == (name == "/")
    main(["info", path, "time", "--json"])
    (time,) = json.loads(capsys.readouterr().out)
    assert time["dimensions"] == ["time"] and time["time_range"][0] == first


def test_info_shows_attributes_on_request_and_as_text(path, capsys):
    with h5py.File(path, "r+") as file:
        file["group"].attrs["\x1b[31m"] = "two\nlines" + "." * 500
    main(["info", path])
    assert "scale_factor" not in capsys.readouterr().out
    main(["info", path, "--attributes"])
    lines = capsys.readouterr().out.splitlines()
    assert "    scale_factor = 0.5" in lines
    (line,) = (line for line in lines if line.startswith(r"    \x1b[31m = 'two\nlines"))
    assert len(line) < 120


def listed(capsys, *arguments):
    assert main(["info", *map(str, arguments), "--json"]) == 0
    return {entry["name"]: entry for entry in json.loads(capsys.readouterr().out, parse_constant=pytest.fail)}


def rows_of(capsys, *arguments):
    assert main(["info", *map(str, arguments)]) == 0
    return {row[0]: " ".join(row[1:]) for row in words(capsys)[1:]}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "/a /a/b /a/b/x /a/empty /a.b"),
        (["--depth", "1"], "/a /a.b"),
        (["a", "--depth", "1"], "/a /a/b /a/empty"),
        (["./a/b/"], "/a/b /a/b/x"),
        (["a", "--depth", "0"], "/a"),
    ],
)
def test_info_takes_a_group_and_a_depth(tmp_path, capsys, arguments, expected):
    with h5py.File(path := tmp_path / "a.h5", "w", track_order=True) as file:
        file["a.b"] = file["a/b/x"] = [1]
        file.create_group("a/empty")
    assert list(rows_of(capsys, path, *arguments)) == expected.split()
    assert [name for name in listed(capsys, path, *arguments) if name != "/"] == expected.split()


def test_info_shows_the_values_of_scalars(tmp_path, capsys):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update(whole=3, small=np.float32(0.01), nan=np.nan, text="a\x1bé", long="a" * 500, vector=[1])
        file["nan"].attrs["limits"] = [np.nan, -np.inf]
    rows = rows_of(capsys, path, "-a")
    for name, text in {"/whole": "3", "/small": "0.01", "/nan": "nan", "/text": r"'a\x1bé'"}.items():
        assert rows[name].endswith(f" = {text}")
    assert rows["limits"] == "= [nan, -inf]" and len(rows["/long"]) < 200 and "=" not in rows["/vector"]
    values = {name: entry["value"] for name, entry in listed(capsys, path).items() if "value" in entry}
    assert values == {"/whole": 3, "/small": 0.01, "/nan": "nan", "/text": "a\x1bé", "/long": "a" * 500}


def test_info_marks_virtual_datasets_and_lists_a_group_once(write, capsys):
    path = write([1, 2])
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource(".", "x", (2,))
    with h5py.File(path, "r+") as file:
        file.create_virtual_dataset("v", layout)
        group = file.create_group("g")
        for _ in range(40):  # 2**40 paths
            group["b"] = group.create_group("a")
            group = group["a"]
        group["root"] = file
    rows = rows_of(capsys, path)
    assert rows["/v"].endswith("virtual") and "virtual" not in rows["/x"]
    assert rows["/g/b"].endswith("same as /g/a") and len(rows) == 84
    assert listed(capsys, path)["/v"]["virtual"] is True


@pytest.mark.parametrize("reader", ["auto", "h5py"])
def test_info_marks_links_and_enters_those_that_lead_out_of_the_listing(write, capsys, reader):
    write([1], "other.h5")
    with h5py.File(path := write([1, 2]), "r+") as file:
        file["z/y"] = [3]
        file["a/data"], file["a/group"] = h5py.SoftLink("/x"), h5py.SoftLink("/z")
        file["b"] = h5py.ExternalLink("other.h5", "/")
    rows = rows_of(capsys, path, "--hint", f"reader={reader}")
    assert list(rows) == ["/a", "/a/data", "/a/group", "/b", "/b/x", "/x", "/z", "/z/y"]
    for name, link in {"/a/data": "/x", "/a/group": "/z", "/b": "other.h5:/"}.items():
        assert rows[name].endswith(f"-> {link}") and listed(capsys, path)[name]["link"] == link
    assert list(rows_of(capsys, path, "a")) == ["/a", "/a/data", "/a/group", "/a/group/y"]


def test_info_goes_on_after_a_group_that_cannot_be_listed(tmp_path, capsys):
    with h5py.File(path := tmp_path / "a.h5", "w", libver="earliest") as file:
        file["a/x"] = file["b/x"] = [1]
    before, _, after = path.read_bytes().rpartition(b"SNOD")
    path.write_bytes(before + b"????" + after)
    rows = rows_of(capsys, path)
    assert len(rows) == 3 and sum("damaged" in row for row in rows.values()) == 1


def test_info_reads_many_groups_together(tmp_path, capsys):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for number in range(300):
            file[f"{number}/raw/x"] = [number]
    before = hs.counters()
    assert len(rows_of(capsys, path)) == 900
    assert (hs.counters() - before).bytes_read < 10 * path.stat().st_size


def test_info_shows_the_axes_that_nexus_names(write, capsys):
    with h5py.File(path := write([[1, 2]], "a.h5"), "r+") as file:
        file.update(row=[0], column=[0, 1])
        file.attrs.update(NX_class="NXdata", signal="x", axes=["row", "column"])
    assert rows_of(capsys, path)["/x"].startswith("(row: 1, column: 2)")


@pytest.mark.parametrize("as_json", [False, True])
def test_info_prints_as_it_goes(tmp_path, as_json):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for number in range(600):
            file.create_group(f"a/{number}")
        file.create_dataset("z", data=[1], chunks=True).attrs["units"] = "days since 2000-01-01"
    before = hs.counters()
    output = describe_files(str(path), "/", None, False, as_json, {}, None)
    lines = next(output)
    assert len(lines) > 1 and (hs.counters() - before).chunks_decoded == 0
    lines += itertools.chain(*output)
    assert (hs.counters() - before).chunks_decoded == 1  # the time has now been read
    assert len(json.loads("".join(lines)) if as_json else lines[1:]) == 603


def test_info_of_several_files_is_one_json_list(write, capsys):
    paths = [str(write([1], f"{number}.h5")) for number in range(2)]
    assert main(["info", paths[0].replace("0.h5", "?.h5"), "x", "--json"]) == 0
    assert [entry["file"] for entry in json.loads(capsys.readouterr().out)] == paths


def test_info_as_json(path, capsys):
    record = np.array((1, b"a"), [("n", "i4"), ("s", "S2")])
    odd = {
        "nan": np.nan,
        "small": np.float32(0.01),
        "record": record,
        "none": h5py.Empty("f4"),
        "del": "\x7f\x9b",
    }
    with h5py.File(path, "r+") as file:
        file.attrs.update(odd | {"table": [[1, 2], [3, 4]], "big": np.uint64(2**64 - 1)})
    assert main(["info", path, "--json", "-a"]) == 0
    listed = {
        each.pop("name"): each for each in json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    }
    assert listed["/x"] == {
        "file": path,
        "kind": "dataset",
        "shape": [2, 2],
        "type": "int16",
        "fields": None,
        "chunks": [1, 2],
        "filters": ["gzip"],
        "reader": "direct",
        "reason": None,
        "attributes": {"_FillValue": -1, "scale_factor": 0.5},
    }
    assert listed["/"]["attributes"] == {
        "nan": "nan",
        "small": 0.01,
        "record": {"n": 1, "s": "a"},
        "none": None,
        "del": "\x7f\x9b",
        "table": [[1, 2], [3, 4]],
        "big": 2**64 - 1,
    }
    assert (listed["/gone"]["kind"], listed["/group/\x1b[2Jtext"]["reader"]) == ("unreadable", "h5py")


def test_info_cuts_a_wide_record_type_and_lists_its_fields_by_name(write, capsys):
    path = str(write(np.zeros(2, [(f"column{number}", "f4") for number in range(32)])))
    main(["info", path])
    _, row = capsys.readouterr().out.splitlines()
    assert "32 fields: column0, column1," in row and len(row) < 100
    main(["info", path, "x"])
    assert words(capsys)[-1] == [".column31:", "float32"]


def test_help_names_every_compression(capsys):
    with pytest.raises(ValueError, match="compression is one of") as refusal:
        parse_compression("rar")
    names = set(re.findall(r"\w{3,}", str(refusal.value))) - {"compression", "one", "and", "not", "rar"}
    with pytest.raises(SystemExit):
        main(["copy", "--help"])
    assert "bitshuffle" in names
    assert names <= set(re.findall(r"\w+", capsys.readouterr().out))


def test_help_and_version_import_nothing_heavy():
    printed = in_new_process("""
        import contextlib, sys
        from dask_hslab.cli import main
        for arguments in ["--version"], ["--help"], ["check", "--help"]:
            with contextlib.suppress(SystemExit):
                main(arguments)
        print("imported:", *{"dask", "h5py", "numpy"} & sys.modules.keys())
    """)
    assert "usage: dask-hslab check" in printed and printed.endswith("imported:\n")


def test_info_imports_no_library_that_it_does_not_need(write):
    path = str(write(3, attrs={"units": "m"}))
    printed = in_new_process(f"""
        import sys
        from dask_hslab.cli import main
        main(["info", {path!r}, "-a"])
        print("imported:", *{{"dask.array", "h5py", "xarray", "cftime", "fsspec"}} & sys.modules.keys())
    """)
    assert "= 3" in printed and printed.endswith("imported:\n")


@pytest.mark.parametrize(
    "spelling", ["18446744073709551615", "0xFFFFFFFFFFFFFFFF", " 18_446_744_073_709_551_615"]
)
def test_a_placeholder_keeps_every_digit(write, capsys, spelling):
    path = str(write(np.array([2**64 - 1, 2**64 - 2, 0], "u8")))
    assert main(["query", path, "x > 0", "--placeholder", spelling]) == 0
    assert words(capsys) == [["1"]]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], "0 1"), (["--mask", "--scale"], "0 1"), (["--no-scale"], "0"), (["--raw"], "0 2")],
)
def test_a_query_masks_and_unpacks_unless_told_not_to(write, capsys, flags, expected):
    path = write(np.int16([2, 4, -1]), attrs={"_FillValue": np.int16(-1), "scale_factor": 0.5})
    assert main(["query", str(path), "x < 3", *flags]) == 0
    assert capsys.readouterr().out.split() == expected.split()


def test_placeholders_of_both_kinds(write, capsys):
    path = str(write([b"NA", b"1", b"b", b"c", b"d"]))
    with h5py.File(path, "r+") as file:
        file["y"] = [0, 0, -1e30, 1, 0]
    given = [f"--placeholder={each}" for each in ("NA", "'1'", "\N{MINUS SIGN}1e30")]
    assert main(["query", path, "x != '' and y < 5", *given]) == 0
    assert words(capsys) == [["3"], ["4"]]


@pytest.mark.parametrize("spelling", ["4,294,967,295", "-999,9", "2**32-1", "2^32-1", "1 2"])
def test_a_placeholder_that_is_nearly_a_number_is_refused(path, capsys, spelling):
    with pytest.raises(SystemExit):
        main(["query", path, "nan > 0", f"--placeholder={spelling}"])
    assert "not one plain number" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["x"], "3 1 1.0 6.0 3.0"),
        (["x", "--raw"], "4 0 -1 12 4.25"),
        (["x", "--placeholder", "12"], "3 1 -0.5 2.0 0.8333333333333334"),
        (["x", "--raw", "--placeholder", "-1", "--placeholder", "0xC"], "2 2 2 4 3.0"),
        (["scalar"], "1 0 3 3 3.0"),
        (["empty"], "0 0 - - -"),
        (["nan"], "1 1 1.0 1.0 1.0"),
    ],
)
def test_stats(path, capsys, arguments, expected):
    assert main(["stats", path, *arguments]) == 0
    assert dict(words(capsys)) == dict(
        zip(["count", "missing", "min", "max", "mean"], expected.split(), strict=True)
    )


def test_stats_on_a_cluster_with_a_bar_on_a_terminal(path, cluster, capsys, monkeypatch, decoded):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["stats", path, "x", "--scheduler", cluster.scheduler_address, "--hint", "block_size=4"]) == 0
    printed = capsys.readouterr()
    assert "mean     3.0" in printed.out and "100% 2 of 2" in printed.err
    assert decoded == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["info", "gone.h5"],
        ["stats", "data.h5", "y"],
        ["stats", "data.h5", "group"],
        ["query", "data.h5", "x >"],
    ],
    ids=" ".join,
)
def test_a_failure_is_one_line(path, arguments):
    command = [Path(sys.executable).with_name("dask-hslab"), *arguments]
    result = subprocess.run(command, cwd=Path(path).parent, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert arguments[1] in result.stderr


def test_the_demo_checks_its_answer(capsys, monkeypatch):
    for name, value in {"_DAYS": 3, "_GRID": (4, 6), "_RUNS": 2, "_FRAMES": (2, 8, 8)}.items():
        monkeypatch.setattr(demo, name, value)
    assert main(["demo"]) == 0
    assert capsys.readouterr().out.count("values agree") == 2
    monkeypatch.setattr(demo, "from_hdf", lambda *arguments, read=demo.from_hdf: read(*arguments) + 1)
    assert main(["demo"]) == 1
