"""From the surveys of files to one archive: their order, the checks, and each variable's form."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cf.times import NO_TIME, clock_of, plainest
from ...errors import RefusedError
from ...manifest.dataset import StoredDataset
from ...manifest.tree import DatasetInfo
from ...selection.patterns import Indices
from .forms import Form, choose_form, comparable, distinct_parts, finest_counts, masking_form
from .meanings import check_meaning
from .surveys import Entry, Scheme, Survey
from .tree import Archive, Joined, differs_from

_MOST_LEAVES = 64


def join(
    surveys: Sequence[Survey], scheme: Scheme, in_detail: Callable[[Survey], Survey]
) -> tuple[Archive, list[Survey]]:
    """Return the archive, and the surveys in its order. `in_detail` surveys a file again."""
    widths = _widest_strings(surveys, scheme)
    _check_dimensions(surveys, scheme, widths)
    surveys = _in_order(list(surveys), scheme)
    owners: dict[str, int] = {}
    for number, each in enumerate(surveys):
        for name in each.entries:
            owners.setdefault(name, number)
    for number in {0, *owners.values()}:
        surveys[number] = surveys[number] if surveys[number].details else in_detail(surveys[number])
    borders, details = _borders(surveys, scheme), surveys[0].details
    assert details
    variables = {name: _variable(name, surveys, owner, scheme, borders) for name, owner in owners.items()}
    for name, width in widths.items():
        dimensions, shape, *_ = variable = variables[name]
        variables[name] = variable._replace(
            dimensions=(*dimensions[:-1], f"{name}_characters"), shape=(*shape[:-1], width)
        )
    token = hashlib.sha256(
        ascii([scheme.group, scheme.dimension, *(each.file.token for each in surveys)]).encode()
    )
    others = f" and {len(surveys) - 1} more" * (len(surveys) > 1)
    shown = f"{surveys[0].file.path!r}{others}"
    archive = Archive(shown, token.hexdigest(), scheme, details.group, details.unlimited, borders, variables)
    return archive, surveys


def _widest_strings(surveys: Sequence[Survey], scheme: Scheme) -> dict[str, int]:
    """netCDF keeps a string as characters along a last axis. Find the variables where that axis varies."""
    axes: dict[str, set[tuple[str, int]]] = {}
    for each in surveys:
        for name, (dimensions, part, kept_once, *_) in each.entries.items():
            if (
                part.source.dtype == "S1"
                and not kept_once
                and dimensions[-1:] not in ((), (scheme.dimension,))
            ):
                axes.setdefault(name, set()).add((dimensions[-1], part.source.shape[-1]))
    return {name: max(size for _, size in found) for name, found in axes.items() if len(found) > 1}


def _check_dimensions(surveys: Sequence[Survey], scheme: Scheme, strings: Container[str]) -> None:
    firsts: dict[str, Entry] = {}
    sizes: dict[str, tuple[int, str]] = {}
    for each in surveys:
        for name, entry in each.entries.items():
            first, subject = firsts.setdefault(name, entry), entry.part.subject
            fixed = slice(-1 if name in strings else None)
            if (entry.dimensions[fixed], entry.kept_once) != (first.dimensions[fixed], first.kept_once):
                kind = "a coordinate" if entry.kept_once else "no coordinate"
                here = f"on {entry.dimensions}" if entry.dimensions != first.dimensions else kind
                raise RefusedError(
                    f"{subject}: it is {here}, unlike {first.part.subject}, on {first.dimensions}"
                )
            if entry.dimensions.count(scheme.dimension) > (not scheme.stacked):
                raise RefusedError(
                    f"{subject}: on {entry.dimensions}, it cannot be joined along {scheme.dimension!r}"
                )
            for dimension, size in zip(entry.dimensions[fixed], entry.part.source.shape[fixed], strict=True):
                expected, seen_in = sizes.setdefault(dimension, (size, each.file.path))
                if size != expected and dimension != scheme.dimension:
                    raise RefusedError(
                        f"{subject}: the dimension {dimension!r} has the length {size}, "
                        f"and {expected} in {seen_in!r}"
                    )


def _borders(surveys: Sequence[Survey], scheme: Scheme) -> Indices:
    lengths = [0]
    for each in surveys:
        along = (
            entry.part.source.shape[entry.dimensions.index(scheme.dimension)]
            for entry in each.entries.values()
            if scheme.dimension in entry.dimensions
        )
        length = 1 if scheme.stacked or scheme.dimension is None else next(along, None)
        if length is None:
            raise RefusedError(f"{each.file.path!r}: no variable is on the dimension {scheme.dimension!r}")
        lengths.append(length)
    return np.cumsum(lengths)


def _in_order(surveys: list[Survey], scheme: Scheme) -> list[Survey]:
    """Sort by the joined coordinate, where there is one that runs one way. No value may be in two files."""
    name = scheme.dimension or ""
    having = [each for each in surveys if name in each.entries and each.entries[name].values is not None]
    if not having or len(surveys) == 1:
        return surveys
    if len(having) < len(surveys):
        lacking = next(each for each in surveys if not any(each is other for other in having))
        raise RefusedError(
            f"{lacking.file.path!r}: it lacks the coordinate {name!r} of {having[0].file.path!r}"
        )
    entries = [each.entries[name] for each in surveys]
    keys = _keys(entries)
    _check_unique(entries, keys)
    if keys[0].dtype.kind not in "iuf":
        return surveys
    rising = all(len(key) < 2 or (key[1:] >= key[:-1]).all() for key in keys)
    if not rising and not all((key[1:] <= key[:-1]).all() for key in keys):
        return surveys
    order = sorted(
        (n for n, key in enumerate(keys) if len(key)), key=lambda n: keys[n][0], reverse=not rising
    )
    for before, after in itertools.pairwise(order):
        if (keys[before][-1] > keys[after][0]) == rising:
            raise RefusedError(f"{entries[after].part.subject}: it overlaps {entries[before].part.subject}")
    return [surveys[number] for number in (*order, *(n for n, key in enumerate(keys) if not len(key)))]


def _keys(entries: Sequence[Entry]) -> list[NDArray[Any]]:
    """Return each file's coordinate as a vector that compares with the others."""
    parts, stored = [entry.part for entry in entries], [np.ravel(entry.values) for entry in entries]  # type: ignore[arg-type]
    first, *others = distinct_parts(parts)
    for other in others:
        check_meaning(first, other)
    clock = clock_of(first.attributes)
    keys = finest_counts(stored, parts, clock)[1] if clock else list(map(comparable, stored, parts))
    for key, part in zip(keys, parts, strict=True):
        if (key == NO_TIME if clock else key != key).any():
            raise RefusedError(
                f"{part.subject}: a value of this coordinate is missing, so the files have no order"
            )
    return keys


