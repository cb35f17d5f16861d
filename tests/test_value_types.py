"""Value types, zeros and normalization, on inputs whose right answer is known."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA, FastICA, TruncatedSVD
from sklearn.metrics import adjusted_rand_score

import genekin as gk
from genekin.inputs.normalization_choice import compute_normalized_logs
from genekin.plugin import infer_scale

TREATED = np.repeat([0, 1], 3)
PATTERNS = np.array([[0, 1, 2, 3], [0, -1, -2, -3], [0, 3, 3, 0], [0, -2.5, 0, -2.5]])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_counts(rng, means, dispersion=0.03):
    return rng.poisson(rng.gamma(1 / dispersion, means * dispersion)).astype(float)


def read_with_sheet(values, **columns):
    frame = pd.DataFrame(values).add_prefix("s").add_prefix("g", axis=0)
    return gk.read(frame, samples=pd.DataFrame(columns, index=frame.columns))


def compare_conditions(values, **options):
    conditions = np.repeat(["control", "treated"], values.shape[1] // 2)
    return gk.auto(read_with_sheet(values, condition=conditions), **options)


def get_step_names(result):
    return [step.name for step in result.data.steps]


def draw_time_course(rng, gene_count, patterned_count, replicate_count):
    """Return log2 effects with noise, and each gene's class; 0 is flat."""
    classes = np.where(np.arange(gene_count) < patterned_count, np.arange(gene_count) % 4 + 1, 0)
    effects = np.vstack([np.zeros(4), PATTERNS])[classes].repeat(replicate_count, axis=1)
    return effects + rng.normal(0, 0.2, effects.shape), classes


