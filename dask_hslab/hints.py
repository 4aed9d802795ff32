"""I/O hints: the mapping that users edit, and the settings that an array carries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args, get_type_hints

import dask.config
import msgspec
import numpy as np
from dask.utils import parse_bytes, parse_timedelta

if TYPE_CHECKING:
    from mpi4py import MPI

_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**60)]
_Positive: TypeAlias = Annotated[int, msgspec.Meta(ge=1, lt=2**60)]
_Seconds: TypeAlias = Annotated[float, msgspec.Meta(gt=0)]
Driver: TypeAlias = Literal["sec2", "stdio", "core", "family", "split", "mpio"]


@dataclass(frozen=True, slots=True)
class Settings:
    """Every hint with its value, fixed when an array is made. The types say which values are allowed."""

    reader: Literal["auto", "direct", "h5py"] = "auto"
    block_size: _Positive = 32 * 2**20
    max_memory: _Positive | None = None  # by default it grows with the number of cores
    index_cache_size: _Count = 256 * 2**20
    max_chunk_size: _Positive = 4 * 2**30
    check_unchanged: bool = True
    locking: bool | None = None
    swmr: bool = False
    driver: str | None = None
    max_gap: _Count = 64 * 2**10
    concurrency: _Positive = 32
    retries: _Count = 4
    timeout: _Seconds = 60.0
    mpi_info: tuple[tuple[str, str], ...] = ()


_TYPES = get_type_hints(Settings, include_extras=True) | {"driver": Driver | None}
del _TYPES["mpi_info"]
_CHOICES = {"reader": get_args(_TYPES["reader"]), "driver": get_args(Driver)}
_SIZES_IN_BYTES = ("block_size", "max_memory", "index_cache_size", "max_chunk_size", "max_gap")
# MPI's hints say "enable" and "disable".
_WORDS = {"yes": True, "on": True, "enable": True, "no": False, "off": False, "disable": False, "none": None}


def _configured() -> dict[str, Any]:
    """Return the hints in `dask.config`, whose keys may be spelled with hyphens."""
    section = dask.config.get("hslab", None) or {}
    return {key.replace("-", "_"): value for key, value in section.items()}


class Hints(MutableMapping[str, Any]):
    """A validated mapping that tunes I/O. It holds only the hints that were set.

    Parameters
    ----------
    hints : mapping or mpi4py.MPI.Info, optional
        The hints by name. Values may be text, such as ``"16MiB"``. With ``driver="mpio"``, other keys are
        kept as text and passed to MPI-IO.
    **more
        Further hints.

    Raises
    ------
    ValueError
        If a name is unknown, or a value is not allowed.

    Examples
    --------
    >>> hs.Hints(block_size="8MiB")["block_size"]
    8388608
    """

    def __init__(self, hints: Any = None, /, **more: Any) -> None:
        self._values: dict[str, Any] = {}
        if hints is None:
            hints = ()
        self.update(hints, **more)

    def update(self, hints: Any = (), /, **more: Any) -> None:
        """Set several hints; if one is invalid, none is set."""
        given = dict(hints, **more)
        merged = dict(self._values)
        for key, value in given.items():
            merged[key] = _parse(key, value)
        foreign = [key for key in given if key not in _TYPES]
        if foreign:
            driver = (_configured() | merged).get("driver")
            if _parse("driver", driver) != "mpio":
                raise ValueError(f"unknown hint {foreign[0]!r}; the hints are {', '.join(_TYPES)}")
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

        texts = dict(self)
        for key in texts.keys() & _TYPES.keys():
            texts[key] = str(texts[key]).lower()
        return MPI.Info.Create(texts)


def _parse(key: object, value: Any) -> Any:
    """Return the checked value of a hint. One that is not ours is MPI-IO's, and stays text."""
    if not isinstance(key, str):
        raise TypeError(f"hint names are strings, not {key!r}")
    if key not in _TYPES:
        return str(value)
    try:
        return msgspec.convert(_without_units(key, value), _TYPES[key], strict=False)
    except (TypeError, ValueError, KeyError, IndexError, OverflowError) as error:
        cause = str(error)
    if key in _CHOICES:
        cause = f"expected one of {', '.join(_CHOICES[key])}"
    raise ValueError(f"hint {key!r} cannot be {value!r}: {cause}")


def _without_units(key: str, value: Any) -> Any:
    """Turn what msgspec cannot, such as "16MiB", "2 minutes" or a NumPy number, into a plain value."""
    if isinstance(value, np.generic):
        value = value.item()
    if key == "timeout":
        return parse_timedelta(value)
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    if key in _SIZES_IN_BYTES and text and not text.isdecimal():  # dask would round digits to a float
        return parse_bytes(text)
    return text


def resolve_hints(hints: Mapping[str, Any] | None) -> Settings:
    """Combine the defaults, `dask.config` and `hints`, of which the last wins."""
    values = Hints(_configured() | dict(Hints(hints)))
    ours = {key: value for key, value in values.items() if key in _TYPES}
    for_mpi = [(key, value) for key, value in values.items() if key not in _TYPES]
    return Settings(**ours, mpi_info=tuple(sorted(for_mpi)))
