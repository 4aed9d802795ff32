"""`open_array` and `from_hdf`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import DTypeLike

from ..archive.positions import join_datasets
from ..cf.attributes import as_h5py_shows
from ..cf.conversion import Mask
from ..cf.options import ValueOptions
from ..hints import resolve_hints
from ..locating import describe_matches
from ..manifest.model import BARE_DIMENSION, NOT_A_COORDINATE
from ..read.fields import dataset_of_fields, names_fields
from ..read.view import View
from .slab import Slab

if TYPE_CHECKING:
    import dask.array as da


def open_array(
    source: Any,
    name: str | Sequence[str] | None = None,
    *,
    mask: Mask | None = None,
    placeholder: Any = None,
    scale: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    stack: bool = False,
    missing_sources: Literal["raise", "fill"] = "raise",
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Slab:
    """Open a dataset, or several that are joined, as a lazy `Slab`.

    Parameters
    ----------
    source
        A path, glob or fsspec URL, a list of them, an open h5py object or an open fsspec file.
    name
        The dataset's path in the file; or a list or glob of paths, which are joined as files are.
        An h5py dataset needs none.
    mask
        `True` gives masked arrays, and `"nan"` floats with NaN, where the attributes say data is missing.
        By default nothing is masked, but with `scale` it is `"nan"`.
    placeholder
        A value or values to mask in place of those in the attributes. Implies `mask=True`.
    scale
        Apply `_Unsigned`, `scale_factor` and `add_offset`, each file with its own.
    dtype
        Cast after masking. `str` decodes fixed-length strings.
    axis, stack
        Join several datasets along this stored axis or, with `stack`, along a new one there.
    missing_sources
        What a read does that touches a missing source of a virtual dataset: `"raise"` or `"fill"`.
    hints
        I/O hints; see `Hints`.
    storage_options
        Passed to fsspec.

    Examples
    --------
    >>> hs.to_hdf("t.h5", "t", np.int16([20, -1, 30]), attrs={"_FillValue": np.int16(-1)})
    >>> hs.open_array("t.h5", "t", mask="nan")[:2].read()
    array([20., nan], dtype=float32)
    """
    return Slab(
        *_open(
            None,
            source,
            name,
            mask,
            placeholder,
            scale,
            dtype,
            axis,
            stack,
            missing_sources,
            hints,
            storage_options,
        )
    )


def _open(
    fields: str | Sequence[str] | None,
    source: Any,
    name: str | Sequence[str] | None,
    mask: Mask | None = None,
    placeholder: Any = None,
    scale: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    stack: bool = False,
    missing_sources: str = "raise",
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> tuple[View, Mapping[str, Any]]:
    """Return the view of the datasets, or of these `fields` of their records, and the first's attributes."""
    settings = resolve_hints(hints)
    options = ValueOptions(mask, placeholder, scale, dtype)
    datasets = describe_matches(source, name, settings, storage_options, missing_sources)
    if BARE_DIMENSION in str(datasets[0].attrs.get("NAME")):
        raise ValueError(
            f"{datasets[0].subject}: this is a netCDF dimension without values; "
            f"a variable of the same name is stored with the prefix {NOT_A_COORDINATE!r}"
        )
    if fields is not None:
        datasets = [dataset_of_fields(dataset, fields, options.relied_on) for dataset in datasets]
    return join_datasets(datasets, options, settings, axis, stack), as_h5py_shows(datasets[0].attrs)


def from_hdf(
    source: Any,
    name: str | Sequence[str] | None = None,
    *,
    chunks: Any = "auto",
    select: Any = ...,
    transpose: bool | Sequence[int] = False,
    **options: Any,
) -> da.Array:
    """Open a dataset as a dask array: `open_array(source, name, **options)`, transposed, then indexed.

    Parameters
    ----------
    chunks
        Whatever dask accepts. `"auto"` gives blocks of whole storage chunks, enough to keep the cores busy.
    select
        For each axis an integer, a slice, a `MultiBlockSlice`, integers, a boolean vector or `...`.
        Axes are indexed independently. A name, or a list of names, selects fields of records.
    transpose
        `True` reverses the axes; a tuple permutes them.

    Examples
    --------
    >>> hs.to_hdf("ramp.h5", "x", np.arange(12).reshape(4, 3))
    >>> hs.from_hdf("ramp.h5", "x", select=[0, 3]).sum(axis=0).compute()
    array([ 9, 11, 13])
    """
    from ..read.graph import to_dask, transposed  # dask.array is slow to import, and a Slab needs none

    if unknown := options.keys() - open_array.__kwdefaults__.keys():  # type: ignore[union-attr]
        raise TypeError(f"from_hdf() got an unexpected keyword argument {min(unknown)!r}")
    fields, select = (select, ...) if names_fields(select) else (None, select)
    view, _ = _open(fields, source, name, **options)
    return to_dask(transposed(view, transpose).index(select), chunks)
