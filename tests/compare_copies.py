"""Compare `hs.to_netcdf` with xarray's own, on a copy of every netCDF file below some folders.

python -m tests.compare_copies FOLDER...
"""

import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import netCDF4
import xarray as xr

import dask_hslab as hs


def chunking(variable):
    """netCDF cuts a default chunk down to an unlimited dimension, if it has written strings along that."""
    chunks = variable.chunking()
    return chunks if chunks == "contiguous" else list(map(min, chunks, variable.shape))


def layout(group, order=list):
    """Return all that netCDF4 tells of how a group is stored. `order` is applied to attributes' names."""
    variables = {
        name: (
            repr(each.datatype),
            each.dimensions,
            chunking(each),
            each.filters(),
            each.endian(),
            order(each.ncattrs()),
        )
        for name, each in group.variables.items()
    }
    dimensions = {name: (each.size, each.isunlimited()) for name, each in group.dimensions.items()}
    return variables, dimensions, {name: layout(child, order) for name, child in group.groups.items()}


def differences(ours, theirs, place=()):
    if isinstance(ours, dict) and ours.keys() == theirs.keys():
        for key in ours:
            yield from differences(ours[key], theirs[key], (*place, key))
    elif isinstance(ours, tuple) and len(ours) == len(theirs):
        for pair in zip(ours, theirs, strict=True):
            yield from differences(*pair, place)
    elif ours != theirs:
        yield place, ours, theirs


def assert_same_file(ours, theirs, order=list):
    with netCDF4.Dataset(ours, "a") as first, netCDF4.Dataset(theirs) as second:
        found = list(differences(layout(first, order), layout(second, order)))
        assert not found, found
    for engine in "netcdf4", "h5netcdf":
        first, second = (xr.load_datatree(path, engine=engine, decode_cf=False) for path in (ours, theirs))
        xr.testing.assert_identical(first, second)


def compare(path, folder, engine):
    ours, theirs = folder / "ours.nc", folder / "theirs.nc"
    try:
        with xr.open_datatree(path, engine=engine, chunks={}) as tree:
            tree.to_netcdf(theirs, engine="netcdf4")
    except Exception:
        return "not copied by xarray"
    with xr.open_datatree(path, engine=engine, chunks={}) as tree:
        hs.to_netcdf(tree, ours, progress=False)
    assert_same_file(ours, theirs)
    if shutil.which("ncdump"):
        subprocess.run(["ncdump", ours], check=True, stdout=subprocess.DEVNULL)
    return "identical"


def main(folders):
    tally = Counter()
    paths = [
        path
        for folder in folders
        for path in sorted(Path(folder).rglob("*"))
        if path.suffix in (".nc", ".nc4")
    ]
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            for engine in "hslab", "netcdf4":
                try:
                    tally[compare(path, Path(scratch), engine)] += 1
                except Exception as error:
                    tally["different"] += 1
                    print(f"{path} from {engine}: {type(error).__name__}: {str(error)[:400]!r}")
    print(f"{len(paths)} files, each from two engines: {dict(tally)}")
    return 1 if tally["different"] or not tally["identical"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
