"""The errors of putting values together. Their advice is data, since each caller has its own options."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple, Self

from ..errors import RefusedError


class WayOut(NamedTuple):
    """The `options` of `open_mfdataset` that serve a purpose.

    One whose value is `...` is only named. Without any, `purpose` is plain advice.
    """

    purpose: str
    options: Mapping[str, Any]


PREPROCESS = WayOut("make them agree", {"preprocess": ...})


def leaving_out(name: str) -> WayOut:
    return WayOut("leave it out", {"drop_variables": name})


def python_spelling(name: str, value: Any) -> str:
    if value is ...:
        return name
    if name in ("concat_dim", "drop_variables"):
        return f"{name}={value!r}"
    return f'{name}="{value}"'


class JoinError(RefusedError):
    """Values do not fit together. `fact` names the file and the cause."""

    def __init__(self, fact: str, *ways_out: WayOut) -> None:
        self.fact, self.ways_out = fact, ways_out
        super().__init__(_message(fact, ways_out, python_spelling))

    def advising(
        self,
        accepted: Container[str],
        spell: Callable[[str, Any], str] = python_spelling,
        otherwise: str = "",
    ) -> Self:
        """Keep the ways out that need only `accepted` options. If none is left, advise `otherwise`."""
        self.ways_out = tuple(way for way in self.ways_out if all(name in accepted for name in way.options))
        message = _message(self.fact, self.ways_out, spell)
        if otherwise and not self.ways_out:
            message += f"; {otherwise}"
        self.args = (message,)
        return self


class UnalignedError(JoinError):
    """The files' coordinates differ in a way that only reindexing can join."""


class ConflictError(JoinError):
    """Two files hold values for one place, and they are not known to be the same."""


def _message(fact: str, ways_out: tuple[WayOut, ...], spell: Callable[[str, Any], str]) -> str:
    sentences = [fact]
    for purpose, options in ways_out:
        spelt = " and ".join(spell(name, value) for name, value in options.items())
        sentences.append(f"to {purpose}, pass {spelt}" if options else purpose)
    return "; ".join(sentences)
