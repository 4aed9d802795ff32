"""Valid ranges. Readers compare one with the stored elements, so it holds only for their packing."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...cf.attributes import PACKING, VALID_RANGE, same_meaning
from ...cf.encoding import is_unpacked_range, read_encoding
from ...cf.packing import packing_for
from ...manifest.types import native
from ..pieces import map_elements


def is_as_read(variable: xr.Variable) -> bool:
    """xarray keeps the encoding through selecting and joining, and drops it when values are computed."""
    return "original_shape" in variable.encoding


def _type_as_read(given: xr.Variable) -> np.dtype[Any]:
    return native(np.dtype(given.encoding.get("dtype", given.dtype)))


def has_its_stored_form(dtype: np.dtype[Any], attributes: Mapping[str, Any], given: xr.Variable) -> bool:
    """Tell whether a variable that was read is to be stored in the type and the packing that it had."""
    before = given.attrs | given.encoding
    if not is_as_read(given) or _type_as_read(given) != dtype:
        return False
    return all(same_meaning(name, attributes, before) for name in PACKING)


def limits_as_read(subject: str, given: xr.Variable) -> tuple[float, float] | None:
    """Return between which decoded values a variable was valid in its file, if that has a range."""
    before = given.encoding | given.attrs
    if not (is_as_read(given) and before.keys() & set(VALID_RANGE)):
        return None
    described = {name: before[name] for name in (*PACKING, *VALID_RANGE) if name in before}
    old = packing_for(subject, _type_as_read(given), described).encoding
    assert old is not None
    if old.minimum is None and old.maximum is None:
        return None
    low = -np.inf if old.minimum is None else old.minimum
    high = np.inf if old.maximum is None else old.maximum
    if old.compared.kind == "f":
        limits = old.unpack(np.array([low, high], old.compared))
    else:  # halfway to the next integer, however the values were rounded in unpacking
        limits = np.array([low - 0.5, high + 0.5]) * float(old.factor or 1) + float(old.offset or 0)
    return float(limits.min()), float(limits.max())


def without_invalid(values: Any, limits: tuple[float, float] | None) -> Any:
    """Make the numbers outside the limits missing. Do that before their range is dropped."""
    if limits is None or values.dtype.kind not in "iuf":
        return values
    return map_elements(partial(_without_invalid, *limits), values, values.dtype)


def _without_invalid(low: float, high: float, values: NDArray[Any]) -> NDArray[Any]:
    invalid = (values < np.float64(low)) | (values > np.float64(high))
    if not invalid.any():
        return values
    if values.dtype.kind == "f":
        return np.where(invalid, values.dtype.type(np.nan), values)
    return np.ma.MaskedArray(values, invalid)


def with_ranges(
    subject: str, values: Any, dtype: np.dtype[Any], attributes: Mapping[str, Any], given: xr.Variable
) -> tuple[Any, dict[str, Any]]:
    """Return decoded values and their attributes, with a valid range that suits the packing in those."""
    before = given.encoding | given.attrs
    attributes = dict(attributes)
    if is_as_read(given):
        attributes |= {name: given.encoding[name] for name in VALID_RANGE if name in given.encoding}
    names = [name for name in VALID_RANGE if np.asarray(attributes.get(name)).dtype.kind in "iuf"]
    if not names or has_its_stored_form(dtype, attributes, given):
        return values, attributes
    if is_as_read(given):
        old_type = _type_as_read(given)
        old = read_encoding(
            subject, old_type, {key: before[key] for key in PACKING if key in before}, mask=False
        )
        if old.scales or old.compared != old_type:
            spent = [name for name in names if not is_unpacked_range(name, old_type, before)]
            if spent:  # they bound the elements of another packing
                values = without_invalid(values, limits_as_read(subject, given))
            attributes = {key: value for key, value in attributes.items() if key not in spent}
            names = [name for name in names if name not in spent]
    return values, _with_packed_ranges(subject, dtype, attributes, names)


def _with_packed_ranges(
    subject: str, dtype: np.dtype[Any], attributes: dict[str, Any], names: list[str]
) -> dict[str, Any]:
    new = read_encoding(subject, dtype, attributes, mask=False)
    factor = float(new.factor or 1)
    mirrored = {"valid_min": "valid_max", "valid_max": "valid_min"} if factor < 0 else {}
    packed = {}
    for name in names:
        bounds = np.ravel(attributes[name])
        if not new.scales or (bounds.dtype == dtype and dtype.kind != "f"):
            continue
        bounds = np.sort((bounds - np.float64(new.offset or 0)) / factor)
        if dtype.kind != "f":
            limits = np.iinfo(new.compared)
            bounds = np.clip(np.rint(bounds), limits.min, limits.max)
        del attributes[name]
        packed[mirrored.get(name, name)] = bounds.astype(new.compared).astype(dtype.str)
    return attributes | packed
