"""Leading libhdf5 to the raw files of external storage that were described."""

import contextlib
import os
from pathlib import Path

from h5py import h5d, h5i

from ...errors import HslabError
from ...manifest.dataset import StoredDataset
from ...manifest.types import encode
from ...storage.file import DatasetAccess
from .access import access_properties


def raw_folder_of(dataset: h5d.DatasetID) -> str:
    """Return the folder in which HDF5 would now look for raw files that have relative names."""
    return str(Path.cwd() / os.fsdecode(dataset.get_access_plist().get_efile_prefix()))


def in_raw_folder(opened: h5d.DatasetID, stored: StoredDataset) -> h5d.DatasetID:
    """Return the dataset, opened so that HDF5 reads the raw files that were described, and no namesakes."""
    if stored.raw_folder is None or stored.raw_folder == raw_folder_of(opened):
        return opened
    handle = h5i.get_file_id(opened)
    opened.close()
    access = DatasetAccess(efile_prefix=os.fsencode(stored.raw_folder))
    with contextlib.suppress(KeyError):  # another handle has the dataset open, with its own prefix
        dataset = h5d.open(handle, encode(stored.name), access_properties(access))
        if raw_folder_of(dataset) == stored.raw_folder:  # else HDF5_EXTFILE_PREFIX overrules ours
            return dataset
    raise HslabError(
        f"{stored.where}: its raw files are in {stored.raw_folder!r}, but HDF5 now looks elsewhere; "
        "the working directory or HDF5_EXTFILE_PREFIX has changed since the array was made"
    )
