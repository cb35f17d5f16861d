import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

import genekin as gk

GENE_COUNT = 200
IDS = [f"g{index}" for index in range(GENE_COUNT)]
GENE_SETS = {"pathway": IDS[:20], "everything": IDS}


def build_values():
    """Return 40 variable genes, 160 nearly flat ones, all expressed."""
    values = np.random.default_rng(0).normal(8, 0.05, (GENE_COUNT, 6))
    values[:40:2, :3] += 3
    values[1:40:2, 3:] += 3
    return values


def run_enrichment(values, *steps, algorithm_settings=(), **settings):
    data = gk.preprocess(gk.Dataset.of(values, IDS), *steps)
    result = gk.cluster(data, "hierarchical", k=2, **dict(algorithm_settings))
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=GENE_SETS, **settings)
    return result, table[table["term"] == "pathway"]


def test_default_background_includes_unselected_genes():
    result, table = run_enrichment(build_values(), {"select": {"genes": IDS[:40]}}, "standardize")
    assert table[["overlap", "term_size", "background"]].to_numpy().tolist() == [[10, 20, 200]] * 2
    assert np.allclose(table["p"], hypergeom.sf(9, 200, 20, 20), rtol=1e-9, atol=0)
    scores = gk.validate(result, "enrichment", gene_sets=GENE_SETS).set_index("measure")["value"]
    assert list(scores[["matched", "enriched_sets", "enriched_clusters"]]) == [1, 1, 2]


@pytest.mark.parametrize("background", ["all", "assigned"])
def test_other_backgrounds_have_only_clustered_genes(background):
    _, table = run_enrichment(
        build_values(), {"select": {"genes": IDS[:40]}}, background=background
    )
    assert set(table["background"]) == {40}


@pytest.mark.parametrize("steps", [["standardize"], [], [{"select": {"genes": IDS[:40]}}]])
def test_constant_genes_count_but_undetected_genes_do_not(steps):
    values = build_values()
    values[100:110], values[110:117], values[117:120] = 8, 0, np.nan
    _, table = run_enrichment(values, *steps, algorithm_settings={"metric": "pearson"})
    assert set(table["background"]) == {190}


def test_genes_filtered_by_level_or_missing_values_do_not_count():
    values = build_values()
    values[100:130] -= 6
    values[130:135, :4] = np.nan
    steps = {"filter": {"min_level": 4, "max_missing": 0.5}}, {"select": {"genes": IDS[:40]}}
    assert set(run_enrichment(values, *steps)[1]["background"]) == {165}


@pytest.mark.parametrize(
    "rule", [{"min_variance": 1}, {"min_fold_change": 2}, {"top_variable": 40}, {"max_fdr": 1e-4}]
)
def test_genes_filtered_as_flat_count(rule):
    values = build_values()
    values[100:130] -= 6
    sample_sheet = pd.DataFrame({"sample": list("abcdef"), "condition": list("xxxyyy")})
    data = gk.read(pd.DataFrame(values, IDS, list("abcdef")), samples=sample_sheet)
    data = gk.preprocess(data, {"filter": {"min_level": 4, "scale": "log2", **rule}})
    result = gk.cluster(data, "kmeans", k=2)
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=GENE_SETS)
    assert (data.shape[0], set(table["background"])) == (40, {170})


def draw_counts_with_weak_genes():
    """Return the counts of `build_values`, with a mean count of 1 in the last 80 genes."""
    rng = np.random.default_rng(0)
    means = 2 ** (build_values() + rng.uniform(-1, 1, (GENE_COUNT, 1)))
    means[120:], means[0, 3:] = 1, 0
    return rng.poisson(means)


@pytest.mark.parametrize(
    "value_type", ["counts", "stabilized", "tpm", "log_tpm", "log_intensities"]
)
def test_weakly_expressed_unselected_genes_do_not_count(value_type):
    counts = draw_counts_with_weak_genes()
    tpm = counts / 11.3
    values = {
        "tpm": tpm,
        "log_tpm": np.log2(tpm + 1),
        "log_intensities": np.log2(counts + 4.5 + 100 * (np.arange(GENE_COUNT) == 0)[:, None]),
    }.get(value_type, counts)
    steps = ["counts"] * (value_type == "stabilized")
    _, table = run_enrichment(values, *steps, {"select": {"genes": IDS[:40]}})
    assert set(table["background"]) == {120}


