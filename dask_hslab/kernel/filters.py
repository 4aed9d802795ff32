"""The filters that the kernel applies and undoes, and what their parameters mean."""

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

_BLOSC_COMPRESSORS = {0: "blosclz", 1: "lz4", 2: "lz4hc", 4: "zlib", 5: "zstd"}  # often built without Snappy


def _padded(parameters: Parameters, *defaults: int) -> tuple[int, ...]:
    """Return as many parameters as there are defaults, which stand in for those that the file omits."""
    return *parameters[: len(defaults)], *defaults[len(parameters) :]


def _zstd(parameters: Parameters) -> Codec:
    return compressors.zstd(ctypes.c_int32(*_padded(parameters, 3)).value)  # fast levels are negative


def _blosc(parameters: Parameters) -> Codec:
    element_size, _, level, shuffle, compressor = _padded(parameters[2:], 1, 0, 5, 1, 0)
    return compressors.blosc(_BLOSC_COMPRESSORS[compressor], element_size, level, shuffle)


def _blosc2(parameters: Parameters) -> Codec:
    block_size, element_size, _, level, shuffle, compressor = _padded(parameters[1:], 0, 1, 0, 5, 1, 0)
    if compressor not in _BLOSC_COMPRESSORS:
        raise ValueError("the compressor is one of Blosc2's plugins")
    frames = Blosc2Frames(compressor, element_size, level, shuffle, block_size, tuple(parameters[8:]))
    return InPython(frames.decode, frames.encode)


def _blosc_encodes(parameters: Parameters) -> bool:
    element_size, _, level, shuffle = _padded(parameters[2:], 1, 0, 5, 1)
    return element_size > 0 and level <= 9 and shuffle <= 2


def _blosc2_encodes(parameters: Parameters) -> bool:
    # Versions of Blosc2 differ on elements that are too wide for the one byte in a chunk's header.
    # For single bytes, the wrapper would shuffle as if they were 8 wide.
    return _blosc_encodes(parameters) and 1 < _padded(parameters[2:], 1)[0] <= 255


def _bitshuffle(parameters: Parameters) -> Codec:
    element_size, block_length, compression = _padded(parameters[2:], 0, 0, 0)
    codecs: dict[int, Callable[[], Codec | None]] = {
        0: lambda: None,
        2: compressors.lz4,
        3: lambda: _zstd(parameters[5:]),
    }
    inner = codecs[compression]()
    return Bitshuffle(inner, element_size, block_length)


def _szip(parameters: Parameters) -> Codec:
    options, block_length, bits, line_length = parameters
    if bits not in (8, 16, 32, 64) or block_length not in range(2, 33, 2) or not 0 < line_length <= 4096:
        raise ValueError("szip is not set up for whole bytes, or is past its limits")
    return compressors.szip(options & 0xFF, block_length, bits, line_length)


class _Known(NamedTuple):
    name: str
    stage: Callable[[Parameters], Stage] | None = None
    encodes: Callable[[Parameters], bool] = lambda _: True  # some parameters matter only in writing


# By the number registered with The HDF Group. `InPython` turns any pair of functions into a stage.
FILTERS = {
    1: _Known("gzip", lambda parameters: compressors.deflate(min(*_padded(parameters, 6), 9))),
    2: _Known("shuffle", lambda parameters: Shuffled(*parameters)),
    3: _Known("fletcher32", lambda _: Checksum()),
    4: _Known("szip", _szip),
    5: _Known("nbit"),
    6: _Known("scaleoffset"),
    305: _Known("lzo"),
    307: _Known(
        "bzip2",
        lambda parameters: compressors.bzip2(*_padded(parameters, 9)),
        lambda parameters: 1 <= _padded(parameters, 9)[0] <= 9,
    ),
    32000: _Known("lzf", lambda _: compressors.lzf()),
    32001: _Known("blosc", _blosc, _blosc_encodes),
    32004: _Known("lz4", lambda parameters: Lz4Blocks(compressors.lz4(), *_padded(parameters, 0))),
    32008: _Known("bitshuffle", _bitshuffle),
    32013: _Known("zfp", lambda parameters: compressors.zfp(parameters[1:])),
    32015: _Known("zstd", _zstd),
    32026: _Known("blosc2", _blosc2, _blosc2_encodes),
}


def filter_name(used: Filter) -> str:
    return FILTERS[used.id].name if used.id in FILTERS else f"{used.name or 'filter'} ({used.id})"


def make_stage(used: Filter) -> Stage:
    """Return a new stage, for one thread, that applies and undoes a filter."""
    if (stage := FILTERS[used.id].stage) is None:
        raise KeyError(used.id)
    return stage(used.parameters)


@lru_cache(maxsize=256)
def filter_fallback_reason(filters: tuple[Filter, ...]) -> str | None:
    """Return why the kernel cannot undo these filters in this process, if so."""
    for used in filters:
        try:
            make_stage(used)
        except ImportError:
            return f'the {filter_name(used)} filter is decoded directly only with the extra "codecs"'
        except (AttributeError, KeyError, OSError, TypeError, ValueError):
            return f"the {filter_name(used)} filter, as it is set up here, is left to HDF5"
    return None


def slow_filter_note(filters: tuple[Filter, ...]) -> str | None:
    """Return a note on the filters that the kernel takes by a slower route than usual in this process."""
    if filter_fallback_reason(filters):
        return None
    names = []
    for used in filters:
        stage = make_stage(used)
        codec = stage.inner if isinstance(stage, Lz4Blocks | Bitshuffle) else stage
        if isinstance(codec, compressors.Substitute):
            names.append(filter_name(used))
    if not names:
        return None
    return f"{' and '.join(names)}: called through Python, which is slower, as the C functions were not found"
