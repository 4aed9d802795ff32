"""External storage: a dataset's bytes in raw files beside the HDF5 file."""

import os

from h5py import h5p

from ..errors import RefusedError
from ..files.file import File
from ..files.local import LocalFile
from ..hints import Settings
from .links import OpenObject


def raw_files_of(opened: OpenObject, creation: h5p.PropDCID, settings: Settings) -> tuple[File, ...]:
    if opened.file.remote:
        raise RefusedError(f"{opened.where}: its data is in external raw files, which are read only locally")
    folder = os.path.join(os.getcwd(), os.fsdecode(opened.id.get_access_plist().get_efile_prefix()))
    files: list[File] = []
    for number in range(creation.get_external_count()):
        path = os.path.join(folder, os.fsdecode(creation.get_external(number)[0]))
        # The last files need not exist before data is written to them; HDF5 reports one that is needed.
        if os.path.exists(path):
            file = LocalFile.at(path, opened.name, settings)
            files.append(file.as_live() if opened.file.obstacle else file)
    return tuple(files)
