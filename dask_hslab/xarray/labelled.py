"""A DataArray or a Dataset, handled alike."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import xarray as xr

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)


def variables_of(data: Labelled) -> dict[Hashable, xr.Variable]:
    """Return the data variables by name."""
    if isinstance(data, xr.DataArray):
        return {data.name: data.variable}
    return {name: data.variables[name] for name in data.data_vars}


def with_data(data: Labelled, arrays: Mapping[Hashable, Any]) -> Labelled:
    """Return a copy in which some data variables have other values."""
    copy = data.copy(deep=False)
    for name, variable in variables_of(copy).items():
        if name in arrays:
            variable.data = arrays[name]
    return copy
