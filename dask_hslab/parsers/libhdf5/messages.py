"""HDF5's error texts, translated. HDF5 tells many causes apart by their wording alone."""

import errno
from enum import Enum, auto

from ...errors import HslabError, where
from ...hints import Settings
from ...storage.file import File
from ...storage.local import system_error


class Cause(Enum):
    NO_SIGNATURE = auto()
    BEING_WRITTEN = auto()
    CHUNK_ABSENT = auto()
    CHUNK_TOO_LARGE = auto()


_TEXTS = {
    "signature not found": Cause.NO_SIGNATURE,
    "already open for write": Cause.BEING_WRITTEN,
    "not allocated": Cause.CHUNK_ABSENT,
    "out buffer": Cause.CHUNK_TOO_LARGE,
}


def cause_of(error: Exception) -> Cause | None:
    if getattr(error, "errno", None) == errno.EAGAIN:
        return Cause.BEING_WRITTEN
    return next((cause for text, cause in _TEXTS.items() if text in str(error)), None)


def opening_failure(error: OSError, file: File, name: str, settings: Settings) -> OSError:
    """Return the error to raise when HDF5 cannot open a file."""
    cause = cause_of(error)
    if cause is Cause.NO_SIGNATURE and not settings.driver:
        return file.not_hdf5(name, settings)
    if cause is Cause.BEING_WRITTEN:
        return HslabError(
            f"{where(file.path, name)}: another process or library has the file open for writing, "
            "or ended without closing it; a file under a SWMR writer opens with the hint swmr=True"
        )
    if error.errno in (errno.ENOENT, errno.EACCES, errno.EMFILE):
        return system_error(error.errno, file.path, name)
    return HslabError(f"{where(file.path, name)}: HDF5 cannot open the file: {error}")
