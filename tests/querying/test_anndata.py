"""AnnData's categorical and nullable columns, against pandas."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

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
        ("obs.kind == obs.kind and obs.kind.size == 2", [4]),
        ("'B' in obs.kind or obs.kind in 'A T'", [0, 2, 3, 5, 7]),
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
        file["obs"].attrs["encoding-type"] = "dataframe"
    kinds = xr.load_dataset(path, engine="hslab", group="obs")["kind"]
    assert kinds.fillna("").values.tolist() == ["T", "", "B"]
    with h5py.File(path, "r+") as file:
        file["obs/kind"][0] = 2
    with pytest.raises(hs.CorruptChunkError, match=r"a\.h5ad.*the code 2"):
        hs.query(path, "obs.kind == 'T'")


@pytest.mark.parametrize(
    "expression",
    ["kind == 2", "1 < kind", "kind in ['2', 0]", "kind + 1 == 1", "kind.max == 0", "kind == reads"],
)
def test_a_text_category_is_no_number(tmp_path, expression):
    with pytest.raises(ValueError, match=r"a\.h5ad.*a category"):
        hs.query(save(tmp_path / "a.h5ad", ["10", "2", "0", "2"]), expression, group="obs")


@pytest.mark.parametrize("kinds", [["B", None, "T", "B"], [None] * 4])
@pytest.mark.parametrize("chunks", [None, 3])
def test_the_engine_shows_every_column(tmp_path, kinds, chunks):
    path = save(tmp_path / "a.h5ad", kinds)
    expected = anndata.read_h5ad(path).obs
    dataset = xr.open_dataset(path, engine="hslab", group="obs", chunks=chunks)
    assert len(dataset.dims) == 1
    for name, column in expected.items():
        assert dataset[name].isnull().values.tolist() == column.isna().tolist()
        assert dataset[name].values[column.notna()].tolist() == column.dropna().tolist()
    tree = xr.open_datatree(path, engine="hslab", drop_variables="batch")
    assert set(tree["obs"].data_vars) == {"_index", "kind", "reads", "doublet"}


def test_the_engine_does_not_round_large_integers(tmp_path):
    obs = pd.DataFrame({"id": pd.array([2**53 + 1, None, 7], "Int64")}, list("abc"))
    anndata.AnnData(obs=obs).write_h5ad(path := tmp_path / "a.h5ad")
    ids = xr.open_dataset(path, engine="hslab", group="obs")["id"]
    assert ids[2] == 7
    with pytest.raises(ValueError, match=r"a\.h5ad.*float64 cannot hold"):
        ids.load()
