"""Comparing a copy with its source, through netCDF4 and through h5py.

`python -m tests.write.copies FOLDER` copies every file in a folder, plainly and recompressed, and compares.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import netCDF4
import numpy as np

import dask_hslab as hs


def plain(value, file=None):
    """Return something that equals another only for the same bits. References become paths."""
    if isinstance(value, h5py.Empty):
        return "empty", value.dtype
    if isinstance(value, h5py.Reference):
        region = isinstance(value, h5py.RegionReference) and value and file[value].regionref.selection(value)
        return (file[value].name, region) if value else None
    if isinstance(value, list):
        return [plain(item, file) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.names:
        return {name: plain(value[name], file) for name in value.dtype.names}
    if value.dtype.hasobject:
        return value.shape, [plain(item, file) for item in value.flat]
    if value.dtype in (np.longdouble, np.clongdouble):  # whose padding is not stored
        return repr(value.tolist())
    return value.shape, value.dtype.newbyteorder("="), value.astype(value.dtype.newbyteorder("=")).tobytes()


def netcdf_attributes(owner):
    ignored = {"history"} if type(owner) is netCDF4.Dataset else set()
    return {name: plain(owner.getncattr(name)) for name in set(owner.ncattrs()) - ignored}


def open_raw(path):
    file = netCDF4.Dataset(path)
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


def _find(group, name, kind):
    """Look for a variable or a dimension as the CF conventions say: by its path, or in the groups above."""
    folder, _, last = name.rpartition("/")
    while group is not None:
        holder = group
        while name.startswith("/") and holder.parent is not None:
            holder = holder.parent
        for part in filter(None, folder.split("/")):
            holder = holder and (holder.parent if part == ".." else holder.groups.get(part))
        if holder is not None and last in getattr(holder, kind):
            return getattr(holder, kind)[last]
        group = group.parent
    return None


def assert_agrees_with_itself(path):
    """Check a netCDF-4 file: the lengths of its dimensions, the names in its attributes, and its ranges."""

    def check(name, item):
        if isinstance(item, h5py.Dataset) and "DIMENSION_LIST" in item.attrs:
            assert item.shape == tuple(len(axis[0]) for axis in item.dims), name

    with h5py.File(path) as file:
        file.visititems(check)
    with netCDF4.Dataset(path) as file:
        pending = [file]
        while pending:
            group = pending.pop()
            pending += group.groups.values()
            for variable in group.variables.values():
                _assert_attributes_hold(group, variable)


def _assert_attributes_hold(group, variable):
    attributes = variable.__dict__
    for link in "bounds", "coordinates", "grid_mapping", "ancillary_variables", "mesh", "edges":
        for name in attributes.get(link, "").split():
            other = _find(group, name.rstrip(":"), "variables")
            assert other is not None, (variable.name, link, name)
            if link in ("coordinates", "ancillary_variables") and "featureType" not in group.ncattrs():
                assert set(other.shape) <= set(variable.shape), (variable.name, name)
            if link == "bounds":
                assert other.shape[:-1] == variable.shape
            if link == "edges":
                assert len(other) == len(variable) + 1
    if "actual_range" in attributes:
        assert list(attributes["actual_range"]) == [variable[...].min(), variable[...].max()], variable.name
    if "sample_dimension" in attributes:
        assert variable[...].sum() == len(_find(group, attributes["sample_dimension"], "dimensions"))
    for link in "instance_dimension", "compress":
        if link in attributes:
            lengths = [len(_find(group, name, "dimensions")) for name in attributes[link].split()]
            assert variable[...].max() < np.prod(lengths)


def assert_same_netcdf(source, copy, storage=True):
    """Compare two groups of netCDF4."""

    def dimensions(group):
        found = [(name, len(each), each.isunlimited()) for name, each in group.dimensions.items()]
        return found if storage else sorted(found)

    assert dimensions(copy) == dimensions(source), source.path
    assert netcdf_attributes(copy) == netcdf_attributes(source), source.path
    assert list(copy.variables) == list(source.variables), source.path
    for kind in "enumtypes", "cmptypes", "vltypes", "groups":
        assert sorted(getattr(copy, kind)) == sorted(getattr(source, kind)), (source.path, kind)
    for name, old in source.variables.items():
        new = copy.variables[name]
        assert new.dimensions == old.dimensions, name
        assert netcdf_attributes(new) == netcdf_attributes(old), name
        assert plain(new[...]) == plain(old[...]), name
        if source.data_model.startswith("NETCDF4"):
            assert (new.dtype, new.endian()) == (old.dtype, old.endian()), name
            assert not storage or (new.filters(), new.chunking()) == (old.filters(), old.chunking()), name
    for name, group in source.groups.items():
        assert_same_netcdf(group, copy.groups[name], storage)


def assert_same_hdf5(source, copy, storage=True, seen=None):
    """Compare two objects of h5py."""
    seen = {} if seen is None else seen
    if source.id in seen:
        assert seen[source.id] == copy.id, source.name
        return
    seen[source.id] = copy.id
    ignored = {"history"} if source.name == "/" else set()
    assert set(copy.attrs) - ignored == set(source.attrs) - ignored, source.name
    for name in set(source.attrs) - ignored:
        old, new = source.attrs.get_id(name), copy.attrs.get_id(name)
        assert (new.get_type(), new.shape) == (old.get_type(), old.shape), (source.name, name)
        assert _read(copy.attrs, name, copy) == _read(source.attrs, name, source), name
    if isinstance(source, h5py.Group):
        assert list(copy) == list(source), source.name
        for name in source:
            if source.get(name) is None:
                assert repr(copy.get(name, getlink=True)) == repr(source.get(name, getlink=True))
            else:
                assert_same_hdf5(source[name], copy[name], storage, seen)
    elif isinstance(source, h5py.Dataset):
        assert (copy.id.get_type(), copy.shape) == (source.id.get_type(), source.shape), source.name
        is_huge = source.shape and source.shape[0] > 10**8
        for key in np.s_[:1000, -1000:] if is_huge else [()]:
            assert _read(copy, key, copy) == _read(source, key, source), source.name
        if storage and not (source.is_virtual or source.external):
            assert _storage(copy) == _storage(source), source.name


def _storage(dataset):
    creation = dataset.id.get_create_plist()
    return dataset.chunks, [creation.get_filter(n)[::2] for n in range(creation.get_nfilters())]


def _read(container, key, owner):
    try:
        return plain(container[key], owner.file)
    except (OSError, TypeError, ValueError) as error:
        return type(error)


def _compare(source, copy, storage):
    if h5py.is_hdf5(source):
        with h5py.File(copy) as new:
            made_by = new.attrs.get("_NCProperties", b"")
            if b"dask_hslab" not in np.bytes_(made_by):
                with h5py.File(source) as old:
                    return assert_same_hdf5(old, new, storage)
    with open_raw(source) as old, open_raw(copy) as new:
        return assert_same_netcdf(old, new, storage)


def main(folder):
    counts = {"same": 0, "refused": 0, "different": 0}
    for source in sorted(Path(folder).rglob("*")) if Path(folder).is_dir() else [Path(folder)]:
        if not source.is_file() or not (h5py.is_hdf5(source) or source.read_bytes()[:3] == b"CDF"):
            continue
        for compression in None, "gzip:1":
            with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
                outcome = "refused"
                try:
                    hs.copy(source, copy := Path(scratch, "copy"), compression=compression, progress=False)
                    outcome = "different"
                    _compare(source, copy, storage=compression is None)
                    outcome = "same"
                except Exception as error:
                    print(f"{source}, {compression}: {outcome}: {error!r:.300}", flush=True)
                counts[outcome] += 1
    print(counts)
    return counts["different"] > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
