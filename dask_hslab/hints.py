"""I/O hints: the mapping that users edit, and the settings that an array carries."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dask.config
import numpy as np
from dask.utils import parse_bytes, parse_timedelta

if TYPE_CHECKING:
    from mpi4py import MPI

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "enable": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False, "disable": False}


def _flag(value: Any) -> bool:
    try:
        return _TRUTH[str(value).strip().lower()]
    except KeyError:
        raise ValueError("expected true or false") from None


def _optional_flag(value: Any) -> bool | None:
    return None if str(value).lower() == "none" else _flag(value)


def _whole(least: int, from_text: Callable[[str], int]) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if isinstance(value, bool | np.bool) or (isinstance(value, str) and not value.strip()):
            raise ValueError("expected a number")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        number = from_text(value) if isinstance(value, str) else operator.index(value)
        if not least <= number < 2**60:
            raise ValueError(f"expected {least} to 2**60")
        return number

    return parse


def _bytes(text: str) -> int:
    return int(text) if text.isdecimal() else parse_bytes(text)  # which rounds to a float


def _seconds(value: Any) -> float:
    seconds = float(parse_timedelta(value))
    if not seconds > 0:
        raise ValueError("expected a positive time")
    return seconds


def _one_of(*choices: str | None) -> Callable[[Any], str | None]:
    def parse(value: Any) -> str | None:
        for choice in choices:
            if str(value).strip().lower() == str(choice).lower():
                return choice
        raise ValueError(f"expected one of {', '.join(map(str, choices))}")

    return parse


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "reader": _one_of("auto", "direct", "h5py"),
    "block_size": _whole(1, _bytes),
    "max_memory": _whole(1, _bytes),
    "index_cache_size": _whole(0, _bytes),
    "max_chunk_size": _whole(1, _bytes),
    "check_unchanged": _flag,
    "locking": _optional_flag,
    "swmr": _flag,
    "driver": _one_of(None, "sec2", "stdio", "core", "family", "split", "mpio"),
    "max_gap": _whole(0, _bytes),
    "concurrency": _whole(1, int),
    "retries": _whole(0, int),
    "timeout": _seconds,
}


@dataclass(frozen=True, slots=True)
class Settings:
    """Every hint with its value, fixed when an array is made."""

    reader: str = "auto"
    block_size: int = 32 * 2**20
    max_memory: int | None = None  # by default it grows with the number of cores
    index_cache_size: int = 256 * 2**20
    max_chunk_size: int = 4 * 2**30
    check_unchanged: bool = True
    locking: bool | None = None
    swmr: bool = False
    driver: str | None = None
    max_gap: int = 64 * 2**10
    concurrency: int = 32
    retries: int = 4
    timeout: float = 60.0
    mpi_info: tuple[tuple[str, str], ...] = ()


def _configured() -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in (dask.config.get("hslab", None) or {}).items()}


class Hints(MutableMapping[str, Any]):
    """A validated mapping that tunes I/O. It holds only the hints that were set.

    It is built from any mapping or an `mpi4py.MPI.Info`. Values may be text, such as `"16MiB"`.
    With `driver="mpio"`, other keys are kept as text and passed to MPI-IO.

    >>> hs.Hints(block_size="8MiB")["block_size"]
    8388608
    """

    def __init__(self, hints: Any = None, /, **more: Any) -> None:
        self._values: dict[str, Any] = {}
        self.update(() if hints is None else hints, **more)

    def update(self, hints: Any = (), /, **more: Any) -> None:
        """Set several hints; if one is invalid, none is set."""
        given = dict(hints, **more)
        merged = self._values | {key: _parse(key, value) for key, value in given.items()}
        foreign = [key for key in given if key not in _PARSERS]
        if foreign and _parse("driver", (_configured() | merged).get("driver")) != "mpio":
            raise ValueError(f"unknown hint {foreign[0]!r}; the hints are {', '.join(_PARSERS)}")
        self._values = merged

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Hints({self._values!r})"

    def copy(self) -> Hints:
        """Return an independent copy."""
        duplicate = Hints()
        duplicate._values = dict(self._values)
        return duplicate

    __copy__ = copy

    def to_mpi(self) -> MPI.Info:
        """Return the hints as a new `mpi4py.MPI.Info`, which the caller frees."""
        from mpi4py import MPI

        return MPI.Info.Create(
            {key: str(value).lower() if key in _PARSERS else value for key, value in self.items()}
        )


def _parse(key: object, value: Any) -> Any:
    if not isinstance(key, str):
        raise TypeError(f"hint names are strings, not {key!r}")
    try:
        return _PARSERS.get(key, str)(value)
    except (TypeError, ValueError, KeyError, IndexError, OverflowError) as error:
        raise ValueError(f"hint {key!r} cannot be {value!r}: {error}") from None


def resolve_hints(hints: Mapping[str, Any] | None) -> Settings:
    """Combine the defaults, `dask.config` and `hints`, of which the last wins."""
    values = Hints(_configured() | dict(Hints(hints)))
    return Settings(
        **{key: value for key, value in values.items() if key in _PARSERS},
        mpi_info=tuple(sorted((key, value) for key, value in values.items() if key not in _PARSERS)),
    )
