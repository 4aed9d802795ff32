"""The names that NeXus gives the axes in an NXdata group. They are in attributes, not in scales."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...cf.attributes import items_of
from ...manifest.model import Variable
from ...manifest.types import text_of
from .dimensions import AxisNames


def nexus_axis_names(attributes: Mapping[str, Any], datasets: Mapping[str, Variable]) -> dict[str, AxisNames]:
    """Return the names of the axes of the fields, as far as the group's attributes and their own tell."""
    shapes = {name: info.source.shape for name, info in datasets.items()}
    # Before 2014, the signal itself said that it is one, and named its axes.
    marked = [name for name, info in datasets.items() if _words(info.attrs, "signal") == ["1"]]
    signal = next((name for name in (*_words(attributes, "signal"), *marked) if name in shapes), None)
    named: dict[str, AxisNames] = {}
    if signal is not None:
        listed = _words(attributes, "axes") or _words(attributes, f"{signal}_axes")  # the latter is canSAS's
        named = _around(signal, listed or _words(datasets[signal].attrs, "axes"), attributes, shapes)
    for name, info in datasets.items():
        if name != signal and (listed := _words(info.attrs, "axes")):
            own = _around(name, listed, {}, shapes)
            named |= {field: own[field] for field in (name, *listed) if field in own}
    return named


def _around(
    signal: str, listed: list[str], attributes: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, AxisNames]:
    """Name the axes of a signal after the `listed` fields, and the other fields' after those."""
    shape = shapes[signal]
    spans = {name: [axis] for axis, name in enumerate(listed) if len(shapes.get(name, ())) == 1}
    for name in shapes:
        indices = [int(word) for word in _words(attributes, f"{name}_indices") if word.isdecimal()]
        if indices and not (name in spans and len(listed) == len(shape)):  # a full list is believed first
            spans[name] = indices
    names: list[str | None] = [None] * len(shape)
    edges: dict[str, AxisNames] = {}
    for name, (axis, *more) in spans.items():
        if not more and axis < len(shape) and names[axis] is None:
            if shapes[name] == (shape[axis],):
                names[axis] = name
            elif shapes[name] == (shape[axis] + 1,):
                names[axis], edges[name] = f"{name}_bin", (name,)
    named = {}
    for name, own in shapes.items():
        # A field that says nothing lies along the signal's axes only where the lengths leave no choice.
        guessed = range(len(shape)) if own == shape else [shape.index(n) for n in own if shape.count(n) == 1]
        axes = spans.get(name, guessed)
        if own == tuple(shape[axis] for axis in axes if axis < len(shape)) and len(own) == len(axes):
            named[name] = tuple(names[axis] for axis in axes)
    return named | edges


def _words(attributes: Mapping[str, Any], name: str) -> list[str]:
    """Return the items of a list, which may be written as one text, such as "y:x"."""
    items = [str(text_of(item)) for item in items_of(attributes.get(name))]
    return [word.strip() for item in items for word in re.split("[:,]", item.strip("[]")) if word.strip()]
