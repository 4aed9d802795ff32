"""The filters that the kernel applies and undoes, and what their parameters mean.

To add a filter, write a function that makes its stage from the parameters in the file, and list it in
`FILTERS`. `InPython` makes a stage of any two functions, as in `compressors.bzip2`. For parameters that it
does not serve, the function raises ValueError, and HDF5 then takes the dataset.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from ..manifest.dataset import Filter
from . import compressors
from ._codecs import Codec, InPython
from ._framing import Bitshuffle, Lz4Blocks
from ._pipeline import Checksum, Shuffled
from .blosc2 import Blosc2Frames

Stage: TypeAlias = Checksum | Shuffled | Codec
Parameters: TypeAlias = Sequence[int]

# Snappy, number 3, is left out: Blosc is often built without it.
_BLOSC_COMPRESSORS = {0: "blosclz", 1: "lz4", 2: "lz4hc", 4: "zlib", 5: "zstd"}
_BITSHUFFLE_ALONE, _BITSHUFFLE_LZ4, _BITSHUFFLE_ZSTD = 0, 2, 3


def _parameter(parameters: Parameters, position: int, *, default: int) -> int:
    """Return one parameter. A file may omit the last ones."""
    if position < len(parameters):
        return parameters[position]
    return default


def _gzip(parameters: Parameters) -> Stage:
    level = _parameter(parameters, 0, default=6)
    return compressors.deflate(min(level, 9))


def _shuffle(parameters: Parameters) -> Stage:
    (element_size,) = parameters
    return Shuffled(element_size)


def _fletcher32(parameters: Parameters) -> Stage:
    return Checksum()


def _szip(parameters: Parameters) -> Stage:
    options, block_length, bits, line_length = parameters
    if bits not in (8, 16, 32, 64):
        raise ValueError("szip is not set up for whole bytes")
    if block_length not in range(2, 33, 2) or not 0 < line_length <= 4096:
        raise ValueError("szip is set up past its limits")
    return compressors.szip(options & 0xFF, block_length, bits, line_length)


def _bzip2(parameters: Parameters) -> Stage:
    return compressors.bzip2(level=_parameter(parameters, 0, default=9))


def _bzip2_encodes(parameters: Parameters) -> bool:
    level = _parameter(parameters, 0, default=9)
    return 1 <= level <= 9


def _lzf(parameters: Parameters) -> Stage:
    return compressors.lzf()


def _lz4(parameters: Parameters) -> Stage:
    block_size = _parameter(parameters, 0, default=0)
    return Lz4Blocks(compressors.lz4(), block_size)


def _zstd(parameters: Parameters) -> Codec:
    # Parameters are unsigned, but the fast levels are negative.
    level = ctypes.c_int32(_parameter(parameters, 0, default=3)).value
    return compressors.zstd(level)


def _zfp(parameters: Parameters) -> Stage:
    # The first parameter holds versions.
    return compressors.zfp(header=parameters[1:])


def _bitshuffle(parameters: Parameters) -> Stage:
    element_size = _parameter(parameters, 2, default=0)
    block_length = _parameter(parameters, 3, default=0)
    compression = _parameter(parameters, 4, default=_BITSHUFFLE_ALONE)
    if compression == _BITSHUFFLE_ALONE:
        inner = None
    elif compression == _BITSHUFFLE_LZ4:
        inner = compressors.lz4()
    elif compression == _BITSHUFFLE_ZSTD:
        inner = _zstd(parameters[5:])
    else:
        raise ValueError("bitshuffle is set up with an unknown compressor")
    return Bitshuffle(inner, element_size, block_length)


class _BloscSettings(NamedTuple):
    """The parameters that Blosc and Blosc2 have in common."""

    element_size: int
    level: int
    shuffle: int  # none, of bytes, or of bits
    compressor: int


def _blosc_settings(parameters: Parameters) -> _BloscSettings:
    settings = _BloscSettings(
        element_size=_parameter(parameters, 2, default=1),
        level=_parameter(parameters, 4, default=5),
        shuffle=_parameter(parameters, 5, default=1),
        compressor=_parameter(parameters, 6, default=0),
    )
    if settings.compressor not in _BLOSC_COMPRESSORS:
        raise ValueError("the compressor is Snappy, or one of Blosc2's plugins")
    return settings


def _blosc(parameters: Parameters) -> Stage:
    settings = _blosc_settings(parameters)
    compressor = _BLOSC_COMPRESSORS[settings.compressor]
    return compressors.blosc(compressor, settings.element_size, settings.level, settings.shuffle)


def _blosc_encodes(parameters: Parameters) -> bool:
    settings = _blosc_settings(parameters)
    return settings.element_size > 0 and settings.level <= 9 and settings.shuffle <= 2


def _blosc2(parameters: Parameters) -> Stage:
    settings = _blosc_settings(parameters)
    frames = Blosc2Frames(
        compressor=settings.compressor,
        element_size=settings.element_size,
        level=settings.level,
        shuffle=settings.shuffle,
        block_size=_parameter(parameters, 1, default=0),
        shape=tuple(parameters[8:]),
    )
    return InPython(frames.decode, frames.encode)


def _blosc2_encodes(parameters: Parameters) -> bool:
    # Versions of Blosc2 differ on elements that are too wide for the one byte in a chunk's header.
    # For single bytes, the wrapper would shuffle as if they were 8 wide.
    element_size = _blosc_settings(parameters).element_size
    return _blosc_encodes(parameters) and 1 < element_size <= 255


class KnownFilter(NamedTuple):
    name: str
    # Makes the stage. Without it the filter is left to HDF5, and is listed only for its name.
    stage: Callable[[Parameters], Stage] | None = None
    # Tells whether the stage also writes with these parameters. Without it, the stage always does.
    encodes: Callable[[Parameters], bool] | None = None
    # Whether all values are known to read back as they were written, so that a copy may encode them again.
    lossless: bool = False


# By the number registered with The HDF Group.
FILTERS = {
    1: KnownFilter("gzip", _gzip, lossless=True),
    2: KnownFilter("shuffle", _shuffle, lossless=True),
    3: KnownFilter("fletcher32", _fletcher32, lossless=True),
    4: KnownFilter("szip", _szip, lossless=True),
    5: KnownFilter("nbit"),
    6: KnownFilter("scaleoffset"),
    305: KnownFilter("lzo"),
    307: KnownFilter("bzip2", _bzip2, _bzip2_encodes, lossless=True),
    32000: KnownFilter("lzf", _lzf, lossless=True),
    32001: KnownFilter("blosc", _blosc, _blosc_encodes, lossless=True),
    32004: KnownFilter("lz4", _lz4, lossless=True),
    32008: KnownFilter("bitshuffle", _bitshuffle, lossless=True),
    32013: KnownFilter("zfp", _zfp),
    32015: KnownFilter("zstd", _zstd, lossless=True),
    32026: KnownFilter("blosc2", _blosc2, _blosc2_encodes, lossless=True),
}


def filter_name(used: Filter) -> str:
    if used.id in FILTERS:
        return FILTERS[used.id].name
    return f"{used.name or 'filter'} ({used.id})"


def is_lossless(filters: tuple[Filter, ...]) -> bool:
    """Tell whether values that pass through these filters are known to stay as they are."""
    return all(used.id in FILTERS and FILTERS[used.id].lossless for used in filters)


def make_stage(used: Filter) -> Stage:
    """Return a new stage, for one thread, that applies and undoes a filter."""
    known = FILTERS.get(used.id)
    if known is None or known.stage is None:
        raise ValueError(f"the kernel has no {filter_name(used)} filter")
    return known.stage(used.parameters)


@lru_cache(maxsize=256)
def filter_fallback_reason(filters: tuple[Filter, ...]) -> str | None:
    """Return why the kernel cannot undo these filters in this process, if so."""
    for used in filters:
        try:
            make_stage(used)
        except ImportError:
            return f'the {filter_name(used)} filter is decoded directly only with the extra "codecs"'
        except (AttributeError, OSError, ValueError):  # also a C function or a library that was not found
            return left_to_hdf5(used)
    return None


def left_to_hdf5(used: Filter) -> str:
    return f"the {filter_name(used)} filter, as it is set up here, is left to HDF5"


def slow_filter_note(filters: tuple[Filter, ...]) -> str | None:
    """Return a note on the filters that the kernel takes by a slower route than usual in this process."""
    if filter_fallback_reason(filters):
        return None
    names = []
    for used in filters:
        stage: Stage | None = make_stage(used)
        if isinstance(stage, Lz4Blocks | Bitshuffle):
            stage = stage.inner
        if isinstance(stage, compressors.Substitute):
            names.append(filter_name(used))
    if not names:
        return None
    return f"{' and '.join(names)}: called through Python, which is slower, as the C functions were not found"
