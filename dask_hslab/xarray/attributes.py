"""`combine_attrs` and `compat="identical"`, which act on the result of a join."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import xarray as xr

from ..archive.forms import STORAGE
from ..archive.tree import Archive, Recipe
from ..cf.attributes import VALID_RANGE, as_netcdf_shows
from ..manifest.model import Variable


def combine_attributes(dataset: xr.Dataset, archive: Archive, how: Any) -> None:
    """Give a joined dataset, and its variables, the attributes that xarray's `combine_attrs` would."""
    groups = [
        _without(archive.files[n].group.attrs, {"coordinates"} - dataset.attrs.keys()) for n in archive.order
    ]
    if archive.spec.compat == "identical" and archive.joined:
        _merged(groups, "identical", archive.shown)
    if how != "override":
        dataset.attrs = _merged(groups, how, archive.shown)
    kinds = [frozenset(file.group.members) for file in archive.files]
    for name, joined in archive.root.variables.items():
        recipe = archive.recipes[name]
        if name not in dataset.variables or not recipe.parts:
            continue
        variable = dataset.variables[name]
        attributes = _of_each_file(name, variable, recipe, archive)
        is_repeated = set(archive.joined).isdisjoint(joined.dim_names)
        if archive.spec.compat == "identical" and is_repeated:
            _merged(list(attributes.values()), "identical", joined.subject)
        if is_repeated and archive.spec.nested and all(archive.spec.dimensions):
            continue  # concatenating leaves these as they are in the first file
        if is_repeated:
            attributes = _first_of_each_kind(attributes, kinds)
        if how != "override":
            variable.attrs = _merged(list(attributes.values()), how, joined.subject) | _by_form(
                variable, recipe
            )


def _of_each_file(
    name: str, variable: xr.Variable, recipe: Recipe, archive: Archive
) -> dict[int, dict[str, Any]]:
    """Return each file's attributes, without those that decoding or joining have taken away."""
    gone = {
        *recipe.attrs,
        *variable.encoding,
        *STORAGE,
        "coordinates",
        "units",
        "calendar",
    } - variable.attrs.keys()
    if not variable.encoding.get("units"):
        gone -= {"units", "calendar"} - recipe.attrs.keys()
    gone.update(recipe.form.void, _by_form(variable, recipe))
    if recipe.form.change != "store":
        gone.update(STORAGE, VALID_RANGE, ["actual_range"])
    shown: dict[int, dict[str, Any]] = {}  # files that are alike share their attributes
    attributes = {}
    for number in recipe.parts:
        own = cast(Variable, archive.files[number].group.members[name]).attrs
        if id(own) not in shown:
            shown[id(own)] = _without(own, gone)
        attributes[number] = shown[id(own)]
    return attributes


def _by_form(variable: xr.Variable, recipe: Recipe) -> dict[str, Any]:
    """Return the attributes without which values that the join has converted would mean something else."""
    names = {"store": (), "recount": ("_FillValue", "units", "calendar")}.get(
        recipe.form.change, ("_FillValue",)
    )
    return {name: variable.attrs[name] for name in names if name in variable.attrs}


def _first_of_each_kind(
    attributes: Mapping[int, dict[str, Any]], kinds: Sequence[frozenset[str]]
) -> dict[int, dict[str, Any]]:
    """xarray concatenates the files that have the same variables, and then merges those."""
    firsts: dict[frozenset[str], int] = {}
    for number in attributes:
        firsts.setdefault(kinds[number], number)
    return {number: attributes[number] for number in firsts.values()}


def _without(attrs: Mapping[str, Any], names: set[Any]) -> dict[str, Any]:
    return as_netcdf_shows({name: value for name, value in attrs.items() if name not in names})


def _merged(attributes: Sequence[dict[str, Any]], how: Any, subject: str) -> dict[Any, Any]:
    if not callable(how):
        attributes = list({id(attrs): attrs for attrs in attributes}.values())
    try:
        return xr.merge([xr.Dataset(attrs=attrs) for attrs in attributes], combine_attrs=how).attrs
    except xr.MergeError as error:
        raise xr.MergeError(f"{subject}: {error}") from None
