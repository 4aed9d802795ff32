"""External storage: a dataset's bytes in raw files beside the HDF5 file."""

import contextlib
import os
from pathlib import Path

from h5py import h5d

from ...errors import HslabError, RefusedError
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.types import encode
from ...storage.file import File
from ...storage.local import DatasetAccess, LocalFile
from .access import access_properties
from .links import OpenObject


def raw_files_of(opened: OpenObject, settings: Settings) -> tuple[File, ...]:
    if opened.file.remote:
        raise RefusedError(f"{opened.where}: its data is in external raw files, which are read only locally")
    folder, creation = raw_folder_of(opened.id), opened.id.get_create_plist()
    files: list[File] = []
    for number in range(creation.get_external_count()):
        path = os.path.join(folder, os.fsdecode(creation.get_external(number)[0]))
        # The last files need not exist before data is written to them; HDF5 reports one that is needed.
        if os.path.exists(path):
            file = LocalFile.at(path, opened.name, settings)
            files.append(file.as_live() if opened.file.fallback_reason else file)
    return tuple(files)


def raw_folder_of(dataset: h5d.DatasetID) -> str:
    """Return the folder in which HDF5 would now look for raw files that have relative names."""
    return str(Path.cwd() / os.fsdecode(dataset.get_access_plist().get_efile_prefix()))


def in_raw_folder(opened: OpenObject, stored: StoredDataset) -> h5d.DatasetID:
    """Return the dataset, opened so that HDF5 reads the raw files that were described, and no namesakes."""
    if stored.raw_folder is None or stored.raw_folder == raw_folder_of(opened.id):
        return opened.id
    opened.id.close()
    access = DatasetAccess(efile_prefix=os.fsencode(stored.raw_folder))
    with contextlib.suppress(KeyError):  # another handle has the dataset open, with its own prefix
        dataset = h5d.open(opened.handle, encode(opened.name), access_properties(access))
        if raw_folder_of(dataset) == stored.raw_folder:  # else HDF5_EXTFILE_PREFIX overrules ours
            return dataset
    raise HslabError(
        f"{stored.where}: its raw files are in {stored.raw_folder!r}, but HDF5 now looks elsewhere; "
        "the working directory or HDF5_EXTFILE_PREFIX has changed since the array was made"
    )
