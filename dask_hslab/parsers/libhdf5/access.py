"""Where HDF5 looks for the other files that a dataset or a link names."""

from h5py import h5d, h5p

from ...storage.file import DatasetAccess


def access_of(dataset: h5d.DatasetID) -> DatasetAccess | None:
    """Return how a dataset was opened, or None for the usual way. HDF5 has expanded `${ORIGIN}` in it."""
    properties = dataset.get_access_plist()
    access = DatasetAccess(
        properties.get_virtual_prefix(),
        properties.get_efile_prefix(),
        properties.get_virtual_view(),
        properties.get_virtual_printf_gap(),
    )
    return None if access == DatasetAccess() else access


def access_properties(access: DatasetAccess) -> h5p.PropDAID:
    """Return the properties that open a dataset in the same way again."""
    properties = h5p.create(h5p.DATASET_ACCESS)
    properties.set_virtual_prefix(access.virtual_prefix)
    properties.set_efile_prefix(access.efile_prefix)
    properties.set_virtual_view(access.virtual_view)
    properties.set_virtual_printf_gap(access.virtual_printf_gap)
    return properties