@pytest.mark.parametrize(
    "steps",
    [
        [{"filter": {"min_variance": 10_000}}],
        [{"filter": {"top_variable": 40}}],
        ["counts", {"filter": {"min_fold_change": 4}}],
        ["counts", {"filter": {"max_fdr": 1e-4}}],
        ["counts", "center", {"select": {"genes": IDS[:40]}}],
    ],
)
def test_weakly_expressed_genes_do_not_count_after_any_step(steps):
    sample_sheet = pd.DataFrame({"sample": list("abcdef"), "condition": list("xxxyyy")})
    frame = pd.DataFrame(draw_counts_with_weak_genes(), IDS, list("abcdef"))
    data = gk.preprocess(gk.read(frame, samples=sample_sheet), *steps)
    assert set(data.rows.include_expressed().ids) == set(IDS[:120])


def simulate_responses(rng, noise_sds):
    """Return logs of 3,000 genes of ascending level, 30% of which respond; and the gene sets."""
    levels, signs = np.linspace(4, 14, 3000), rng.choice([0, 1, -1], 3000, p=[0.7, 0.15, 0.15])
    values = levels[:, None] + np.outer(signs, [-0.5] * 4 + [0.5] * 4)
    values += rng.normal(size=values.shape) * noise_sds[:, None]
    ids = np.array([f"g{index}" for index in range(3000)])
    sample_sheet = pd.DataFrame({"sample": list("abcdefgh"), "condition": list("xxxxyyyy")})
    gene_sets = {
        "abundant": list(ids[-400:]),
        "induced": [*ids[signs == 1][::10], *ids[::60]],
        "everything": list(ids),
    }
    return gk.read(pd.DataFrame(values, ids, list("abcdefgh")), samples=sample_sheet), gene_sets


def compute_hypergeometric_tails(table):
    sizes = (table[name] for name in ("background", "term_size", "cluster_size"))
    return hypergeom.sf(table["overlap"] - 1, *sizes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("steps", [["standardize"], []])
def test_abundant_genes_are_not_enriched_for_passing_a_test_more_easily(seed, steps):
    data, gene_sets = simulate_responses(np.random.default_rng(seed), np.geomspace(1.5, 0.15, 3000))
    data = gk.preprocess(data, {"filter": {"max_fdr": 0.05}}, *steps)
    result = gk.cluster(data, "hierarchical", k=2, metric="pearson")
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=gene_sets)
    assert compute_hypergeometric_tails(table[table["term"] == "abundant"]).min() < 1e-4
    assert list(table.loc[table["q"] <= 0.05, "term"]) == ["induced"]


def test_p_values_are_hypergeometric_if_membership_is_independent_of_the_level():
    data, gene_sets = simulate_responses(np.random.default_rng(0), np.full(3000, 0.3))
    data = gk.preprocess(data, {"filter": {"max_fdr": 0.05}}, "standardize")
    result = gk.cluster(data, "kmeans", k=2)
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=gene_sets)
    assert np.allclose(table["p"], compute_hypergeometric_tails(table), rtol=1e-9, atol=0)


def test_clusters_of_levels_are_enriched_for_abundant_genes():
    data, gene_sets = simulate_responses(np.random.default_rng(0), np.full(3000, 0.3))
    result = gk.cluster(data, "kmeans", k=3)
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=gene_sets)
    assert np.allclose(table["p"], compute_hypergeometric_tails(table), rtol=1e-9, atol=0)
    assert list(table.loc[table["q"] <= 0.05, "term"]) == ["abundant"]


def test_background_survives_loading(tmp_path):
    pd.DataFrame(build_values(), IDS, list("abcdef")).to_csv(tmp_path / "m.csv")
    config = {
        "data": {"matrix": tmp_path / "m.csv"},
        "preprocess": [{"select": {"genes": IDS[:40]}}],
        "cluster": {"first": {"algorithm": "kmeans", "k": 2}},
    }
    result = gk.load(gk.run(config, tmp_path / "out").path)["first"]
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=GENE_SETS)
    assert set(table["background"]) == {200}
