"""Any archive, opened with any arguments, is what xarray makes of it, but for what the manual lists."""

import itertools
import re
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import Phase, assume, event, given, note, settings
from hypothesis import strategies as st

import dask_hslab as hs

from ..archives import examples

# Each holds quarters from 0 to 50 exactly.
PACKINGS = [
    {},
    {"dtype": "f4", "_FillValue": np.float32(-1)},
    {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -32767},
    {"dtype": "i2", "scale_factor": np.float32(0.125), "add_offset": np.float32(3), "_FillValue": 32767},
]
CLOCKS = [
    {"units": "hours since 2000-01-01", "dtype": "i4"},
    {"units": "days since 1999-12-31 18:00", "dtype": "f8"},
    {"units": "minutes since 1990-1-1", "dtype": "f8"},
]
FORMATS = [{"engine": "netcdf4"}, {"engine": "h5netcdf"}, {"engine": "netcdf4", "format": "NETCDF3_64BIT"}]
PREPROCESS = {
    "copy": lambda dataset: dataset.copy(),
    "select": lambda dataset: dataset.isel(x=[1, 0]).rename(x="lon").transpose("lon", ...),
    "compute": lambda dataset: dataset.assign(
        {name: dataset[name] * 2 for name in "ab" if name in dataset.variables}
    ),
    "load": lambda dataset: dataset.load(),
}
YS = {"rising": [0.5, 1.5, 2.5, 3.5], "falling": [3.5, 2.5, 1.5, 0.5], "names": ["a", "b", "cc", "ddd"]}


class Archive(NamedTuple):
    rows: list  # nested lists of datasets
    concat_dim: list  # as combine="nested" takes it
    is_labelled: bool  # whether coordinates alone tell where each file belongs
    is_alike: bool  # whether all files are stored in one way


def whole(calendar, ys):
    values = np.random.default_rng(0).integers(200, size=(4, 4, 2)) / 4
    values[1, 2, 0] = np.nan
    edges = xr.date_range("2000", periods=5, freq="6h", calendar=calendar, use_cftime=calendar == "noleap")
    variables = {
        "a": (("time", "y", "x"), values, {"units": "K"}),
        "b": (("y", "time"), values[:, :, 1].T),
        "land": (("y", "x"), np.eye(4, 2, dtype="i4"), {"long_name": "land"}),
        "edges": (("time", "ends"), np.stack([edges[:-1], edges[1:]], axis=1)),
    }
    coordinates = {
        "time": ("time", edges[:-1], {"bounds": "edges"}),
        "y": ys,
        "x": ("x", [10.0, 20.0], {"axis": "X"}),
        "height": 2.0,
    }
    return xr.Dataset(variables, coordinates, {"title": "generated"})


@st.composite
def archives(draw):
    calendar = draw(st.sampled_from(["standard", "noleap"]))
    dataset = whole(calendar, YS[draw(st.sampled_from(list(YS)))])
    dataset = dataset.drop_vars(draw(st.sets(st.sampled_from(["land", "edges", "height"]))))
    if "edges" not in dataset:
        del dataset.time.attrs["bounds"]
    borders = [0, *sorted(draw(st.sets(st.integers(1, 3), min_size=1, max_size=2))), 4]
    spans = list(itertools.starmap(slice, itertools.pairwise(borders)))

    def in_time(part):
        return [part.isel(time=span) for span in spans]

    layout = draw(st.sampled_from(["variables", "tiles", "members", "steps", "shifted", "ragged", "series"]))
    event(layout)
    is_alike = draw(st.booleans())
    if layout == "variables":
        return Archive([in_time(dataset.drop_vars(name)) for name in "ab"], [None, "time"], True, is_alike)
    if layout == "tiles":
        halves = dataset.isel(y=slice(2)), dataset.isel(y=slice(2, None))
        return Archive([in_time(half) for half in halves], ["y", "time"], True, is_alike)
    if layout == "members":
        member = draw(st.sampled_from(["member", pd.Index([3, 1], name="member")]))
        members = dataset, dataset.assign(b=dataset.b.copy(data=dataset.b.values[::-1]))
        return Archive([in_time(part) for part in members], [member, "time"], False, is_alike)
    if layout == "steps":
        return Archive([dataset.isel(time=step) for step in range(3)], ["time"], False, is_alike)
    parts = in_time(dataset)
    if layout == "shifted":
        parts[-1] = parts[-1].assign_coords(x=parts[-1].x.copy(data=[10.0, 21.0]))
    if layout == "ragged":
        parts[-1] = parts[-1].drop_vars("b")
    if "land" in dataset and draw(st.integers(0, 3)) == 0:
        parts[-1]["land"] = parts[-1].land.copy(data=1 - parts[-1].land.values)
    return Archive(parts, ["time"], True, is_alike)


def written(draw, archive, folder, group):
    """Return nested lists of paths. The files' attributes differ in part."""
    storages = st.tuples(*map(st.sampled_from, (PACKINGS, CLOCKS, FORMATS[: 2 if group else 3])))
    usual, numbers = draw(storages), itertools.count()

    def write(item):
        if isinstance(item, list):
            return list(map(write, item))
        number = next(numbers)
        packing, clock, options = usual if archive.is_alike else draw(storages)
        dataset = item.copy(deep=True).assign_attrs(number=number)
        if "a" in dataset:
            dataset["a"].attrs["comment"] = f"file {number // 2}"
        encoding = {name: dict(packing) for name in "ab" if name in dataset}
        encoding |= {name: dict(clock) for name in ("time", "edges") if name in dataset.variables}
        if dataset.y.dtype.kind == "U":  # as netCDF-3 must
            encoding["y"] = {"dtype": "S1"}
        dataset.to_netcdf(path := str(folder / f"{number}.nc"), encoding=encoding, group=group, **options)
        return path

    return write(archive.rows)


