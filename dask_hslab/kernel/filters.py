"""The filters that the kernel applies and undoes."""

from __future__ import annotations

import bz2
import ctypes
import importlib
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

from ..model.dataset import Filter
from ._codecs import Blosc, Codec, InPython, Lz4, Lzf, Zstd
from ._deflate import Deflate
from ._framing import Bitshuffle, Lz4Blocks
from ._pipeline import Checksum, Shuffled

Stage: TypeAlias = Checksum | Shuffled | Codec
Parameters: TypeAlias = Sequence[int]

_BLOSC_COMPRESSORS = {0: "blosclz", 1: "lz4", 2: "lz4hc", 4: "zlib", 5: "zstd"}  # often built without Snappy


@cache
class _Library(dict[str, int]):
    """The addresses of the C functions in the library that a Python extension wraps.

    Called through their Python wrappers, they would take the GIL twice for each chunk.
    """

    def __init__(self, module: str) -> None:
        self._library = ctypes.CDLL(importlib.import_module(module).__file__)

    def __missing__(self, name: str) -> int:
        self[name] = ctypes.cast(self._library[name], ctypes.c_void_p).value or 0
        return self[name]


def _padded(parameters: Parameters, *defaults: int) -> tuple[int, ...]:
    """Return as many parameters as there are defaults, which stand in for those that the file omits."""
    return *parameters[: len(defaults)], *defaults[len(parameters) :]


def _deflate(parameters: Parameters) -> Codec:
    return Deflate(_Library("deflate._deflate"), min(*_padded(parameters, 6), 9))


def _zstd(parameters: Parameters) -> Codec:
    return Zstd(_Library("imagecodecs._zstd"), ctypes.c_int32(*_padded(parameters, 3)).value)


def _lz4() -> Codec:
    return Lz4(_Library("imagecodecs._lz4"))


def _blosc(parameters: Parameters) -> Codec:
    element_size, _, level, shuffle, compressor = _padded(parameters[2:], 1, 0, 5, 1, 0)
    return Blosc(_Library("imagecodecs._blosc"), _BLOSC_COMPRESSORS[compressor], element_size, level, shuffle)


def _blosc_encodes(parameters: Parameters) -> bool:
    element_size, _, level, shuffle = _padded(parameters[2:], 1, 0, 5, 1)
    return element_size > 0 and level <= 9 and shuffle <= 2


def _bitshuffle(parameters: Parameters) -> Codec:
    element_size, block_length, compression = _padded(parameters[2:], 0, 0, 0)
    inner = {2: _lz4, 3: lambda: _zstd(parameters[5:])}[compression]() if compression else None
    return Bitshuffle(inner, element_size, block_length)


def _bzip2(parameters: Parameters) -> Codec:
    def decode(data: bytes, room: int) -> bytes:
        decompressor = bz2.BZ2Decompressor()
        decoded = decompressor.decompress(data, room + 1)
        if not decompressor.eof:
            raise ValueError("the stream is cut short, or too long")
        return decoded

    return InPython(decode, lambda data: bz2.compress(data, *_padded(parameters, 9)))


class _Known(NamedTuple):
    name: str
    stage: Callable[[Parameters], Stage] | None = None
    encodes: Callable[[Parameters], bool] = lambda _: True  # some parameters matter only in writing


# By the number registered with The HDF Group. `InPython` turns any pair of functions into a stage.
FILTERS = {
    1: _Known("gzip", _deflate),
    2: _Known("shuffle", lambda parameters: Shuffled(*parameters)),
    3: _Known("fletcher32", lambda _: Checksum()),
    4: _Known("szip"),
    5: _Known("nbit"),
    6: _Known("scaleoffset"),
    305: _Known("lzo"),
    307: _Known("bzip2", _bzip2, lambda parameters: 1 <= _padded(parameters, 9)[0] <= 9),
    32000: _Known("lzf", lambda _: Lzf(_Library("imagecodecs._lzf"))),
    32001: _Known("blosc", _blosc, _blosc_encodes),
    32004: _Known("lz4", lambda parameters: Lz4Blocks(_lz4(), *_padded(parameters, 0))),
    32008: _Known("bitshuffle", _bitshuffle),
    32013: _Known("zfp"),
    32015: _Known("zstd", _zstd),
    32026: _Known("blosc2"),
}


def filter_name(used: Filter) -> str:
    return FILTERS[used.id].name if used.id in FILTERS else f"{used.name or 'filter'} ({used.id})"


def make_stage(used: Filter) -> Stage:
    """Return a new stage, for one thread, that applies and undoes a filter."""
    if (stage := FILTERS[used.id].stage) is None:
        raise KeyError(used.id)
    return stage(used.parameters)


@lru_cache(maxsize=256)
def filter_obstacle(filters: tuple[Filter, ...]) -> str | None:
    """Return why the kernel cannot undo these filters in this process, if so."""
    for used in filters:
        try:
            make_stage(used)
        except ImportError:
            return f'the {filter_name(used)} filter is decoded directly only with the extra "codecs"'
        except (AttributeError, KeyError, TypeError, ValueError):
            return f"the {filter_name(used)} filter, as it is set up here, is left to HDF5"
    return None
