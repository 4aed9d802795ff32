"""AnnData's categorical and nullable columns, against pandas."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

import dask_hslab as hs


def save(path, kinds):
    columns = {
        "kind": pd.Categorical(kinds),
        "batch": pd.Categorical([10, 30, None, 30]),
        "reads": pd.array([5, None, 0, 9], "Int64"),
        "doublet": pd.array([True, False, None, False], "boolean"),
    }
    anndata.AnnData(obs=pd.DataFrame(columns, list("abcd"))).write_h5ad(path)
    return path


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("obs.kind == 'B'", [0, 3, 7]),
        ("obs.kind != 'B'", [2, 4, 5]),
        ("not obs.kind in ['T', 'NK']", [0, 3, 5, 7]),
        ("obs.batch > 10", [1, 3, 5, 7]),
        ("obs.reads < 6", [0, 2, 4, 6]),
        ("not obs.doublet", [1, 3, 5, 7]),
        ("obs.kind.codes == -1", [1, 6]),
    ],
)
def test_missing_values_match_nothing_and_files_keep_their_own_codes(
    tmp_path, only_direct, expression, expected
):
    paths = (
        save(tmp_path / "a.h5ad", ["B", None, "T", "B"]),
        save(tmp_path / "b.h5ad", ["NK", "A", None, "B"]),
    )
    assert hs.query(paths, expression).tolist() == expected


def test_the_older_layout_and_a_code_out_of_range(tmp_path):
    with h5py.File(path := tmp_path / "a.h5ad", "w") as file:
        file.update({"obs/kind": np.int8([1, -1, 0]), "obs/__categories/kind": ["B", "T"]})
    assert hs.query(path, "obs.kind != 'T'").tolist() == [2]
    with h5py.File(path, "r+") as file:
        file["obs/kind"][0] = 2
    with pytest.raises(hs.CorruptChunkError, match=r"a\.h5ad.*the code 2"):
        hs.query(path, "obs.kind == 'T'")
