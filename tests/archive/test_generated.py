"""A dataset is cut into files in any way, each stored in its own. Every way of joining them restores it."""

import itertools
import tempfile
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..archives import examples

SIZES = {"time": 4, "level": 2, "y": 3}
# Each holds quarters from 0 to 50 exactly.
STORAGES = st.sampled_from(
    [
        {},
        {"dtype": "f4", "_FillValue": -1.0, "zlib": True},
        {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -32767},
        {"dtype": "i4", "scale_factor": -0.125, "add_offset": 7.0, "_FillValue": 99999, "fletcher32": True},
    ]
)
CLOCKS = st.fixed_dictionaries(
    {
        "units": st.sampled_from(
            ["hours since 2000-01-01", "minutes since 1999-12-31 18:00", "hours since 1900-1-1"]
        ),
        "dtype": st.sampled_from(["i4", "f8"]),
    }
)


def original(calendar, rising):
    values = np.random.default_rng(0).integers(200, size=tuple(SIZES.values())) / 4
    values[1, 0, 2] = np.nan
    edges = xr.date_range(
        "2000-01-01", periods=5, freq="6h", calendar=calendar, use_cftime=calendar == "noleap"
    )
    variables = {
        "a": (tuple(SIZES), values, {"units": "K"}),
        "b": (("y", "time"), values[:, 0].T),
        "area": ("y", [1.0, 2, 4]),
        "edges": (("time", "ends"), np.stack([edges[:-1], edges[1:]], axis=1)),
    }
    time = "time", edges[:-1], {"bounds": "edges"}
    return xr.Dataset(
        variables, {"time": time, "level": [500, 850], "y": [0.1, 0.2, 0.3][:: 1 if rising else -1]}
    )


def cuts(draw, name):
    """Levels go one a file or all in one. Two rows stay together, so that files show which way they run."""
    inner = {"time": [1, 2, 3], "level": [1], "y": [2]}[name]
    borders = [0, *sorted(draw(st.sets(st.sampled_from(inner), max_size=2))), SIZES[name]]
    return list(itertools.starmap(slice, itertools.pairwise(borders)))


def assert_restored(joined, expected):
    xr.testing.assert_equal(joined.compute().reset_coords(), expected)
    assert joined.a.attrs == expected.a.attrs


@pytest.mark.slow
@examples(12)
@given(st.data(), st.sampled_from(["standard", "noleap"]), st.booleans(), st.booleans())
def test_the_join_its_index_and_its_copy_are_the_original(tmp_path, data, calendar, rising, by_variable):
    folder, expected, paths = Path(tempfile.mkdtemp(dir=tmp_path)), original(calendar, rising), []
    for names in (["a", "edges"], ["b", "edges"], ["area"]) if by_variable else (list(expected),):
        whole = expected[names]
        pieces = {name: cuts(data.draw, name) for name in SIZES if name in whole.dims}
        if len(names) > 2:
            pieces = dict(list(pieces.items())[data.draw(st.integers(0, 1)) :][:2])
        for key in itertools.product(*pieces.values()):
            encoding = {name: dict(data.draw(STORAGES)) for name in names if name in "ab"}
            if "time" in whole.dims:
                encoding["time"], encoding["edges"] = (dict(data.draw(CLOCKS)) for _ in range(2))
            paths.append(folder / f"{len(paths)}.nc")
            piece = whole.isel(dict(zip(pieces, key, strict=True)))
            piece.to_netcdf(paths[-1], encoding=encoding, engine="netcdf4")
    paths = data.draw(st.permutations(paths))

    assert_restored(joined := hs.open_mfdataset(paths), expected)
    assert_restored(hs.open_mfdataset(paths, preprocess=lambda dataset: dataset), expected)
    hs.save_index(paths, folder / "all.hslab")
    assert_restored(hs.open_mfdataset(folder / "all.hslab"), expected)
    hs.to_netcdf(joined, folder / "copy.nc")
    assert_restored(xr.load_dataset(folder / "copy.nc", engine="netcdf4"), expected)
    with netCDF4.Dataset(folder / "copy.nc") as file:
        assert "nanoseconds" not in file["time"].units
        np.testing.assert_array_equal(file["a"][:].filled(np.nan), expected.a)
