"""Compares a Parquet table with its CSV export, which the text reader parses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import genekin as gk

pytest.importorskip("pyarrow")


def make_table(seed):
    rng, size = np.random.default_rng(seed), 40
    ids = [[f"g{i}" for i in range(size)], np.arange(size) * 7 + 2**55, np.arange(size) + 900.0]
    columns = {
        "gene_id": ids[seed % 3],
        "description": rng.choice(["kinase, putative", ' a "b" ', None], size),
        **{f"s{i}": rng.poisson(50, size) / (1 + seed % 2) for i in range(35)},
        "integers": rng.poisson(50, size).astype(np.int16),
        "nullable": pd.array([None, *rng.poisson(50, size - 1)], "Int64"),
        "text": ["NA", *map(str, rng.poisson(50, size - 1))],
        "single": (rng.poisson(200, size) / 4).astype(np.float32),
    }
    table = pd.DataFrame(columns)
    table.iloc[5, 2:37:3] = np.nan
    return table


@pytest.mark.parametrize("seed", range(6))
def test_parquet_equals_its_csv_export(tmp_path, seed):
    table = make_table(seed)
    table.to_parquet(tmp_path / "m.parquet")
    table.to_csv(tmp_path / "m.csv", index=False, float_format="%g")
    actual, expected = (gk.read(tmp_path / name) for name in ("m.parquet", "m.csv"))
    assert list(actual.genes) == list(expected.genes)
    # Among fractional samples, the three columns of integers are annotations.
    assert actual.shape == (40, 36 if seed % 2 else 39)
    assert list(actual.columns.ids) == list(expected.columns.ids)
    assert_array_equal(actual.values, expected.values)
    pd.testing.assert_frame_equal(actual.rows.table, expected.rows.table)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(),
        make_table(0)[:0],
        pd.DataFrame({"0": [], "1": []}),
        make_table(0).iloc[:, :2],
    ],
)
def test_parquet_without_values_raises_input_error(tmp_path, table):
    table.to_parquet(tmp_path / "m.parquet")
    with pytest.raises(gk.InputError, match=r"m\.parquet"):
        gk.read(tmp_path / "m.parquet")


def test_text_among_numbers_is_located(tmp_path):
    table = make_table(0)
    table.loc[7, "text"] = "low"
    table.to_parquet(tmp_path / "m.parquet")
    with pytest.raises(gk.InputError, match=r"row 9 \(g7\), column 'text': 'low'"):
        gk.read(tmp_path / "m.parquet")
