"""Integers and plain slices of all of an array: what a loop of small reads asks for."""

from __future__ import annotations

from typing import Any

import numpy as np


class Box:
    """`items` has an index or a range without gaps for each axis, and `shown` lists the axes of the ranges.

    Python's ranges are indexed in a tenth of the time that a `Selection` takes.
    """

    __slots__ = ("items", "shown")

    def __init__(self, items: list[Any], shown: list[int]) -> None:
        self.items = items
        self.shown = shown

    @classmethod
    def everything(cls, shape: tuple[int, ...]) -> Box:
        return cls(list(map(range, shape)), list(range(len(shape))))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([len(self.items[axis]) for axis in self.shown])

    @property
    def key(self) -> tuple[int | slice, ...]:
        """The index that selects the same elements."""
        return tuple([slice(item.start, item.stop) if type(item) is range else item for item in self.items])

    def index(self, key: Any) -> Box | None:
        """Return None for any other kind of index, and for a faulty one."""
        keys = key if type(key) is tuple else (key,)
        if keys and keys[-1] is ...:
            keys = keys[:-1]
        if len(keys) > len(self.shown):
            return None
        items = self.items.copy()
        shown = []
        try:
            for axis, item in zip(self.shown, keys, strict=False):
                if type(item) is slice and item.step is None:
                    shown.append(axis)
                elif type(item) is not int and not isinstance(item, np.integer):
                    return None
                items[axis] = items[axis][item]
        except (IndexError, TypeError):
            return None
        return Box(items, shown + self.shown[len(keys) :])
