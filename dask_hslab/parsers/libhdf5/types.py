"""HDF5 types: the dtype that h5py gives each, and whether its bytes need conversion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from ...manifest.types import decode, variable_item

# h5py makes other types for their dtypes, but HDF5 converts by copying.
_SAME_BYTES = (
    *(f"STD_B{bits}{order}" for bits in (8, 16, 32, 64) for order in ("LE", "BE")),
    *(f"COMPLEX_IEEE_F{bits}{order}" for bits in (32, 64) for order in ("LE", "BE")),
    "STD_I8BE",
    "STD_U8BE",
)
_CONFIG = h5py.get_config()
_KNOWN: dict[tuple[object, ...], TypeInfo] = {}
_MOST_KNOWN = 2048


class TypeInfo(NamedTuple):
    """`dtype` is h5py's, and `memory` the HDF5 type that reads into it."""

    dtype: np.dtype[Any]
    memory: h5t.TypeID
    fallback_reason: str | None


def type_info(stored: h5t.TypeID) -> TypeInfo:
    """Describe a type. Raises TypeError or ValueError if NumPy has none for it."""
    # The encoding serves only as a key: h5t.decode does not restore references inside sequences.
    encoded = stored.encode()
    key = encoded, _CONFIG.complex_names, _CONFIG.bool_names
    if key not in _KNOWN and len(_KNOWN) >= _MOST_KNOWN:
        _KNOWN.clear()
    info = _KNOWN[key] = _KNOWN.get(key) or _describe(stored)
    return info


def _describe(stored: h5t.TypeID) -> TypeInfo:
    dtype = _dtype_of(stored)
    fallback_reason = None
    if dtype.hasobject:
        fallback_reason = "its elements are of variable length, or references"
    elif not _same_bytes(stored, dtype):
        fallback_reason = "HDF5 converts its type on reading"
    return TypeInfo(dtype, type_to_read(stored, dtype), fallback_reason)


def _dtype_of(stored: h5t.TypeID, in_record: bool = False) -> np.dtype[Any]:
    """Return h5py's dtype. A field of a type that NumPy lacks is bytes, so that the others can be read."""
    try:
        dtype: np.dtype[Any] = stored.dtype
    except (TypeError, ValueError):
        if stored.get_class() == h5t.COMPOUND:
            numbers = range(stored.get_nmembers())
            layout: Any = {
                "names": [decode(stored.get_member_name(number)) for number in numbers],
                "formats": [_dtype_of(stored.get_member_type(number), True) for number in numbers],
                "offsets": [stored.get_member_offset(number) for number in numbers],
            }
            dtype = np.dtype(layout | {"itemsize": stored.get_size()})
        elif in_record and not stored.detect_class(h5t.VLEN):
            dtype = np.dtype((np.void, stored.get_size()))
        else:
            raise
    return dtype


def _same_bytes(stored: h5t.TypeID, dtype: np.dtype[Any]) -> bool:
    if stored.get_size() != dtype.itemsize:
        return False
    if stored.equal(h5t.py_create(dtype, logical=True)):
        return True
    if stored.get_class() == h5t.STRING:
        # netCDF's char type. In longer strings HDF5 clears what follows the terminator.
        return dtype.itemsize == 1 and bool(stored.get_strpad() == h5t.STR_NULLTERM)
    return any(stored.equal(getattr(h5t, name)) for name in _SAME_BYTES if hasattr(h5t, name))


def swap_sequences(values: NDArray[Any]) -> None:
    """Mend what h5py has read: it leaves variable-length sequences in the file's byte order, unmarked."""
    for name in values.dtype.names or () if values.dtype.hasobject else ():
        swap_sequences(values[name])
    item = variable_item(values.dtype)
    if isinstance(item, np.dtype) and item.kind in "iufc" and not item.isnative:
        for sequence in values.flat:
            if isinstance(sequence, np.ndarray) and sequence.dtype.isnative:
                sequence.byteswap(inplace=True)


def type_to_read(stored: h5t.TypeID, dtype: np.dtype[Any]) -> h5t.TypeID:
    """Return the type in memory through which HDF5 reads `stored` into `dtype`."""
    memory = h5t.py_create(dtype)
    return _with_leaves(stored, memory, _bit_field) or memory


def type_to_write(stored: h5t.TypeID, dtype: np.dtype[Any]) -> h5t.TypeID | None:
    """Return the type in memory to write `dtype` from, or None if h5py's own will do."""
    return _with_leaves(stored, h5t.py_create(dtype), lambda *pair: _bit_field(*pair) or _uncut(*pair))


def _bit_field(stored: h5t.TypeID, memory: h5t.TypeID) -> h5t.TypeID | None:
    """A bit field with unused bits, such as PyTables' boolean, converts only to another bit field."""
    if (stored.get_class(), memory.get_class()) != (h5t.BITFIELD, h5t.INTEGER):
        return None
    if memory.get_sign() != h5t.SGN_NONE or memory.get_size() != stored.get_size():
        return None
    order = "BE" if memory.get_order() == h5t.ORDER_BE else "LE"
    return getattr(h5t, f"STD_B{8 * memory.get_size()}{order}")


def _uncut(stored: h5t.TypeID, memory: h5t.TypeID) -> h5t.TypeID | None:
    """netCDF's characters and PyTables' strings are marked as terminated, yet fill their whole width."""
    return stored if memory.get_class() == h5t.STRING and stored.get_strpad() == h5t.STR_NULLTERM else None


def _with_leaves(
    stored: h5t.TypeID, memory: h5t.TypeID, replace: Callable[[h5t.TypeID, h5t.TypeID], h5t.TypeID | None]
) -> h5t.TypeID | None:
    """Return `memory` with the types that `replace` gives for its leaves, or None if it gives none."""
    kinds = {stored.get_class(), memory.get_class()}
    if kinds == {h5t.ARRAY}:
        item = _with_leaves(stored.get_super(), memory.get_super(), replace)
        return item and h5t.array_create(item, memory.get_array_dims())
    if kinds != {h5t.COMPOUND}:
        return replace(stored, memory)
    in_file, in_memory = _members(stored), _members(memory)
    replaced = {
        name: _with_leaves(in_file[name], in_memory[name], replace) for name in in_memory.keys() & in_file
    }
    if not any(replaced.values()):
        return None
    record = h5t.create(h5t.COMPOUND, memory.get_size())
    for number, (name, member) in enumerate(in_memory.items()):
        record.insert(name, memory.get_member_offset(number), replaced.get(name) or member)
    return record


def _members(record: h5t.TypeID) -> dict[bytes, h5t.TypeID]:
    return {record.get_member_name(n): record.get_member_type(n) for n in range(record.get_nmembers())}
