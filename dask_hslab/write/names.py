"""The names that netCDF allows. HDF5 takes any, and netCDF would then refuse or misread the file."""

import re
import unicodedata

_LONGEST = 256  # bytes
_ALLOWED = re.compile(r"(?![^\x80-\U0010ffff\w])[^\0-\x1f\x7f/\ud800-\udfff]+(?<! )")


def check_name(subject: str, name: str) -> None:
    """Raise unless a variable, a dimension, a group, a type or an attribute of netCDF can have this name."""
    if not _ALLOWED.fullmatch(name):
        raise ValueError(
            f"{subject}: netCDF refuses the name {name!r}: one starts with a letter, a digit or _, has no / "
            "or control character, and does not end in a blank"
        )
    if len(name.encode()) > _LONGEST:
        raise ValueError(f"{subject}: netCDF refuses the name {name!r}, which has over {_LONGEST} bytes")


def normal_name(name: str) -> str:
    """netCDF stores names, and looks them up, with their accents composed."""
    return unicodedata.normalize("NFC", name)
