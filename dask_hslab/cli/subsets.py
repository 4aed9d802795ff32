"""The arguments of `dask-hslab copy` that name dimensions, as in `lat=20..100,time=2020-01`."""

import argparse
import re
from collections.abc import Callable
from typing import Any

_NEXT_NAME = re.compile(r"[,;\s]\s*(?=[^\W\d][\w./-]*\s*=|/[\w./-]+\s*=)")


def _pairs(text: str, example: str, parse: Callable[[str], Any]) -> list[tuple[str, Any]]:
    """Read `NAME=VALUE,NAME=VALUE`, where a value may have commas too."""
    text = text.replace("\N{MINUS SIGN}", "-").strip(" ,")
    pairs = []
    for item in _NEXT_NAME.split(text):
        name, _, value = map(str.strip, item.partition("="))
        try:
            if not (name and value):
                raise ValueError
            pairs.append((name, parse(value.rstrip(",; "))))
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected {example}, not {item!r}") from None
    return pairs


def labels(text: str) -> list[tuple[str, Any]]:
    """The labels stay text, since only the coordinate tells whether 2020 is a number or a year."""

    def parse(value: str) -> list[str] | slice:
        if ".." not in value:
            return [label.strip() for label in value.split(",")]
        if "..." in value:  # 1...5 may end at 5 or at .5
            raise ValueError
        first, last = value.split("..")
        return slice(first.strip() or None, last.strip() or None)

    return _pairs(text, "NAME=FIRST..LAST or NAME=A,B,C", parse)


def positions(text: str) -> list[tuple[str, Any]]:
    """Read a slice or a list of integers for each name."""

    def parse(value: str) -> list[int] | slice:
        if value.count(":") not in (1, 2):
            return [int(index) for index in value.split(",")]
        parts = [int(part) if part.strip() else None for part in value.split(":")]
        return slice(*parts)

    return _pairs(text, "NAME=START:STOP:STEP or NAME=0,5,-1", parse)


def lengths(text: str) -> list[tuple[str, Any]]:
    """nccopy's `time/365,lat/20` is taken too."""
    if "=" not in text:
        text = text.replace("/", "=")
    return _pairs(text, "NAME=LENGTH,NAME=LENGTH", int)


def names(text: str) -> list[str]:
    return [name for name in map(str.strip, text.split(",")) if name]


def by_name(option: str, pairs: list[tuple[str, Any]] | None) -> dict[str, Any]:
    """Return what an option says of each name, however often it was repeated."""
    values = {}
    for name, value in pairs or ():
        if name in values:
            raise ValueError(f"{option} is given twice for {name!r}; list the values, as in {name}=1,2")
        values[name] = value
    return values