def cluster_time_course(values):
    return gk.auto(read_with_sheet(values, time=np.repeat([0, 1, 3, 7], values.shape[1] // 4)))


DEPTH_CASES = {
    "estimated": lambda x, rng: x * rng.uniform(0.99, 1.01, x.shape),
    "partly_estimated": lambda x, rng: x + rng.uniform(0, 0.49, x.shape) * (x[:, :1] % 2),
    "no_zero": lambda x, rng: x[(x > 0).all(axis=1)],
    "high_counts_only": lambda x, rng: x[x.min(axis=1) > 60],
    "per_kilobase": lambda x, rng: x / rng.lognormal(0.7, 0.6, (len(x), 1)),
    "counts_plus_one": lambda x, rng: x + 1,
    "thousandths": lambda x, rng: x / 1000,
}


@pytest.mark.slow
@pytest.mark.parametrize("case", DEPTH_CASES)
def test_sequencing_depth_gives_no_false_response(case, rng):
    counts = draw_counts(rng, rng.lognormal(4, 2, (800, 1)) * [1, 1.1, 0.9, 2, 1.8, 2.1])
    assert np.sum(compare_conditions(DEPTH_CASES[case](counts, rng)).labels > 0) <= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("level", "level_sd", "unit"),
    [(8, 2, 1), (8, 2, np.log10(2)), (0, 0, 1), (-6, 3, 1), (28, 3, 1)],
    ids=["log2", "log10", "ratios", "negative_delta_ct", "above_30"],
)
def test_an_offset_of_logs_gives_no_false_response(level, level_sd, unit, rng):
    logs = rng.normal(level, level_sd, (800, 1)) + rng.normal(0, 0.2, (800, 6)) + 0.7 * TREATED
    result = compare_conditions(logs * unit)
    assert "log2" not in get_step_names(result) and not result.labels.any()


def test_an_offset_does_not_split_the_samples(rng):
    logs = rng.normal(8, 2, (800, 1)) + rng.normal(0, 0.3, (800, 16)) + np.repeat([0, 0.3], 8)
    assert gk.auto(logs, axis="samples").verdict.structure == "noise"


def test_estimated_counts_at_unequal_depths_are_normalized(rng):
    effects, classes = draw_time_course(rng, 400, 120, 3)
    means = 2 ** (rng.uniform(6, 10, (400, 1)) + effects) * np.repeat([1, 0.4, 2.4, 1.2], 3)
    means[-8:] = 0
    counts = rng.poisson(means) * np.where(rng.random((400, 1)) < 0.4, 1.0013, 1)
    result = cluster_time_course(counts)
    assert "counts" in get_step_names(result)
    assert adjusted_rand_score(classes[:120], result.labels[:120]) == 1
    # An FDR of 5% admits about 6 flat genes.
    assert np.sum(result.labels[120:] > 0) <= 6


@pytest.mark.slow
@pytest.mark.parametrize(("level", "level_sd"), [(26, 3), (34, 2), (20, 5), (45, 3)])
def test_logs_above_30_are_not_logged_again(level, level_sd, rng):
    classes = np.repeat([1, 2, 0], [40, 40, 220])
    logs = rng.normal(level, level_sd, (300, 1)) + rng.normal(0, 0.25, (300, 8))
    logs += np.array([0, 2, -2])[classes, None] * np.repeat([0, 1], 4)
    for options in {}, {"scale": "log"}:
        result = compare_conditions(logs.round(2), **options)
        assert adjusted_rand_score(classes, result.labels) > 0.9
        assert not [note for note in result.notes if "logs" in note]


MISSING_ZERO_CASES = {
    "millions": lambda logs: (2**logs).round(-3),
    "logged": lambda logs: logs,
    "log10": lambda logs: logs * np.log10(2),
    "rescaled": lambda logs: 2**logs / 1e6,
}


@pytest.mark.parametrize("case", MISSING_ZERO_CASES)
def test_zeros_that_denote_missing_values_are_detected(case, rng):
    effects, classes = draw_time_course(rng, 300, 200, 3)
    values = MISSING_ZERO_CASES[case](rng.uniform(22, 28, (300, 1)) + effects)
    is_missing = rng.random(values.shape) < 0.08
    values = np.where(is_missing, 0, values)
    assert_array_equal(np.isnan(compute_normalized_logs(gk.read(values)).values), is_missing)
    result = cluster_time_course(values)
    assert "mask_zeros" in get_step_names(result)
    assert adjusted_rand_score(classes, result.labels) > 0.9


@pytest.mark.parametrize("case", ["millions", "logged"])
@pytest.mark.parametrize("absent_count", [0, 30])
def test_a_protein_that_is_absent_in_one_condition_is_called(case, absent_count, rng):
    logs = rng.uniform(22, 28, (600, 1)) + rng.normal(0, 0.25, (600, 6))
    values = MISSING_ZERO_CASES[case](logs)
    values[absent_count:][rng.random((600 - absent_count, 6)) < 0.08] = 0
    values[:absent_count, 3:] = 0
    labels = compare_conditions(values).labels
    assert np.sum(labels[:absent_count] == 2) >= 0.8 * absent_count
    assert np.count_nonzero(labels[absent_count:]) <= 0.15 * absent_count


TRUE_ZERO_CASES = {
    "counts": lambda x: x,
    "tpm": lambda x: (1e6 * x / x.sum(axis=0)).round(2),
    "log_counts": lambda x: np.log2(x + 1),
    "log_sparse": lambda x: np.log1p(x // 200),
    "switched_off": lambda x: (x + 50.5) * (np.arange(len(x))[:, None] % 5 + TREATED > 0),
}


@pytest.mark.parametrize("case", TRUE_ZERO_CASES)
def test_true_zeros_are_not_masked(case, rng):
    counts = draw_counts(rng, rng.lognormal(3, 2, (1000, 1)) * np.ones(6))
    assert np.isfinite(compute_normalized_logs(gk.read(TRUE_ZERO_CASES[case](counts))).values).all()


@pytest.mark.parametrize("tiny", [1e-10, 1e-3, 2.2e-16, "varying"])
def test_tiny_values_are_treated_as_zeros(tiny, rng):
    effects, classes = draw_time_course(rng, 400, 200, 1)
    values = 2 ** (rng.uniform(3, 6, (400, 1)) + effects)
    values[200:] = np.where(rng.random((200, 4)) < 0.7, 0, rng.uniform(0.01, 0.05, (200, 4)))
    substitutes = 10 ** rng.uniform(-12, -6, values.shape) if tiny == "varying" else tiny
    result = gk.auto(np.where(values > 0, values, substitutes))
    assert adjusted_rand_score(classes, result.labels) > 0.9


@pytest.mark.parametrize("sd", [0.3, 0.6, 1.2, 2.5])
def test_linear_ratios_are_logged(sd, rng):
    logs = rng.normal(0, sd, (500, 7))
    logs[:, 0] = 0
    normalized = compute_normalized_logs(gk.read(2**logs)).values
    assert np.corrcoef(normalized.ravel(), logs.ravel())[0, 1] > 0.995


def name_components(scores, prefix):
    return pd.DataFrame(scores, columns=[f"{prefix}{i + 1}" for i in range(scores.shape[1])])


EMBEDDING_CASES = {
    "obsm": lambda x: anndata.AnnData(
        obs=pd.DataFrame(index=np.arange(len(x)).astype(str)),
        obsm={"X_pca": PCA().fit_transform(x)},
    ),
    "unnamed_components": lambda x: PCA(10).fit_transform(x).round(2).T,
    "uncentred_svd": lambda x: TruncatedSVD(8, algorithm="arpack").fit_transform(x + 100).T,
    "independent_components": lambda x: 50 * FastICA(5, random_state=0).fit_transform(x).T,
    "positive_umap": lambda x: name_components(PCA(5).fit_transform(x) + 500, "UMAP_").T,
}


@pytest.mark.parametrize("case", EMBEDDING_CASES)
def test_an_embedding_is_neither_logged_nor_normalized(case, rng):
    classes = np.arange(240) % 6
    points = 20 * (1.6 * rng.normal(size=(6, 20))[classes] + rng.normal(size=(240, 20)))
    options = {"obsm": "X_pca"} if case == "obsm" else {}
    result = gk.auto(EMBEDDING_CASES[case](points), axis="samples", **options)
    assert "embedding" in result.decisions[0]
    assert not {"log2", "normalize"} & set(get_step_names(result))
    assert adjusted_rand_score(classes, result.labels) > 0.9


def test_components_in_columns_are_an_embedding_but_samples_named_alike_are_not(rng):
    points = 40 * rng.normal(size=(200, 6))
    assert infer_scale(gk.read(PCA().fit_transform(points))) == "embedding"
    assert infer_scale(gk.read(name_components(points, "PC"))) == "embedding"
    assert infer_scale(gk.read(points)) == "signed log"
    logs = rng.normal(5, 3, (200, 1)) + rng.normal(0, 0.3, (200, 6))
    assert infer_scale(gk.read(name_components(logs, "PC"))) == "log"


@pytest.mark.slow
@pytest.mark.parametrize("value_type", ["counts", "proportions", "logs"])
@pytest.mark.parametrize("log2_fold_change", [1.5, -2])
def test_a_panel_with_30_percent_changing_in_one_direction_has_no_false_positives(
    value_type, log2_fold_change, rng
):
    is_changed = np.arange(400) < 120
    effects = log2_fold_change * is_changed[:, None] * TREATED
    counts = draw_counts(rng, 2 ** (rng.uniform(7, 12, (400, 1)) + effects + rng.normal(0, 0.3, 6)))
    proportions = 1e6 * counts / counts.sum(axis=0)
    values = {"counts": counts, "proportions": proportions, "logs": np.log(proportions)}[value_type]
    is_called = compare_conditions(values).labels > 0
    # An FDR of 5% allows 4.2 false calls on average.
    assert is_called[is_changed].mean() > 0.97 and is_called[~is_changed].sum() <= 10


@pytest.mark.parametrize("subject_sd", [0, 1])
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_offsets_are_unbiased_where_the_median_is_not(subject_sd, missing_fraction, rng):
    is_treated, offsets = np.arange(8) % 2, rng.normal(0, 0.5, 8)
    logs = rng.normal(8, 2, (400, 1)) + rng.normal(0, 0.25, (400, 8)) + offsets
    logs += rng.normal(0, subject_sd, (400, 4)).repeat(2, axis=1)
    logs[:120] += 1.5 * is_treated
    logs[rng.random(logs.shape) < missing_fraction] = np.nan

    def measure_bias(method):
        estimates = gk.preprocess(logs, {"normalize": {"method": method}}).samples["offset"]
        return abs((estimates - offsets) @ (2 * is_treated - 1) / 4)

    assert measure_bias("stable_genes") < 0.06 and measure_bias("median") > 0.15


def test_the_median_method_gives_median_of_ratios(rng):
    counts = draw_counts(rng, rng.lognormal(4, 2, (500, 1)) * rng.uniform(0.5, 2, 6))
    positive = counts[(counts > 0).all(axis=1)]
    expected = np.median(positive / np.prod(positive, axis=1, keepdims=True) ** (1 / 6), axis=0)
    data = gk.preprocess(counts, {"counts": {"method": "median"}})
    assert_allclose(data.columns.get("size_factor"), expected, rtol=1e-4)


def test_normalization_ignores_the_base_and_the_order_and_is_idempotent(rng):
    logs = (rng.normal(8, 2, (600, 1)) + draw_time_course(rng, 600, 150, 2)[0]).round(2)
    logs += rng.normal(0, 0.5, 8)
    expected = gk.preprocess(logs, "normalize").values
    assert_allclose(gk.preprocess(logs * 0.301, "normalize").values, expected * 0.301)
    assert_allclose(gk.preprocess(expected, "normalize").values, expected)
    order = np.ix_(rng.permutation(600), rng.permutation(8))
    assert_allclose(gk.preprocess(logs[order], "normalize").values, expected[order])


def test_values_at_a_detection_limit_are_unchanged(rng):
    counts = draw_counts(rng, rng.lognormal(2, 3, (600, 1)) * 2**TREATED)
    for values in np.log2(counts + 1), (counts + 0.37).clip(10, 1600):
        normalized = gk.preprocess(values, "normalize").values
        assert not np.allclose(normalized, values)
        assert_array_equal(normalized[values == values.min()], values.min())


@pytest.mark.parametrize(("gene_count", "k"), [(300, 2), (300, 4), (6000, 2)])
def test_a_preselected_list_is_not_normalized(gene_count, k, rng):
    classes = rng.choice(k, gene_count, p=[0.55, 0.45] if k == 2 else None)
    logs = 8 + PATTERNS[classes].repeat(2, axis=1) + rng.normal(0, 0.2, (gene_count, 8))
    assert_array_equal(compute_normalized_logs(gk.read(logs)).values, logs)
    # Offsets that nearly all genes share are technical, whatever the genes.
    assert compute_normalized_logs(gk.read(logs + np.tile([0, 5], 4))).samples["offset"].std() > 1


def measure_normalization_error(logs, offsets, groups=None):
    data = (
        gk.read(logs + offsets)
        if groups is None
        else read_with_sheet(logs + offsets, condition=groups)
    )
    return (compute_normalized_logs(data).values - logs)[0].std()


def draw_gene_list(rng, rising_fraction, amplitudes, gene_count=400):
    signs = np.where(np.arange(gene_count) < rising_fraction * gene_count, 1, -1)
    effects = np.outer(signs * rng.uniform(*amplitudes, gene_count), TREATED)
    return rng.normal(8, 2, (gene_count, 1)) + effects + rng.normal(0, 0.25, effects.shape)


@pytest.mark.parametrize("groups", [None, TREATED], ids=["no_sheet", "sheet"])
@pytest.mark.parametrize("amplitudes", [(2, 2), (1, 3)])
@pytest.mark.parametrize(("gene_count", "scale"), [(400, 0.4), (400, 5), (5000, 0.4)])
def test_a_list_of_rising_and_falling_genes_loses_only_its_offsets(
    groups, amplitudes, gene_count, scale, rng
):
    logs = draw_gene_list(rng, 0.55, amplitudes, gene_count)
    offsets = scale * np.array([1, -1, 0.5, -1.5, 0, 0.5])
    assert measure_normalization_error(logs, offsets, groups) < 0.06
    assert measure_normalization_error(logs, 0, groups) == 0


@pytest.mark.parametrize("has_sheet", [False, True])
@pytest.mark.parametrize("offsets", [[0, 1, 1, 0, 1, 0, 0, 1], [0, 0, 1, 1, 0, 0, 1, 1]])
def test_a_panel_with_a_flat_minority_is_normalized(has_sheet, offsets, rng):
    logs = rng.normal(8, 2, (400, 1)) + draw_time_course(rng, 400, 260, 2)[0]
    groups = np.arange(8) // 2 if has_sheet else None
    assert measure_normalization_error(logs, np.array(offsets), groups) < 0.05


def test_the_counts_step_is_unbiased_where_30_percent_of_the_genes_rise(rng):
    effects = 2 * np.outer(np.arange(400) < 120, TREATED)
    counts = draw_counts(rng, 2 ** (rng.uniform(7, 12, (400, 1)) + effects))
    assert np.log2(gk.preprocess(counts, "counts").samples["size_factor"]).std() < 0.03


def test_ratios_of_induced_genes_keep_their_shared_rise(rng):
    patterns = np.array([[0, 2, 2, 2, 2, 2], [0, 0, 1, 2, 2, 3], [0, 1, 3, 3, 2, 1]]) - 1.5
    ratios = patterns[np.arange(300) % 3] + rng.normal(0, 0.2, (300, 6))
    assert_array_equal(compute_normalized_logs(gk.read(ratios)).values, ratios)


def test_a_panel_whose_genes_all_covary_weakly_is_normalized(rng):
    logs = rng.normal(8, 2, (400, 1)) + rng.normal(0, 0.1, (400, 8))
    logs += rng.normal(0, 0.15, (400, 2)) @ rng.normal(size=(2, 8))
    logs[:120] += np.repeat([0, 2], 4)
    normalized = compute_normalized_logs(gk.read(logs - logs.mean(axis=0) + 8)).values
    assert abs(normalized[120:, 4:].mean() - normalized[120:, :4].mean()) < 0.05


def test_normalize_rejects_standardized_rows(rng):
    with pytest.raises(gk.InputError, match="before `standardize`"):
        gk.preprocess(rng.normal(size=(50, 6)), "standardize", "normalize")


def test_normalized_logs_equal_the_steps_and_are_not_repeated(rng):
    counts = draw_counts(rng, rng.lognormal(4, 2, (500, 1)) * 2**TREATED)
    intensities = rng.lognormal(8, 2, (500, 1)) * rng.lognormal(TREATED, 0.2, (500, 6))
    for values, steps in (
        (counts, [{"counts": {"method": "stable_genes"}}]),
        (intensities, ["normalize", "log2"]),
    ):
        prepared = gk.preprocess(values, *steps)
        assert_allclose(compute_normalized_logs(gk.read(values)).values, prepared.values)
        assert compute_normalized_logs(prepared).values is prepared.values
    twice = gk.preprocess(counts, {"normalize": {"method": "median"}}, "counts")
    assert_allclose(twice.values, gk.preprocess(counts, {"counts": {"method": "median"}}).values)
    assert_array_equal(twice.cells["read_counts"], counts)


def test_read_counts_follow_later_steps_and_are_stored(rng, write_file):
    counts = draw_counts(rng, rng.lognormal(4, 1, (60, 1)) * 2**TREATED)
    write_file("x.tsv", read_with_sheet(counts, unused=TREATED).to_frame().to_csv(sep="\t"))
    steps = ["counts", {"select": {"drop_samples": ["s0"]}}, "standardize"]
    config = {
        "data": {"matrix": "x.tsv"},
        "preprocess": steps,
        "cluster": {"kmeans": {"algorithm": "kmeans", "k": 2}},
    }
    gk.run(config, out="results")
    data, expected = gk.load("results")["kmeans"].data, gk.preprocess(counts, "counts")
    assert_array_equal(data.cells["read_counts"], counts[:, 1:])
    assert_allclose(data.columns.get("size_factor"), expected.columns.get("size_factor")[1:])
    assert (data.scale, data.normalized) == ("standardized", True)


PUBLIC_SCALES = {
    "cho1998/cho384_raw.tsv": "linear",
    "cho1998/cho384_standardized.tsv": "standardized",
    "cho1998/logcho_237_4class.txt": "log",
    "derisi1997/diauxic_raw_ratios.txt": "linear",
    "galactose/gal205.tsv": "signed log",
    "cohorts/armstrong-2002-v1.tsv.gz": "linear",
    "cohorts/golub-1999-full.tsv.gz": "linear with negatives",
    "cohorts/risinger-2003.tsv.gz": "linear",
    "cohorts/tcga-2012-breast.tsv.gz": "log",
    "cohorts/yan-2013.tsv.gz": "linear",
    "formats/r-tables/counts_vst_norm.csv": "log",
    "rnaseq/airway_salmon_counts.tsv.gz": "counts",
}


def test_value_types_of_public_data_are_detected(public_data_directory):
    assert {
        name: infer_scale(gk.read(public_data_directory / name)) for name in PUBLIC_SCALES
    } == PUBLIC_SCALES


@pytest.mark.slow
def test_airway_agrees_between_estimated_and_whole_counts(public_data_directory):
    options = {"samples": public_data_directory / "rnaseq/airway_samples.tsv", "condition": "dex"}
    calls = []
    for name in "airway_counts", "airway_salmon_counts":
        result = gk.auto(public_data_directory / f"rnaseq/{name}.tsv.gz", subject="cell", **options)
        labels = pd.Series(result.labels, [gene.split(".")[0] for gene in result.ids])
        calls.append(labels[labels > 0])
    first, second = calls[0].align(calls[1], join="inner")
    assert len(first) > 3000 and (first == second).mean() >= 0.99