def flat(paths):
    return [path for item in paths for path in (flat(item) if isinstance(item, list) else [item])]


def calls(archive, paths):
    optional = {
        "data_vars": st.sampled_from([None, "minimal", "all", "different"]),
        "coords": st.sampled_from(["minimal", "all", "different"]),
        "compat": st.sampled_from(["equals", "no_conflicts", "broadcast_equals", "override", "identical"]),
        "join": st.sampled_from(["exact", "outer", "inner", "left", "right", "override"]),
        "combine_attrs": st.sampled_from(["override", "drop", "drop_conflicts", "no_conflicts", "identical"]),
        "attrs_file": st.sampled_from(flat(paths)),
        "preprocess": st.sampled_from(list(PREPROCESS)),
        "drop_variables": st.sampled_from(["land", ["height", "absent"]]),
        "decode_coords": st.sampled_from([True, False, "all"]),
        "chunks": st.sampled_from([None, {}, -1, {"y": 1}]),
        "parallel": st.just(False),
        "errors": st.just("warn"),
    }
    if archive.is_alike:  # else we convert what xarray would join as it is stored
        optional["mask_and_scale"] = st.booleans()
        optional["decode_times"] = st.sampled_from([False, xr.coders.CFDatetimeCoder(use_cftime=True)])
    ways = [{"combine": "nested", "concat_dim": archive.concat_dim}]
    if archive.is_labelled:
        ways += [{}, {"combine": "by_coords"}]
    names = st.builds(lambda names, count: names[:count], st.permutations(list(optional)), st.integers(0, 8))
    options = names.flatmap(
        lambda chosen: st.fixed_dictionaries({name: optional[name] for name in sorted(chosen)})
    )
    return st.builds(dict.__or__, st.sampled_from(ways), options)


def in_xarrays_words(options):
    """Spell out the defaults that the manual says are our own."""
    defaults = {"join": "exact", "engine": "netcdf4"}
    if "combine" not in options:
        defaults |= {"data_vars": None, "coords": "minimal", "compat": "equals"}
    return defaults | options


def outcome(open_mfdataset, paths, options):
    """Return the loaded dataset, or the error."""
    if "preprocess" in options:
        options = options | {"preprocess": PREPROCESS[options["preprocess"]]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        try:
            with open_mfdataset(paths, **options) as dataset:
                return dataset.compute(scheduler="synchronous")
        except ValueError as error:
            return error
        except NotImplementedError:
            assume(open_mfdataset is not xr.open_mfdataset)  # dask chooses no blocks for cftime's dates
            raise


def lacks_a_year(archive):
    parts = flat(archive.rows)
    return "b" in parts[0] and "b" not in parts[-1] and len(archive.concat_dim) == 1


def is_shifted(archive):
    return len({float(part.x[-1]) for part in flat(archive.rows)}) > 1


def is_needless(refusal, archive):
    """Tell whether the manual says that we open what xarray has refused."""
    is_stacked = "time" not in flat(archive.rows)[0].dims
    return (
        "Cannot specify both coords='different'" in str(refusal)  # which is only its default
        or (lacks_a_year(archive) and re.search("cannot align|conflicting values", str(refusal)))
        or (is_shifted(archive) and "conflicting values" in str(refusal))  # xarray joins along x too
        or (is_stacked and "conflicting values for variable 'edges'" in str(refusal))
    )


def without_differences(options, archive):
    """Keep clear of the calls for which the manual promises another result than xarray's."""
    if options.get("combine") == "nested":
        return options
    if is_shifted(archive):
        options = options | {"data_vars": "minimal", "coords": "minimal"}
    if lacks_a_year(archive) and options.get("compat") == "override":
        options = options | {"compat": "no_conflicts"}
    return options


@pytest.mark.slow
@settings(examples(200), phases=[Phase.generate])  # shrinking so slow a test takes minutes
@given(st.data(), archives(), st.sampled_from([None, None, "g/h"]))
def test_the_result_is_xarrays(tmp_path, data, archive, group):
    paths = written(data.draw, archive, Path(tempfile.mkdtemp(dir=tmp_path)), group)
    options = without_differences(data.draw(calls(archive, paths)), archive) | {"group": group}
    if options.get("combine") != "nested":
        paths = flat(paths)
        if "y" not in archive.concat_dim:  # we keep names in the order given, where xarray sorts them
            paths = sorted(paths, key=lambda path: -int(Path(path).stem) % 3)
    note(f"{paths}")
    ours = outcome(hs.open_mfdataset, paths, options)
    theirs = outcome(xr.open_mfdataset, paths, in_xarrays_words(options))
    if isinstance(theirs, ValueError):
        event("xarray refuses")
        assert isinstance(ours, ValueError) or is_needless(theirs, archive), theirs
        return
    if isinstance(ours, ValueError):
        raise ours
    event("equal")
    xr.testing.assert_identical(ours, theirs)
    numbers = [name for name, variable in theirs.variables.items() if variable.dtype.kind in "iufM"]
    assert {name: ours[name].dtype for name in numbers} == {name: theirs[name].dtype for name in numbers}