def _check_unique(entries: Sequence[Entry], keys: Sequence[NDArray[Any]]) -> None:
    values, files = np.concatenate(keys), np.repeat(np.arange(len(keys)), list(map(len, keys)))
    order = values.argsort(kind="stable")
    twice = (values[order[1:]] == values[order[:-1]]) & (files[order[1:]] != files[order[:-1]])
    if twice.any():
        earlier, later = order[twice.argmax() :][:2]
        entry, place = entries[files[later]], later - files.searchsorted(files[later])
        value = f"{np.ravel(entry.values)[place]!s} {entry.part.attributes.get('units', '')}".strip()
        raise RefusedError(
            f"{entry.part.subject}: its value {value} is also in {entries[files[earlier]].part.subject}; "
            "to join the files as they are given, name this coordinate in drop_variables"
        )


def _variable(name: str, surveys: Sequence[Survey], owner: int, scheme: Scheme, borders: Indices) -> Joined:
    entries, details = [each.entries.get(name) for each in surveys], surveys[owner].details
    present, parts = list(filter(None, entries)), [entry and entry.part for entry in entries]
    first, distinct = present[0], distinct_parts(parts)
    assert details
    dimensions, shape, form = (
        first.dimensions,
        first.part.source.shape,
        Form("store", first.part.source.dtype),
    )
    joined = Joined(
        dimensions, shape, details.variables[name], first.part.is_netcdf, form, form, parts, (), owner
    )
    differing = next((entry for entry in present if entry.digest and entry.digest != first.digest), None)
    if first.kept_once and not (differing and scheme.stacked and not dimensions):
        for other in distinct[1:]:
            check_meaning(first.part, other)
        if differing:
            raise differs_from(differing.part, first.part)
        checked = all(entry.digest for entry in present)
        return joined._replace(values=first.values, leaves=first.part.source.leaves[:1], checked=checked)

    assert scheme.dimension is not None
    axis = 0 if scheme.stacked else dimensions.index(scheme.dimension)
    dimensions = (scheme.dimension, *dimensions) if scheme.stacked else dimensions
    shape = (*shape[:axis], int(borders[-1]), *shape[axis + (not scheme.stacked) :])
    form = choose_form(distinct, has_gaps=len(present) < len(entries))
    joined = joined._replace(dimensions=dimensions, shape=shape, axis=axis, form=form)
    if all(entry.values is not None for entry in present):
        return _in_memory(joined, entries, borders)
    return joined._replace(masking=masking_form(form, distinct), leaves=_distinct_leaves(present))


def _distinct_leaves(entries: Sequence[Entry]) -> tuple[StoredDataset, ...]:
    alike: dict[Any, StoredDataset] = {}
    for leaf in (leaf for entry in entries for leaf in entry.part.source.leaves):
        alike.setdefault(
            (leaf.layout, leaf.chunks, leaf.filters, leaf.stored_dtype, leaf.file.fallback_reason), leaf
        )
    return tuple(alike.values())[:_MOST_LEAVES]


def _in_memory(joined: Joined, entries: Sequence[Entry | None], borders: Indices) -> Joined:
    """Join values that have been read. Times take the first file's units, or finer ones if need be."""
    form, held = (
        joined.form,
        {n: (e.values, e.part) for n, e in enumerate(entries) if e and e.values is not None},
    )
    parts: list[DatasetInfo] = [part for _, part in held.values()]
    stored = [values for values, _ in held.values()]
    wished = clock_of(parts[0].attributes)
    if form.clock and wished:
        fine, converted = finest_counts(stored, parts, wished)
    elif form.change == "store":
        converted = stored
    else:
        converted = list(map(form.convert, stored, parts))
    values = np.zeros(joined.shape, form.dtype)
    if form.gap is not None:
        values[...] = form.gap
    for number, part_values in zip(held, converted, strict=True):
        values[(*[slice(None)] * (joined.axis or 0), slice(*borders[number : number + 2]))] = part_values
    if form.clock and wished:
        known = values != NO_TIME
        clock, values[known] = plainest(values[known], fine, wished)
        form = form._replace(clock=clock, gap=None if known.all() else form.gap)
    return joined._replace(values=values, form=form, masking=form)
