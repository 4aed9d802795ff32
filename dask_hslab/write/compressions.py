"""The compressions that users can ask for by name."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ..manifest.dataset import Filter

GZIP, SHUFFLE, CHECKSUM, SZIP, BITSHUFFLE = 1, 2, 3, 4, 32008
# With any other filter, a chunk that is encoded again might not read back as it was.


class _Compression(NamedTuple):
    filter_id: int
    usual_level: int
    highest_level: int


_COMPRESSIONS = {
    "gzip": _Compression(GZIP, 4, 9),
    "zstd": _Compression(32015, 3, 22),
    "bzip2": _Compression(307, 9, 9),
}
# As a file stores them: three numbers that the filter sets, a block size of its choice, and LZ4.
_BITSHUFFLE_WITH_LZ4 = (0, 0, 0, 0, 2)
_SYNONYMS = {"zlib": "gzip", "deflate": "gzip", "": "gzip", "true": "gzip", "false": "none"}
_NAME_AND_LEVEL = re.compile(r"(bzip2|[a-z]*)[-:=, ]?(\d*)")


def parse_compression(compression: Any) -> tuple[Filter, ...] | None:
    """Return the filters for a name, a name and a level as in "zstd:9", or a level of gzip.

    They include no shuffle. "none" has no filters, and None stays None.
    """
    if compression is None:
        return None
    text = str(compression).strip().lower()
    match = _NAME_AND_LEVEL.fullmatch(text)
    if text and match:
        name, digits = _SYNONYMS.get(match[1], match[1]), match[2]
        if (name, digits) in (("none", ""), ("gzip", "0")):
            return ()
        if (name, digits) == ("bitshuffle", ""):
            return (Filter(BITSHUFFLE, _BITSHUFFLE_WITH_LZ4, name),)
        if known := _COMPRESSIONS.get(name):
            level = int(digits or known.usual_level)
            if 1 <= level <= known.highest_level:
                return (Filter(known.filter_id, (level,), name),)
    choices = ", ".join(f"{name}[:1 to {known.highest_level}]" for name, known in _COMPRESSIONS.items())
    raise ValueError(f"compression is one of {choices}, bitshuffle and none, not {compression!r}")
