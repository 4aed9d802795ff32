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

    Values are h5py's, except that numbers come in native byte order, and strings of variable length as `str`
    in an array of objects. Bytes that are not UTF-8 become surrogate escapes, and strings within records stay
    `bytes`. Elements that are arrays add trailing axes.

    Names and shapes are HDF5's, in netCDF files too. For netCDF's dimensions, use the xarray engine.

    Parameters
    ----------
    source : path, URL, open file, h5py object, or a list of them
        An HDF5 or netCDF file, a glob of them, or a saved index. A path that exists is never a glob.
    name : str or list of str, optional
        The dataset's path in the file or group. An h5py dataset needs none. The datasets of a list or glob
        are joined as files are. A name that exists is never a glob.
    mask : bool or "nan", optional
        How to show the elements that the attributes mark as missing: `True` gives masked arrays of the same
        dtype, and `"nan"` floats with NaN. By default nothing is masked. With `scale` the default is `"nan"`,
        unless the dataset holds integers that no attribute packs or marks as missing.
    placeholder : scalar or list of scalars, optional
        Values to mask, in place of all that the attributes mark. Implies `mask=True`.
    scale : bool, default False
        Apply `_Unsigned`, `scale_factor` and `add_offset`, each file with its own. The type of float and the
        rounding are xarray's.
    dtype : dtype, optional
        Cast after masking, as `astype` does. A value that would wrap, overflow or be cut short is an error
        when it is read. `str` decodes strings of fixed length as UTF-8.
    axis : int, default 0
        The stored axis along which several datasets are joined.
    stack : bool, default False
        Join them along a new axis, at the position `axis`.
    missing_sources : {"raise", "fill"}, default "raise"
        What a read does that touches a missing source of a virtual dataset.
    hints : mapping, optional
        I/O hints; see `Hints`.
    storage_options : mapping, optional
        Passed to fsspec.

    Returns
    -------
    Slab
        The whole dataset. No values have been read yet.

    See Also
    --------
    from_hdf : The same as a dask array.
    open_group : All the arrays of a file.

    Examples
    --------
    >>> hs.to_hdf("t.h5", "t", np.int16([20, -1, 30]), attrs={"_FillValue": np.int16(-1)})
    >>> hs.open_array("t.h5", "t", mask="nan")[:2].read()
    array([20., nan], dtype=float32)
    >>> hs.open_array(["t.h5", "t.h5"], "t", stack=True).shape
    (2, 3)
    """
    view, attributes = _open(
        source,
        name,
        mask=mask,
        placeholder=placeholder,
        scale=scale,
        dtype=dtype,
        axis=axis,
        stack=stack,
        missing_sources=missing_sources,
        hints=hints,
        storage_options=storage_options,
    )
    return Slab(view, attributes)


def _open(
    source: Any,
    name: str | Sequence[str] | None,
    *,
    fields: str | Sequence[str] | None = None,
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
    view = join_datasets(datasets, options, settings, axis, stack)
    return view, as_h5py_shows(datasets[0].attrs)


def from_hdf(
    source: Any,
    name: str | Sequence[str] | None = None,
    *,
    chunks: Any = "auto",
    select: Any = ...,
    transpose: bool | Sequence[int] = False,
    **options: Any,
) -> da.Array:
    """Open a dataset, or several that are joined, as a dask array.

    This is `open_array(source, name, **options)`, transposed, and then indexed. The array reads only the
    storage chunks that it needs, also after further slices, lists and transposes.

    Parameters
    ----------
    source, name
        As in `open_array`.
    chunks : int, tuple, dict or str, default "auto"
        The blocks, in any form that dask accepts. `"auto"` gives blocks of whole storage chunks, of about the
        hint `block_size`, and enough of them to keep the cores busy. A size such as `"8MiB"` takes the place
        of that hint.
    select : index, optional
        For each axis an integer, a slice of any step, a `MultiBlockSlice`, integers in any order, a boolean
        vector or `...`. Axes are indexed independently. A name, or a list of names, selects fields of
        records instead, and `mask`, `scale` and `dtype` then apply to those.
    transpose : bool or tuple of int, default False
        `True` reverses the axes, and a tuple permutes them.
    **options
        Those of `open_array`: `mask`, `placeholder`, `scale`, `dtype`, `axis`, `stack`, `missing_sources`,
        `hints` and `storage_options`.

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> hs.to_hdf("ramp.h5", "x", np.arange(12).reshape(4, 3))
    >>> hs.from_hdf("ramp.h5", "x", select=[0, 3]).sum(axis=0).compute()
    array([ 9, 11, 13])
    """
    from ..read.graph import to_dask, transposed  # dask.array is slow to import, and a Slab needs none

    unknown = options.keys() - open_array.__kwdefaults__.keys()  # type: ignore[union-attr]
    if unknown:
        raise TypeError(f"from_hdf() got an unexpected keyword argument {min(unknown)!r}")
    fields = None
    if names_fields(select):
        fields = select
        select = ...
    view, _ = _open(source, name, fields=fields, **options)
    return to_dask(transposed(view, transpose).index(select), chunks)
