"""What pandas says of a table in pickled attributes: names, time zones and the order of categories."""

from __future__ import annotations

import datetime
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..errors import RefusedError
from ..manifest.model import Group, Variable
from .pickles import Called, Imported, is_scalar, read_pickle

_NUMPY_SCALARS = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
_OFFSETS = ("pandas._libs.tslibs.offsets.", "pandas.tseries.offsets.")


class FieldNotes(NamedTuple):
    index_name: Hashable = None
    zone: str | None = None
    ordered: bool = False
    has_frequency: bool = False


def names_in(owner: Variable | Group, attribute: str) -> list[Hashable]:
    with _unpickled(owner, attribute) as names:
        return _labels(names)


def column_names(group: Group) -> list[Hashable]:
    """Return the names of all columns, in the order of the frame."""
    with _unpickled(group, "non_index_axes") as axes:
        match axes:
            case [(1, names)]:
                return _labels(names)
        raise ValueError("it does not list the columns of a frame; the table may be transposed")


def notes_by_field(group: Group) -> dict[Hashable, FieldNotes]:
    if "info" not in group.attrs:
        return {}
    with _unpickled(group, "info") as fields:
        if not isinstance(fields, dict):
            raise _not_plain(fields)
        return {field: _notes(notes) for field, notes in fields.items()}


@contextmanager
def _unpickled(owner: Variable | Group, attribute: str) -> Iterator[Any]:
    try:
        stored = np.asarray(owner.attrs.get(attribute))
        if stored.dtype.kind != "S" or stored.shape:
            raise ValueError("it is absent, or no pickle")
        yield read_pickle(stored.item())
    except (OverflowError, ValueError) as error:
        raise RefusedError(
            f"{owner.subject}: pandas' attribute {attribute!r} cannot be read: {error}"
        ) from None


def _not_plain(value: Any) -> ValueError:
    what = value.name if isinstance(value, Called | Imported) else type(value).__name__
    return ValueError(
        f"the pickle holds more than plain data ({what!r:.80}), and nothing in a file is ever run; "
        "if you trust the file, pandas.read_hdf reads it"
    )


def _labels(names: Any) -> list[Hashable]:
    if not isinstance(names, list):
        raise _not_plain(names)
    return [_label(name) for name in names]


def _label(name: Any) -> Hashable:
    """Columns of several levels have tuples for names."""
    if isinstance(name, tuple) and len(name) <= np.iinfo(np.int8).max:
        return tuple(map(_scalar, name))
    return _scalar(name)


def _scalar(value: Any) -> Hashable:
    """A string or an integer of NumPy is pickled as its type and its bytes."""
    if is_scalar(value):
        plain: Hashable = value
        return plain
    match value:
        case Called(
            name=name, arguments=(Called(arguments=(str(code), *_)), Called(arguments=(str(raw), _)))
        ):
            if name in _NUMPY_SCALARS and code.startswith("U"):
                return raw.encode("latin-1").decode("utf-32-le")
            if name in _NUMPY_SCALARS and code.startswith(("i", "u")):
                return int.from_bytes(raw.encode("latin-1"), "little", signed=code.startswith("i"))
    raise _not_plain(value)


def _notes(notes: Any) -> FieldNotes:
    if not isinstance(notes, Mapping):
        raise _not_plain(notes)
    for key, value in notes.items():
        if key == "names":
            _labels(value)
        elif key not in ("freq", "tz"):
            _label(value)
    return FieldNotes(
        index_name=_label(notes.get("index_name")),
        zone=_zone(notes.get("tz")),
        ordered=bool(notes.get("ordered")),
        has_frequency=_is_frequency(notes.get("freq")),
    )


def _is_frequency(frequency: Any) -> bool:
    match frequency:
        case None:
            return False
        case str():
            return True
        case Called(name="copy_reg._reconstructor", arguments=(Imported(name=name), *_)) | Called(name=name):
            if name.startswith(_OFFSETS):
                return True
    raise _not_plain(frequency)


def _zone(zone: Any) -> str | None:
    """Return a time zone as Arrow names it."""
    match zone:
        case None:
            return None
        case str():
            # pandas names a zone of dateutil by the path of its file.
            return zone.removeprefix("dateutil/").rpartition("zoneinfo/")[2]
        case Called(name="pytz._UTC"):
            return "UTC"
        case Called(name="copy_reg._reconstructor", arguments=(Imported(name="dateutil.tz.tz.tzutc"), *_)):
            return "UTC"
        case Called(name="pytz._p", arguments=(str(key), *_)):
            return key
        case Called(name="dateutil.tz.tz.tzfile", arguments=(None, str(path))):
            return _zone(path)
        case Called(
            function=Called(arguments=(Imported(name="zoneinfo.ZoneInfo"), "_unpickle")),
            arguments=(str(key), *_),
        ):
            return key
        case Called(name="pytz.FixedOffset", arguments=(int(minutes),)):
            return _offset(datetime.timedelta(minutes=minutes))
        case Called(
            name="datetime.timezone",
            arguments=(Called(name="datetime.timedelta", arguments=(int(days), int(seconds), 0)), *_),
        ):
            return _offset(datetime.timedelta(days, seconds))
    raise _not_plain(zone)


def _offset(east: datetime.timedelta) -> str:
    """Python calls it "UTC" or "UTC+02:00", and Arrow "UTC" or "+02:00"."""
    return str(datetime.timezone(east)).removeprefix("UTC") or "UTC"
