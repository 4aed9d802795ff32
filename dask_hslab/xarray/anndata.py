"""AnnData's categorical and nullable columns, as variables beside the plain ones."""

import posixpath
from collections.abc import Collection

import xarray as xr

from ..cf.options import ValueOptions
from ..manifest.model import Group
from ..manifest.tree import Location
from ..parsers.anndata import ENCODING, describe_column
from ..read.anndata import with_nan
from ..read.joining import make_view
from .arrays import lazy_data


def with_columns(dataset: xr.Dataset, group: Location, dropped: Collection[str]) -> xr.Dataset:
    """Return the dataset of a group, with all its columns if it is a data frame."""
    if str(dataset.attrs.get(ENCODING)) != "dataframe":
        return dataset
    tree, described = group.tree, group.describe()
    assert isinstance(described, Group)
    rows = next((variable.dims for variable in dataset.variables.values() if variable.ndim == 1), ("row",))
    for name in *described.variables, *described.groups:
        if name not in dropped and (
            column := describe_column(Location(tree, posixpath.join(group.name, name)))
        ):
            view = make_view(with_nan(column, tree.settings), ValueOptions(), tree.settings)
            dataset[name] = xr.Variable(rows, lazy_data(view))
    return dataset
