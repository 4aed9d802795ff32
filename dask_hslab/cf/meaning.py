"""The one check that values which are to be put together mean the same, in a join or in an append."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..manifest.model import HIDDEN
from ..manifest.types import text_of
from .attributes import PROJECTION, Kind, differing, items_of, kind_of, same_meaning, same_parameter, text_in
from .clock import GREGORIAN, clock_of
from .refusals import PREPROCESS, JoinError

Attributes: TypeAlias = Mapping[str, Any]

# A table of a grid mapping's parameters would always lack one. So these are the attributes that are none.
_DESCRIBING = HIDDEN | {
    *("long_name", "standard_name", "short_name", "comment", "comments", "description", "title", "history"),
    *("references", "source", "institution", "note", "notes", "units", "coverage_content_type", "dtype"),
    *("ioos_category", "cell_methods", "geographic_crs_name", "horizontal_datum_name", "prime_meridian_name"),
    *("projected_crs_name", "reference_ellipsoid_name", "_CoordinateAxisTypes", "_CoordinateTransformType"),
    *("_CoordinateAxes", "_ChunkSizes"),
    "GeoTransform",  # where a tile lies, which its coordinates say too
}
_SIGNS_OF_A_MAPPING = ("grid_mapping_name", "crs_wkt", "spatial_ref")


class Meant(NamedTuple):
    """A variable's attributes, and those of each grid mapping that it names."""

    subject: str
    attrs: Attributes
    mappings: Sequence[Attributes] = ()


def is_grid_mapping(attrs: Attributes) -> bool:
    return any(name in attrs for name in _SIGNS_OF_A_MAPPING)


def mapping_names(attrs: Attributes) -> list[str]:
    """Return the grid mappings that a variable names, without the coordinates that may follow each."""
    words = text_in(attrs, "grid_mapping").replace(" :", ":").replace(":", ": ").split()
    return [word.removesuffix(":") for word in words if word.endswith(":")] or words


def mappings_of(attrs: Attributes, look_up: Callable[[str], Attributes | None]) -> list[Attributes]:
    """Return the attributes of a variable's grid mappings, as far as `look_up` finds them by name."""
    return [mapping for mapping in map(look_up, mapping_names(attrs)) if mapping is not None]


def difference(
    ours: Attributes, theirs: Attributes, *, recounted: bool = False, partial: bool = False
) -> str | None:
    """Return an attribute by which values mean something else, if there is one.

    Times that are `recounted` may have any units. With `partial`, what only one side states is no difference.

    >>> difference({"units": "m s-1", "positive": "up"}, {"units": "m/s", "positive": "down"})
    'positive'
    """
    names = differing(ours, theirs, Kind.MEANING)
    if recounted and _can_be_recounted(ours, theirs):
        names = [name for name in names if name not in ("units", "calendar")]
    if partial:
        names = [name for name in names if name in ours and name in theirs]
    if "calendar" in names:  # the units only follow from it
        return "calendar"
    return next(iter(names), None)


def _can_be_recounted(ours: Attributes, theirs: Attributes) -> bool:
    our_clock, their_clock = clock_of(ours), clock_of(theirs)
    if not (our_clock and their_clock):
        return False
    calendars = {our_clock.calendar, their_clock.calendar}
    return len(calendars) == 1 or calendars == GREGORIAN


def mapping_difference(ours: Attributes, theirs: Attributes) -> str | None:
    """Return a parameter in which two grid mappings differ, if there is one."""
    for name in {**ours, **theirs}:
        is_parameter = name not in _DESCRIBING and kind_of(name) in (Kind.MEANING, Kind.DESCRIPTION)
        if is_parameter and not same_parameter(name, ours, theirs):
            return name
    return None


def check_meaning(ours: Meant, theirs: Meant, *, recounted: bool = False, partial: bool = False) -> None:
    """Raise unless the values of two variables mean the same. The options are those of `difference`."""
    if is_grid_mapping(ours.attrs) and is_grid_mapping(theirs.attrs):
        name = mapping_difference(ours.attrs, theirs.attrs)
    else:
        name = difference(ours.attrs, theirs.attrs, recounted=recounted, partial=partial)
    if name:
        raise differs_in(name, ours, theirs)
    for our_mapping, their_mapping in zip(ours.mappings, theirs.mappings, strict=False):
        if name := mapping_difference(our_mapping, their_mapping):
            raise differs_in(name, _as_mapping_of(ours, our_mapping), _as_mapping_of(theirs, their_mapping))


def _as_mapping_of(variable: Meant, mapping: Attributes) -> Meant:
    name = text_in(variable.attrs, "grid_mapping")
    return Meant(f"the grid mapping {name!r} of {variable.subject}", mapping)


def check_projection(ours: Meant, theirs: Meant) -> None:
    """Raise if two groups state different projections in their own attributes, as some models' files do."""
    for name in PROJECTION:
        if name in ours.attrs and name in theirs.attrs and not same_meaning(name, ours.attrs, theirs.attrs):
            raise differs_in(name, ours, theirs)


def differs_in(name: str, ours: Meant, theirs: Meant) -> JoinError:
    return JoinError(
        f"{theirs.subject}: the files differ in {name}: it is {_shown(theirs.attrs.get(name))} here, "
        f"and {_shown(ours.attrs.get(name))} for {ours.subject}",
        PREPROCESS,
    )


def _shown(value: Any) -> str:
    items = [text_of(np.asarray(item).tolist()) for item in items_of(value)]
    return ", ".join(map(repr, items)) or "not given"
