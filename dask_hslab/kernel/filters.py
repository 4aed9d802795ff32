"""The filters that the kernel undoes."""

from __future__ import annotations

import bz2
import ctypes
import importlib
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

from ..model.dataset import Filter
from ._codecs import Bitshuffle, Blosc, Codec, Deflate, InPython, Lz4, Lz4Blocks, Lzf, Zstd
from ._pipeline import Checksum, Shuffled

Stage: TypeAlias = Checksum | Shuffled | Codec


@cache
def _functions(module: str, *names: str) -> tuple[int, ...]:
    """Return the addresses of C functions in the library that a Python extension wraps.

    Called through their Python wrappers, they would take the GIL twice for each chunk.
    """
    library = ctypes.CDLL(importlib.import_module(module).__file__)
    return tuple(ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names)


def _deflate() -> Codec:
    names = "libdeflate_zlib_decompress", "libdeflate_alloc_decompressor", "libdeflate_free_decompressor"
    return Deflate(*_functions("deflate._deflate", *names))


def _zstd() -> Codec:
    return Zstd(*_functions("imagecodecs._zstd", "ZSTD_decompressDCtx", "ZSTD_createDCtx", "ZSTD_freeDCtx"))


def _lz4() -> Codec:
    return Lz4(*_functions("imagecodecs._lz4", "LZ4_decompress_safe"))


def _blosc(parameters: Sequence[int]) -> Codec:
    if list(parameters[6:7]) == [3]:
        raise ValueError("Blosc is often built without Snappy")
    return Blosc(*_functions("imagecodecs._blosc", "blosc_decompress_ctx", "blosc_cbuffer_validate"))


def _bitshuffle(parameters: Sequence[int]) -> Codec:
    element_size, block_length, compression = (*parameters, 0, 0)[2:5]
    inner = {2: _lz4, 3: _zstd}[compression]() if compression else None
    return Bitshuffle(inner, element_size, block_length)


def _bzip2(data: bytes, room: int) -> bytes:
    decompressor = bz2.BZ2Decompressor()
    decoded = decompressor.decompress(data, room + 1)
    if not decompressor.eof:
        raise ValueError("the stream is cut short, or too long")
    return decoded


class _Known(NamedTuple):
    name: str
    stage: Callable[[Sequence[int]], Stage] | None = None  # from the filter's parameters


# By the number registered with The HDF Group. `InPython` turns any decoding function into a stage.
FILTERS = {
    1: _Known("gzip", lambda _: _deflate()),
    2: _Known("shuffle", lambda parameters: Shuffled(*parameters)),
    3: _Known("fletcher32", lambda _: Checksum()),
    4: _Known("szip"),
    5: _Known("nbit"),
    6: _Known("scaleoffset"),
    305: _Known("lzo"),
    307: _Known("bzip2", lambda _: InPython(_bzip2)),
    32000: _Known("lzf", lambda _: Lzf(*_functions("imagecodecs._lzf", "lzf_decompress"))),
    32001: _Known("blosc", _blosc),
    32004: _Known("lz4", lambda _: Lz4Blocks(_lz4())),
    32008: _Known("bitshuffle", _bitshuffle),
    32013: _Known("zfp"),
    32015: _Known("zstd", lambda _: _zstd()),
    32026: _Known("blosc2"),
}


def filter_name(used: Filter) -> str:
    return FILTERS[used.id].name if used.id in FILTERS else f"{used.name or 'filter'} ({used.id})"


def make_stage(used: Filter) -> Stage:
    """Return a new stage, for one thread, that undoes a filter."""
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
