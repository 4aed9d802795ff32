"""The errors of this library. Each carries only its message, so it pickles from a worker."""

import difflib
import inspect
import os
import warnings
from collections.abc import Iterable

WHOLE_FILE = ("/", ".")  # the names that are looked up for a user who named no object


class HslabError(OSError):
    """A file cannot be read or written as asked.

    It is the base of this library's other errors, and stands for any other failure of HDF5 or of a server.
    The message names the file, the dataset and the cause. A file of another kind, or one past a limit, raises
    an `HslabError` that is also a `ValueError`.

    Examples
    --------
    >>> with open("notes.h5", "w") as file:
    ...     print("This is text.", file=file)
    >>> try:
    ...     hs.open_array("notes.h5", "x")
    ... except hs.HslabError as error:
    ...     print(error)
    'x' in '...notes.h5': this is ...
    """


class CorruptChunkError(HslabError):
    """A storage chunk fails its checksum, decodes to the wrong size or lies outside the file.

    Impossible pointers of a sparse matrix raise it too. It comes when the chunk is read, and gives the
    position of the chunk's first element. Other chunks still read.
    """


class DamagedFileError(HslabError):
    """The metadata of an HDF5 file is not as the format specifies."""


class FileChangedError(HslabError):
    """A file is no longer the one that the array was made from, or that a write was prepared for.

    Examples
    --------
    >>> hs.to_hdf("ramp.h5", "x", np.arange(4))
    >>> slab = hs.open_array("ramp.h5", "x")
    >>> hs.to_hdf("ramp.h5", "y", np.arange(9))
    >>> try:
    ...     slab.read()
    ... except hs.FileChangedError:
    ...     hs.open_array("ramp.h5", "x").read()
    array([0, 1, 2, 3])
    """


class MissingSourceError(HslabError):
    """A read touches a part of a virtual dataset whose source is gone.

    HDF5 would give the fill value in silence. `missing_sources="fill"` asks for that.
    """


class MissingGroupError(HslabError, KeyError):
    """A file has no such group. Users catch it as either of its bases."""


class UnsupportedFilterError(HslabError):
    """A dataset uses a filter that nothing installed here can decode.

    The message names the filter, and the host that lacks it.
    """


class RefusedError(HslabError, ValueError):
    """A file is of another kind, or past a limit. Users catch it as either of its bases."""


class NotHDF5Error(RefusedError):
    """A file has no HDF5 signature."""


def where(path: str, name: str) -> str:
    """Return the start of a message about an object in a file."""
    return f"{name!r} in {path!r}"


def about_file(path: str, name: str) -> str:
    """Return the start of a message about a file, which was opened for the sake of the object `name`."""
    if name in WHOLE_FILE:
        return repr(path)
    return where(path, name)


def message_of(error: BaseException) -> str:
    """Return an error's text, without the quotes of a KeyError or the number of an OSError."""
    if error.args and isinstance(error.args[-1], str):
        return str(error.args[-1])
    return str(error)


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if character.isprintable():
        return character
    return ascii(character)[1:-1]


def near_matches(wanted: str, known: Iterable[str]) -> str:
    """Return the end of a sentence that suggests what was meant, or says what there is."""
    names = list(known)
    if close := difflib.get_close_matches(wanted, names):
        return f"; did you mean {' or '.join(map(repr, close))}?"
    if not names:
        return ""
    shown = [repr(name) for name in names[:10]]
    if len(names) > 10:
        shown.append("...")
    return f"; there is {', '.join(shown)}"


def warn(message: str) -> None:
    """Warn in the name of the first caller outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)
