"""`hs.copy` of generated trees of groups, against the same selection by xarray."""

import posixpath
from typing import NamedTuple

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import assume, given
from hypothesis import strategies as st

import dask_hslab as hs

from .copies import assert_agrees_with_itself, open_raw
from .test_copy import add, keys

NAMES = "time", "y", "x"
STEPS = 4


class Axis(NamedTuple):
    """A dimension with its coordinate. A group may have one that hides a namesake above it."""

    group: str
    name: str
    labels: tuple[int, ...]
    unlimited: bool


class Field(NamedTuple):
    axes: tuple[Axis, ...]
    values: xr.DataArray


@st.composite
def trees(draw):
    """Return the axes, and the fields by path. Only the root has a time."""
    axes, fields, seen = [], {}, {}
    for number, group in enumerate(["/", "/a", "/a/b", "/c"]):
        seen[group] = dict(seen.get(posixpath.dirname(group), {}))
        own = NAMES if group == "/" else draw(st.lists(st.sampled_from(NAMES[1:]), unique=True))
        for name in own:
            labels = (
                range(STEPS) if name == "time" else range(draw(st.integers(-1, 0)), draw(st.integers(3, 5)))
            )
            order = 1 if name == "time" else draw(st.sampled_from([1, -1]))
            axes.append(Axis(group, name, tuple(labels[::order]), draw(st.booleans())))
            seen[group][name] = axes[-1]
        for name in "uv"[: draw(st.integers(1, 2))]:
            dims = draw(st.lists(st.sampled_from(NAMES), unique=True))
            if (group, name) == ("/c", "u") and "time" not in dims:  # so that files differ in some data
                dims.insert(0, "time")
            on = tuple(seen[group][dimension] for dimension in dims)
            shape = [len(axis.labels) for axis in on]
            values = np.random.default_rng([number, ord(name)]).integers(999, size=shape)
            coordinates = {axis.name: list(axis.labels) for axis in on}
            fields[posixpath.join(group, name)] = Field(on, xr.DataArray(values, coordinates, dims))
    return axes, fields


def write_tree(path, axes, fields, steps):
    with netCDF4.Dataset(path, "w") as file:
        groups = {"/": file} | {name: file.createGroup(name) for name in ("/a", "/a/b", "/c")}
        for axis in axes:
            labels = np.array(axis.labels[steps] if axis.name == "time" else axis.labels)
            groups[axis.group].createDimension(axis.name, None if axis.unlimited else len(labels))
            stated = {"actual_range": [labels.min(), labels.max()]}
            if axis.name == "time":
                stated["units"] = "days since 2000-01-01"
            add(groups[axis.group], axis.name, (axis.name,), labels, stated)
        add(file, "crs", (), 0)
        for name, field in fields.items():
            values = field.values.isel(time=steps, missing_dims="ignore")
            stated = {"actual_range": [values.min().item(), values.max().item()], "grid_mapping": "/crs"}
            add(groups[posixpath.dirname(name)], posixpath.basename(name), values.dims, values.values, stated)
    return path


def selected(values, ranges, isel):
    for name in set(ranges) & set(values.dims):
        falls = values[name][0] > values[name][-1]
        values = values.sel({name: slice(*sorted(ranges[name], reverse=bool(falls)))})
    positions = {name: key if isinstance(key, slice) else np.ravel(key) for name, key in isel.items()}
    return values.isel(positions, missing_dims="ignore")


@pytest.mark.slow
@given(trees(), st.data())
def test_a_copy_is_what_xarray_selects(tmp_path_factory, tree, data):
    (axes, fields), draw, folder = tree, data.draw, tmp_path_factory.mktemp("tree")
    border = draw(st.integers(0, STEPS - 1), label="the first step of a second file")
    parts = [slice(border, None), slice(border)] if border else [slice(None)]
    sources = [write_tree(folder / f"{n}.nc", axes, fields, steps) for n, steps in enumerate(parts)]

    group = draw(st.sampled_from(["/", "/", "/a", "/a/b"]), label="group")
    inside = [path for path in fields if path.startswith(group)]
    variables = draw(
        st.none() | st.lists(st.sampled_from(inside), min_size=1, unique=True), label="variables"
    )
    # Each axis has the labels 1 and 2, so these leave at least two.
    ends = st.tuples(st.integers(-1, 1), st.integers(2, 4)).flatmap(st.permutations)
    ranges = draw(st.dictionaries(st.sampled_from(NAMES), ends), label="sel")
    isel = draw(st.dictionaries(st.sampled_from(NAMES), keys(2)), label="isel")
    expected = {path: selected(fields[path].values, ranges, isel) for path in variables or inside}
    labels = [xr.DataArray(list(axis.labels), {axis.name: list(axis.labels)}, [axis.name]) for axis in axes]
    assume(all(selected(coordinate, ranges, isel).size for coordinate in labels))

    sel = {name: slice(*pair) for name, pair in ranges.items()}
    hs.copy(sources, out := folder / "out.nc", variables=variables, group=group, sel=sel, isel=isel)
    assert_agrees_with_itself(out)
    with open_raw(out) as file:
        for path in fields:
            name = posixpath.relpath(path, group)
            if path not in expected:
                assert path not in inside or not has(file, name), path
                continue
            variable = file[name]
            assert variable.dimensions == expected[path].dims
            np.testing.assert_array_equal(variable[...], expected[path], path)
            for dimension, axis in zip(variable.get_dims(), fields[path].axes, strict=True):
                assert dimension.isunlimited() == axis.unlimited
                np.testing.assert_array_equal(dimension.group()[axis.name][:], expected[path][axis.name])


def has(file, name):
    try:
        return file[name] is not None
    except (IndexError, KeyError):
        return False
