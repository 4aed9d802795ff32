"""What a user asks of a join."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Which variables get a joined dimension that they lack: "minimal", "different", "all", or those named.
Choice: TypeAlias = str | frozenset[str] | None

_COMPAT = "identical", "equals", "broadcast_equals", "no_conflicts", "override", "minimal"
_JOIN = "outer", "inner", "left", "right", "exact", "override"
_CHOICES = "minimal", "different", "all"


class ConcatSpec(NamedTuple):
    """What to join, and along which `dimensions`. With none, they are found.

    If `nested`, the files go as they were listed, with a dimension for each depth of the lists, or None to
    merge. `compat`, `join`, `data_vars` and `coords` are xarray's.
    """

    group: str = "/"
    dropped: frozenset[str] = frozenset()
    dimensions: tuple[str | None, ...] = ()
    nested: bool = False
    compat: str = "equals"
    join: str = "exact"
    labels: Mapping[str, NDArray[Any]] = {}  # that the user gave for dimensions
    data_vars: Choice = None
    coords: Choice = None
    as_xarray_lists: bool = False  # whether combine="nested" was asked for by that name
    coordinate_links: tuple[str, ...] = ("coordinates",)  # the attributes that name coordinates
    stacks_bounds: bool = True  # if not, bounds get a new dimension only with their coordinate

    @property
    def reindexes(self) -> bool:
        return self.join not in ("exact", "override")

    @classmethod
    def of(
        cls,
        concat_dim: Any = None,
        group: str | None = None,
        drop_variables: str | Iterable[str] | None = None,
        combine: str | None = None,
        compat: str | None = None,
        join: str | None = None,
        data_vars: str | Iterable[str] | None = None,
        coords: str | Iterable[str] | None = None,
    ) -> ConcatSpec:
        """Check a user's arguments, which are xarray's."""
        if combine not in (None, "by_coords", "nested"):
            raise ValueError(f'combine is "by_coords" or "nested", not {combine!r}')
        if combine == "by_coords" and concat_dim is not None:
            raise ValueError('with combine="by_coords", concat_dim has no effect; pass combine="nested"')
        given = list(concat_dim) if isinstance(concat_dim, list | tuple) else [concat_dim]
        names = [_dimension_name(item) for item in given]
        labels = {}
        for name, item in zip(names, given, strict=True):
            if name and np.ndim(item):
                labels[name] = np.asarray(item)
        nested = combine == "nested" or len(given) > 1 or bool(labels)
        if isinstance(drop_variables, str):
            drop_variables = [drop_variables]
        return cls(
            group=posixpath.normpath("/" + (group or "").lstrip("/")),
            dropped=frozenset(() if drop_variables is None else drop_variables),
            dimensions=tuple(names if nested else filter(None, names)),
            nested=nested,
            compat=_one_of(_COMPAT, "compat", compat or "equals"),
            join=_one_of(_JOIN, "join", join or "exact"),
            labels=labels,
            data_vars=_choice("data_vars", data_vars),
            coords=_choice("coords", coords),
            as_xarray_lists=combine == "nested",
        )


def _one_of(choices: tuple[str, ...], option: str, value: str) -> str:
    if value not in choices:
        raise ValueError(f"{option} is one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def _choice(option: str, value: str | Iterable[str] | None) -> Choice:
    if value is None:
        return None
    if isinstance(value, str):
        return _one_of(_CHOICES, option, value)
    return frozenset(value)


def _dimension_name(given: Any) -> str | None:
    """Take a name, None, or labels: a DataArray or an Index."""
    if given is None or isinstance(given, str):
        return given
    if np.ndim(given) != 1:
        raise TypeError(f"concat_dim is a name, an Index, a DataArray or a list of those, not {given!r:.60}")
    if hasattr(given, "dims"):
        return str(given.dims[0])
    return str(getattr(given, "name", None) or "concat_dim")
