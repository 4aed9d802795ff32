"""The errors of this library. Each carries only its message, so it pickles from a worker."""

import difflib
import inspect
import os
import warnings
from collections.abc import Iterable


class HslabError(OSError):
    """A file cannot be read as asked."""


class CorruptChunkError(HslabError):
    """A storage chunk fails its checksum, decodes to the wrong size or lies outside the file."""


class DamagedFileError(HslabError):
    """The metadata of an HDF5 file is not as the format specifies."""


class FileChangedError(HslabError):
    """A file is no longer the one that the array was made from."""


class MissingSourceError(HslabError):
    """A read touches a part of a virtual dataset whose source is gone."""


class MissingGroupError(HslabError, KeyError):
    """A file has no such group. Users catch it as either of its bases."""


class UnsupportedFilterError(HslabError):
    """A dataset uses a filter that nothing installed here can decode."""


class RefusedError(HslabError, ValueError):
    """A file is of another kind, or past a limit. Users catch it as either of its bases."""


class NotHDF5Error(RefusedError):
    """A file has no HDF5 signature."""


def where(path: str, name: str) -> str:
    """Return the start of a message about an object in a file."""
    return f"{name!r} in {path!r}"


def message_of(error: BaseException) -> str:
    """Return an error's text, without the quotes of a KeyError or the number of an OSError."""
    return str(error.args[-1]) if error.args and isinstance(error.args[-1], str) else str(error)


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def near_matches(wanted: str, known: Iterable[str]) -> str:
    """Return the end of a sentence that suggests what was meant, or says what there is."""
    names = list(known)
    if close := difflib.get_close_matches(wanted, names):
        return f"; did you mean {' or '.join(map(repr, close))}?"
    if not names:
        return ""
    return f"; there is {', '.join(map(repr, names[:10]))}{', ...' if len(names) > 10 else ''}"


def warn(message: str) -> None:
    """Warn in the name of the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
