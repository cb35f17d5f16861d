"""Each specialized routine against the general one, or against Python's own arithmetic."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

import genekin as gk
from genekin import kernel
from genekin.data.raw_table import FieldKind, RawTable
from genekin.storage import tsv


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "pearson", "cosine", "abs_pearson"])
@pytest.mark.parametrize("shape", [(2, 1024), (7, 1100), (37, 2049), (403, 1024)])
def test_wide_distances_match_general_distances(metric, shape):
    values = np.random.default_rng(0).normal(5, 1, shape)
    if len(values) > 2:
        values[2], values[3], values[4] = values[0], values[1] + 1e-9 * values[0], 3
    actual = gk.distances(values, metric, threads=2)
    distances = kernel.Distances.between(values, metric)
    expected = distances.compute_rows(np.arange(len(values)))[np.triu_indices(len(values), 1)]
    np.testing.assert_allclose(actual, expected, rtol=1e-11)
    np.testing.assert_array_equal(actual, gk.distances(values, metric, threads=1))
    scipy_names = {"manhattan": "cityblock", "pearson": "correlation"}
    if metric != "abs_pearson":
        np.testing.assert_allclose(
            actual, pdist(values, scipy_names.get(metric, metric)), atol=1e-9
        )
    assert values.flags.writeable


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "pearson", "cosine"])
@pytest.mark.parametrize("case", ["offset", "tiny", "huge", "sparse", "periodic", "missing"])
def test_wide_distances_are_accurate_on_ill_conditioned_rows(metric, case):
    values = np.random.default_rng(0).normal(size=(9, 31 * 40))
    if case in ("tiny", "huge"):
        values[3] *= 1e-170 if case == "tiny" else 1e99
    elif case == "offset":
        values += 1e8
    elif case == "sparse":
        values = np.where(values > 2, np.exp(4 * values), 0)
    elif case == "periodic":
        # These are the columns from which the kernel estimates a row's median.
        values[:, ::40] += 1e6
    else:
        values[5, -1] = np.nan
    distances = kernel.Distances.between(values, metric)
    expected = distances.compute_rows(range(len(values)))[np.triu_indices(len(values), 1)]
    np.testing.assert_allclose(distances.to_condensed(), expected, rtol=1e-11)


@pytest.mark.parametrize("k", [1, 2, 9, 50])
@pytest.mark.parametrize("column_count", [1, 6, 50])
@pytest.mark.parametrize("case", ["normal", "ties", "offset", "distant", "tiny", "missing"])
def test_nearest_centres_match_brute_force(k, column_count, case):
    rng = np.random.default_rng(k)
    values, centres = (rng.normal(size=(count, column_count)) for count in (3001, k))
    if case == "ties":
        values, centres = values.round(), centres.round()
    if case == "offset":
        values, centres = values + 1e8, centres + 1e8
    if case == "distant":
        values[::7] *= 1e7
    if case == "tiny":
        values, centres = values * 1e-60, centres * 1e-60
    squares = cdist(values, centres, "sqeuclidean")
    if case == "missing" and column_count > 1:
        values[::1500, 0] = np.nan
        squares = np.nansum((values[:, None] - centres) ** 2, axis=2)
    np.testing.assert_array_equal(kernel.find_nearest_centres(values, centres), squares.argmin(1))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(3, 5), (1501, 701), (701, 1501)])
def test_dataset_copies_and_checks_every_value(order, shape):
    values = np.array(np.random.default_rng(0).normal(size=shape), order=order)
    values[0, 0] = np.nan
    copied = gk.Dataset.of(values).values
    np.testing.assert_array_equal(copied, values)
    assert copied.flags.c_contiguous and not np.shares_memory(copied, values)
    for index, invalid_value in ((0, 1), np.inf), ((-1, -1), -1e101):
        invalid = values.copy(order)
        invalid[index] = invalid_value
        for function in gk.Dataset.of, gk.linkage:
            with pytest.raises(gk.InputError, match="infinite or beyond"):
                function(invalid)


def generate_fields(rng, alphabet, count):
    return ["".join(rng.choice(list(alphabet), length)) for length in rng.integers(0, 11, count)]


def test_short_numbers_are_parsed_like_python_floats():
    fields = generate_fields(np.random.default_rng(0), "0012345678999..-/:", 20_000)
    fields += ["-0", "-0.0", "0.123", "1.234", "123.456", "1234.567", "99999999", "1.", ".5"]
    table = RawTable.from_text("\t".join(fields), "test", "\t")
    actual = table.parse_numbers(np.array([0]), np.arange(len(fields)), ".")[0].tolist()
    # A plus sign selects the general parser, and changes no kind.
    unsigned = [f"+{field.removeprefix('-')}" for field in fields]
    general_kinds = RawTable.from_text("\t".join(unsigned), "test", "\t").kinds[0]
    for field, value, kind, general_kind in zip(
        fields, actual, table.kinds[0], general_kinds, strict=True
    ):
        try:
            expected = float(field)
        except ValueError:
            assert field.count(".") > 1 or (np.isnan(value) and kind <= FieldKind.TEXT), field
        else:
            assert (repr(value), kind) == (repr(expected), general_kind), field


@pytest.mark.parametrize("separator", "\t,;|")
def test_unquoted_text_is_split_like_quoted_text(separator):
    rng = np.random.default_rng(1)
    lines = generate_fields(rng, f"a1.- \u00a0é\t{separator * 3}", 2000)
    lines += [separator.join(lines[:count]) for count in range(40)]
    lines += [separator * count + "1" for count in (11, 12, 13, 63, 64, 65, 128)]
    text = "\n".join(lines)
    actual = RawTable.from_text(f"id\n{text}", "test", separator)
    expected = RawTable.from_text(f'"id"\n{text}', "test", separator)
    for name in "kinds", "lines", "lengths":
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    np.testing.assert_array_equal(actual.get_all_text(), expected.get_all_text())
    rows = np.arange(3, len(actual.kinds))
    expected_counts = [(actual.kinds[rows] == kind).sum(axis=0) for kind in FieldKind]
    np.testing.assert_array_equal(actual.count_kinds(rows), expected_counts)


def test_floats_are_written_like_pandas(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-8, 19, 20_000)
    special = [0, -0.0, np.nan, np.inf, -np.inf, 1e-4, 1e-5, 1e15, 1e16, 5e-324]
    values = np.concatenate([values, values.round(3), values.astype("f4"), special])
    table = pd.DataFrame({"id": "a", "value": np.append(values, 2.0 ** np.arange(-60, 60))})
    tsv.write_table(tmp_path / "table.tsv", table)
    expected = table.to_csv(sep="\t", index=False, lineterminator="\n")
    assert (tmp_path / "table.tsv").read_text().splitlines() == expected.splitlines()


def test_columns_of_each_type_are_written_like_pandas(tmp_path):
    rng, row_count = np.random.default_rng(0), 40_000
    columns = {"id": [f"gène {index}" for index in range(row_count)]}
    columns["flag"] = rng.random(row_count) < 0.5
    for dtype in "i1", "u4", "i8":
        columns[dtype] = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, row_count, dtype)
    supported = pd.DataFrame(columns)[::-1]
    for table in supported, supported[:9].assign(u8=np.uint64(2**63 + 1)):
        tsv.write_table(tmp_path / "table.tsv", table)
        expected = table.to_csv(sep="\t", index=False, lineterminator="\n")
        assert (tmp_path / "table.tsv").read_text("utf-8").split("\n") == expected.split("\n")


def test_matrix_of_several_blocks_round_trips(tmp_path):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(70, 3000)) * 10.0 ** rng.integers(-20, 20, (70, 3000))).T
    values[::7, ::3] = np.nan
    tsv.write_matrix(tmp_path / "matrix.tsv", "id", range(3000), range(70), values)
    np.testing.assert_array_equal(tsv.read_matrix(tmp_path / "matrix.tsv"), values)


@pytest.mark.slow
def test_choice_of_k_on_a_sample_retains_a_rare_cluster():
    rng = np.random.default_rng(0)
    labels = np.append(np.arange(40_000) % 3, [3] * 16)
    values = rng.normal(size=(len(labels), 6)) + np.diag([12, 12, 12, 100, 0, 0])[labels]
    result = gk.cluster(values, "kmeans", k=range(2, 7))
    reversed_result = gk.cluster(values[::-1], "kmeans", k=range(2, 7))
    assert result.k == reversed_result.k == 4
    pd.testing.assert_frame_equal(*(gk.validate(r, "verdict") for r in (result, reversed_result)))
