"""Whether a variable means the same in two files, so that they can be joined."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...cf.attributes import PLACEHOLDERS
from ...cf.times import calendar_of, clock_of, same_days
from ...manifest.tree import DatasetInfo
from ...manifest.types import enum_members, is_text


def check_meaning(first: DatasetInfo, other: DatasetInfo) -> None:
    """Raise unless some form can show the elements of both."""
    ours, theirs = first.source.dtype, other.source.dtype
    clocks = clock_of(first.attributes), clock_of(other.attributes)
    convertible = clocks[0] and clocks[1] and bool(clocks[0].calendar) == bool(clocks[1].calendar)
    differences = {
        "calendar": not same_days(calendar_of(first.attributes), calendar_of(other.attributes)),
        "units": not convertible and _words(first, "units") != _words(other, "units"),
        "class_names": _words(first, "class_names") != _words(other, "class_names"),
    }
    if ours.kind not in "biufc":
        differences |= {name: _words(first, name) != _words(other, name) for name in PLACEHOLDERS}
    for name in (name for name, differs in differences.items() if differs):
        here, there = (
            repr(part.attributes[name]) if name in part.attributes else "not given" for part in (other, first)
        )
        raise ValueError(
            f"{other.subject}: the files differ in {name}: it is {here} here, and {there} for {first.subject}"
        )
    if _family(ours) != _family(theirs):
        raise ValueError(
            f"{other.subject}: its type, {_family(theirs)}, cannot be joined with "
            f"{_family(ours)} of {first.subject}"
        )


def _words(part: DatasetInfo, name: str) -> list[str]:
    return str(part.attributes.get(name, "")).split()


def _family(dtype: np.dtype[Any]) -> str:
    """Name the types that can be joined with this one."""
    if members := enum_members(dtype):
        return f"the enum {dict(sorted(members.items()))}"
    if dtype.kind in "biuf":
        return "real numbers"
    if is_text(dtype):
        return "strings"
    return {"c": "complex numbers", "S": "fixed-length strings"}.get(
        dtype.kind
    ) or f"{dtype}{dtype.metadata or ''}"
