"""Narrowing a catalog to some variables, and to some indices of its dimensions."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ...cf.attributes import linked_variables
from ...errors import message_of
from ...selection.axis import parse_axis
from .catalog import Catalog, Variable, lineage, visible
from .labels import indices_of

_T = TypeVar("_T")
_MOST_NAMED = 30


def matching(name: str, paths: Iterable[str]) -> list[str]:
    """Return the paths that end in a user's name, which may be "sst", "ocean/sst" or "/ocean/sst"."""
    name = str(name).rstrip("/")
    return [path for path in paths if name and (path == name or path.endswith(f"/{name}"))]


def named(catalog: Catalog, name: str, paths: Collection[str], kind: str) -> list[str]:
    """Like `matching`, but no match is an error that says what there is."""
    if found := matching(name, paths):
        return found
    names = [path.lstrip("/") for path in paths if path != "/"]
    there = f"there is {', '.join(names[:_MOST_NAMED])}{', ...' * (len(names) > _MOST_NAMED)}"
    raise ValueError(f"{catalog.subject}: there is no {kind} {name!r}; {there if names else 'it has none'}")


def with_indices(catalog: Catalog, sel: Mapping[str, Any], isel: Mapping[str, Any]) -> Catalog:
    """Select by labels, and then by positions among those. Every dimension stays, if only of length 1."""
    for name, wanted in sel.items():
        for path in _coordinates(catalog, name):
            variable = catalog.variables[path]
            try:
                indices = indices_of(variable, wanted)
            except ValueError as error:
                raise ValueError(f"{variable.view.subject}: {error}") from None
            catalog = _indexed(catalog, variable.dimensions[0], indices, len(indices))
    for name, wanted in isel.items():
        for path in named(catalog, name, catalog.dimensions, "dimension"):
            size = catalog.dimensions[path].size
            try:
                key = wanted if isinstance(wanted, slice) else np.ravel(wanted)
                axis, _ = parse_axis(key, size, 0)
                if not axis.length:
                    raise ValueError(f"{wanted} selects nothing")
            except (IndexError, TypeError, ValueError) as error:
                cause = f"the dimension {name!r} has the length {size}: {message_of(error)}"
                raise ValueError(f"{catalog.subject}: {cause}") from None
            catalog = _indexed(catalog, path, key, axis.length)
    return catalog


def _coordinates(catalog: Catalog, name: str) -> list[str]:
    """Return the variables of this name that have labels, one for each dimension."""
    usable = {
        path: variable.dimensions[0]
        for path, variable in catalog.variables.items()
        if variable.view.dtype.kind in "iufOS"
        and len(variable.dimensions) - (variable.view.dtype == "S1") == 1
    }
    if not matching(name, usable):
        dimensions = {posixpath.basename(path) for path in catalog.dimensions}
        if name in dimensions or name in map(posixpath.basename, catalog.variables):
            raise ValueError(
                f"{catalog.subject}: {name!r} has no labels along one dimension; use isel with one of "
                f"{', '.join(sorted(dimensions))}"
            )
    paths = named(catalog, name, usable, "coordinate")
    return list({usable[path]: path for path in reversed(paths)}.values())


def _indexed(catalog: Catalog, dimension: str, indices: Any, size: int) -> Catalog:
    def cut(variable: Variable) -> Variable:
        key = tuple(indices if each == dimension else slice(None) for each in variable.dimensions)
        return (
            variable._replace(view=variable.view.index(key)) if dimension in variable.dimensions else variable
        )

    return replace(
        catalog,
        dimensions=catalog.dimensions | {dimension: catalog.dimensions[dimension]._replace(size=size)},
        variables={path: cut(variable) for path, variable in catalog.variables.items()},
    )


def with_variables(catalog: Catalog, names: Iterable[str] | None, group: str) -> Catalog:
    """Keep the named variables and groups, or all in `group`, and the variables that they refer to."""
    inside = [path for path in (*catalog.variables, *catalog.groups) if group in lineage(path)]
    chosen = (
        {group} if names is None else {p for name in names for p in named(catalog, name, inside, "variable")}
    )
    if not chosen:
        raise ValueError(f"{catalog.subject}: the list of variables is empty")
    kept = {path for path in inside if not chosen.isdisjoint(lineage(path))}
    pending = list(kept & catalog.variables.keys())
    while pending:
        variable = catalog.variables[path := pending.pop()]
        for name in (*map(posixpath.basename, variable.dimensions), *linked_variables(variable.attributes)):
            if (linked := visible(name, posixpath.dirname(path), catalog.variables)) and linked not in kept:
                kept.add(linked)
                pending.append(linked)
    variables = {path: variable for path, variable in catalog.variables.items() if path in kept}
    used = {dimension for variable in variables.values() for dimension in variable.dimensions}
    above = {each for path in (group, *kept) for each in lineage(path)}
    return replace(
        catalog,
        groups={path: attributes for path, attributes in catalog.groups.items() if path in above},
        dimensions={
            path: dimension
            for path, dimension in catalog.dimensions.items()
            if path in used or posixpath.dirname(path) in kept
        },
        variables=variables,
        types={path: dtype for path, dtype in catalog.types.items() if posixpath.dirname(path) in above},
        whole=frozenset(chosen & catalog.groups.keys()),
    )


def rooted_at(catalog: Catalog, group: str) -> Catalog:
    """Make a group the root. What it has inherited from the groups above moves into it."""

    def moved(path: str) -> str:
        below = group in lineage(posixpath.dirname(path)) or path == group
        return posixpath.normpath(
            "/" + (posixpath.relpath(path, group) if below else posixpath.basename(path))
        )

    def all_moved(items: Mapping[str, _T]) -> dict[str, _T]:
        if len(result := {moved(path): item for path, item in items.items()}) < len(items):
            raise ValueError(
                f"{catalog.subject}: {group!r} needs namesakes from other groups; name it as a variable"
            )
        return result

    return replace(
        catalog,
        groups=all_moved({path: each for path, each in catalog.groups.items() if group in lineage(path)}),
        dimensions=all_moved(catalog.dimensions),
        variables={
            path: variable._replace(dimensions=tuple(map(moved, variable.dimensions)))
            for path, variable in all_moved(catalog.variables).items()
        },
        types={moved(path): dtype for path, dtype in catalog.types.items()},
        whole=frozenset(map(moved, catalog.whole)),
    )
