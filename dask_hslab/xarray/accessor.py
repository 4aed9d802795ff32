"""The accessor `.hslab`: xarray's statistics, at the speed of a scan.

xarray imports this module with our engine, whichever engine is used, so it imports the rest late.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Generic

import xarray as xr

from .labelled import Labelled

if TYPE_CHECKING:
    from xarray.core.types import Dims


class Statistics(ABC, Generic[Labelled]):
    """Each method takes the arguments of xarray's method of that name, and gives its result."""

    @abstractmethod
    def _reduce(self, name: str, dim: Dims, options: dict[str, Any]) -> Labelled: ...

    def mean(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the mean.

        Parameters
        ----------
        dim
            The dimensions to reduce. By default all, or after `groupby` or `resample` the grouped one.
        **options
            `skipna` and `keep_attrs`, as in xarray.

        Examples
        --------
        >>> xr.DataArray([1.0, 3.0, np.nan, 8.0]).hslab.mean().item()
        4.0
        """
        return self._reduce("mean", dim, options)

    def sum(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the sum.

        Parameters
        ----------
        dim
            The dimensions to reduce. By default all, or after `groupby` or `resample` the grouped one.
        **options
            `skipna`, `min_count` and `keep_attrs`, as in xarray.

        Examples
        --------
        >>> xr.DataArray([1.0, 3.0, np.nan, 8.0]).hslab.sum().item()
        12.0
        """
        return self._reduce("sum", dim, options)

    def min(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the least value.

        Parameters
        ----------
        dim
            The dimensions to reduce. By default all, or after `groupby` or `resample` the grouped one.
        **options
            `skipna` and `keep_attrs`, as in xarray.

        Examples
        --------
        >>> xr.DataArray([1.0, 3.0, np.nan, 8.0]).hslab.min().item()
        1.0
        """
        return self._reduce("min", dim, options)

    def max(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the greatest value.

        Parameters
        ----------
        dim
            The dimensions to reduce. By default all, or after `groupby` or `resample` the grouped one.
        **options
            `skipna` and `keep_attrs`, as in xarray.

        Examples
        --------
        >>> xr.DataArray([1.0, 3.0, np.nan, 8.0]).hslab.max().item()
        8.0
        """
        return self._reduce("max", dim, options)

    def std(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the standard deviation.

        Parameters
        ----------
        dim
            The dimensions to reduce. By default all, or after `groupby` or `resample` the grouped one.
        **options
            `skipna`, `ddof` and `keep_attrs`, as in xarray.

        Examples
        --------
        >>> xr.DataArray([1.0, 3.0]).hslab.std().item()
        1.0
        """
        return self._reduce("std", dim, options)

    def var(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the variance.

        Parameters
        ----------
        dim
            The dimensions to reduce. By default all, or after `groupby` or `resample` the grouped one.
        **options
            `skipna`, `ddof` and `keep_attrs`, as in xarray.

        Examples
        --------
        >>> xr.DataArray([1.0, 3.0]).hslab.var(ddof=1).item()
        2.0
        """
        return self._reduce("var", dim, options)

    def count(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the number of values that are not missing.

        Parameters
        ----------
        dim
            The dimensions to reduce. By default all, or after `groupby` or `resample` the grouped one.
        **options
            `keep_attrs`, as in xarray.

        Examples
        --------
        >>> xr.DataArray([1.0, 3.0, np.nan, 8.0]).hslab.count().item()
        3
        """
        return self._reduce("count", dim, options)


class HslabAccessor(Statistics[Labelled]):
    """Fast statistics of a DataArray or a Dataset, as its attribute `hslab`.

    Each method takes the arguments of xarray's method of that name, and gives its result, with the same
    coordinates, attributes and type. As in xarray, the result of a dask array is lazy, and that of any other
    array is computed at once.

    The attribute is there once a dataset has been opened with this package, or after
    `import dask_hslab.xarray`.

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

        Parameters
        ----------
        *arguments, **options
            Those of xarray's `groupby`: a name such as `"time.month"`, an array of labels, or a grouper.

        Returns
        -------
        Grouped
            It has the same statistics as the accessor, and `anomaly`.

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

        Parameters
        ----------
        *arguments, **options
            Those of xarray's `resample`, such as `time="MS"`.

        Returns
        -------
        Resampled
            It has the same statistics as the accessor. Those of an empty period are NaN.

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

        Parameters
        ----------
        weights
            An array along some of the dimensions, without NaN.

        Returns
        -------
        Weighted
            It has `mean` and `sum`.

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
    """What `.hslab.resample` returns: `mean`, `sum`, `min`, `max`, `std`, `var` and `count` by period."""

    _is_resampled = True


class Grouped(_InGroups[Labelled]):
    """What `.hslab.groupby` returns: `mean`, `sum`, `min`, `max`, `std`, `var` and `count` by group."""

    _is_resampled = False

    def anomaly(self) -> Labelled:
        """Return the values less the mean of their group: `grouped - grouped.mean()`, in the same blocks.

        As in xarray, steps that are in no group are dropped.

        Examples
        --------
        >>> days = xr.date_range("2001-01-30", periods=4)
        >>> tas = xr.DataArray([1.0, 3.0, np.nan, 8.0], {"time": days})
        >>> tas.hslab.groupby("time.month").anomaly().values
        array([-1.,  1., nan,  0.])
        """
        return self._grouping.anomaly()


class Weighted(Generic[Labelled]):
    """What `.hslab.weighted` returns."""

    def __init__(self, data: Labelled, weights: xr.DataArray) -> None:
        data.weighted(weights)  # refuses bad weights
        self._data: Labelled = data
        self._weights = weights

    def mean(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the weighted mean.

        Parameters
        ----------
        dim
            The dimensions to reduce. By default all.
        **options
            `skipna` and `keep_attrs`, as in xarray.

        Examples
        --------
        >>> weights = xr.DataArray([3.0, 1.0])
        >>> xr.DataArray([2.0, 6.0]).hslab.weighted(weights).mean().item()
        3.0
        """
        return self._reduce("mean", dim, options)

    def sum(self, dim: Dims = None, **options: Any) -> Labelled:
        """Return the weighted sum.

        Parameters
        ----------
        dim
            The dimensions to reduce. By default all.
        **options
            `skipna` and `keep_attrs`, as in xarray.

        Examples
        --------
        >>> weights = xr.DataArray([3.0, 1.0])
        >>> xr.DataArray([2.0, 6.0]).hslab.weighted(weights).sum().item()
        12.0
        """
        return self._reduce("sum", dim, options)

    def _reduce(self, name: str, dim: Dims, options: dict[str, Any]) -> Labelled:
        from .reductions import reduce_with_weights

        return reduce_with_weights(self._data, self._weights, name, dim, options)


xr.register_dataarray_accessor("hslab")(HslabAccessor)
xr.register_dataset_accessor("hslab")(HslabAccessor)
