"""The accessor `.hslab`: xarray's statistics, at the speed of a scan.

xarray imports this module with our engine, whichever engine is used, so it imports the rest late.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import xarray as xr

if TYPE_CHECKING:
    from xarray.core.types import Dims

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)


class Statistics(ABC, Generic[Labelled]):
    """Each method takes the arguments of xarray's method of that name, and gives its result as a lazy one."""

    @abstractmethod
    def _reduce(self, name: str, dim: Dims, options: dict[str, Any]) -> Labelled: ...

    def mean(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the mean over `dim`. The options are `skipna` and `keep_attrs`."""
        return self._reduce("mean", dim, options)

    def sum(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the sum over `dim`. The options are `skipna`, `min_count` and `keep_attrs`."""
        return self._reduce("sum", dim, options)

    def min(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the least value over `dim`. The options are `skipna` and `keep_attrs`."""
        return self._reduce("min", dim, options)

    def max(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the greatest value over `dim`. The options are `skipna` and `keep_attrs`."""
        return self._reduce("max", dim, options)

    def std(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the standard deviation over `dim`. The options are `skipna`, `ddof` and `keep_attrs`."""
        return self._reduce("std", dim, options)

    def var(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the variance over `dim`. The options are `skipna`, `ddof` and `keep_attrs`."""
        return self._reduce("var", dim, options)

    def count(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the number of values over `dim` that are not missing. The option is `keep_attrs`."""
        return self._reduce("count", dim, options)


class HslabAccessor(Statistics[Labelled]):
    """Fast statistics of a DataArray or a Dataset.

    Examples
    --------
    >>> days = xr.date_range("2001-01-30", periods=4)
    >>> tas = xr.DataArray([1.0, 3.0, np.nan, 8.0], {"time": days})
    >>> float(tas.hslab.mean("time"))
    4.0
    """

    def __init__(self, data: Labelled) -> None:
        self._data: Labelled = data

    def _reduce(self, name: str, dim: Dims, options: dict[str, Any]) -> Labelled:
        from .reductions import reduce_plainly

        return reduce_plainly(self._data, name, dim, options)

    def groupby(self, *arguments: Any, **options: Any) -> Grouped[Labelled]:
        """Group as xarray's `groupby` does.

        Examples
        --------
        >>> days = xr.date_range("2001-01-30", periods=4)
        >>> tas = xr.DataArray([1.0, 3.0, np.nan, 8.0], {"time": days})
        >>> tas.hslab.groupby("time.month").mean().values
        array([2., 8.])
        """
        return Grouped(self._data, self._data.groupby(*arguments, **options), options)

    def resample(self, *arguments: Any, **options: Any) -> Resampled[Labelled]:
        """Group by periods of time, as xarray's `resample` does.

        Examples
        --------
        >>> days = xr.date_range("2001-01-30", periods=4)
        >>> tas = xr.DataArray([1.0, 3.0, np.nan, 8.0], {"time": days})
        >>> tas.hslab.resample(time="MS").count().values
        array([2, 1])
        """
        return Resampled(self._data, self._data.resample(*arguments, **options), options)

    def weighted(self, weights: xr.DataArray) -> Weighted[Labelled]:
        """Give the values weights, as xarray's `weighted` does.

        Examples
        --------
        >>> tas = xr.DataArray([30.0, 0.0], {"lat": [0, 60]})
        >>> round(float(tas.hslab.weighted(np.cos(np.radians(tas.lat))).mean("lat")))
        20
        """
        return Weighted(self._data, weights)


class _InGroups(Statistics[Labelled]):
    _is_resampled: bool

    def __init__(self, data: Labelled, theirs: Any, options: dict[str, Any]) -> None:
        from .grouping import Grouping

        self._grouping: Grouping[Labelled] = Grouping(data, theirs, options, self._is_resampled)

    def _reduce(self, name: str, dim: Dims, options: dict[str, Any]) -> Labelled:
        return self._grouping.reduce(name, dim, options)


class Resampled(_InGroups[Labelled]):
    """The statistics of each period."""

    _is_resampled = True


class Grouped(_InGroups[Labelled]):
    """The statistics of each group."""

    _is_resampled = False

    def anomaly(self) -> Labelled:
        """Return the values less the mean of their group: `grouped - grouped.mean()`, in the same blocks.

        Examples
        --------
        >>> days = xr.date_range("2001-01-30", periods=4)
        >>> tas = xr.DataArray([1.0, 3.0, np.nan, 8.0], {"time": days})
        >>> tas.hslab.groupby("time.month").anomaly().values
        array([-1.,  1., nan,  0.])
        """
        return self._grouping.anomaly()


class Weighted(Generic[Labelled]):
    """Weighted statistics."""

    def __init__(self, data: Labelled, weights: xr.DataArray) -> None:
        data.weighted(weights)  # refuses bad weights
        self._data: Labelled = data
        self._weights = weights

    def mean(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the weighted mean over `dim`. The options are `skipna` and `keep_attrs`."""
        return self._reduce("mean", dim, options)

    def sum(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the weighted sum over `dim`. The options are `skipna` and `keep_attrs`."""
        return self._reduce("sum", dim, options)

    def _reduce(self, name: str, dim: Dims, options: dict[str, Any]) -> Labelled:
        from .reductions import reduce_with_weights

        return reduce_with_weights(self._data, self._weights, name, dim, options)


xr.register_dataarray_accessor("hslab")(HslabAccessor)
xr.register_dataset_accessor("hslab")(HslabAccessor)
