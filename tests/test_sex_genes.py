"""The genes that sex determines must not split the subtypes of a cohort."""

import numpy as np
import pandas as pd
import pytest

import genekin as gk

pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")

SAMPLE_COUNT, SEX_GENE_COUNT = 60, 12
SUBTYPES = np.arange(SAMPLE_COUNT) % 3
IS_MALE = np.arange(SAMPLE_COUNT) % 2 == 0
SEXES = np.where(IS_MALE, "Male", "Female")


def simulate_cohort(marker="g0", sex_gene_count=SEX_GENE_COUNT, subtype_effect=1.3):
    rng = np.random.default_rng(0)
    values = rng.normal(8, 2, (1200, 1)) + rng.normal(0, 0.5, (1200, SAMPLE_COUNT))
    values[0] -= 6 * IS_MALE
    values[1:sex_gene_count] += 6 * IS_MALE
    values[200:380] += subtype_effect * (np.repeat([0, 1, 2], 60)[:, None] == SUBTYPES)
    return pd.DataFrame(values).add_prefix("s").add_prefix("g", axis=0).rename({"g0": marker})


def list_excluded_indices(frame, **sheet_columns):
    sheet = pd.DataFrame({"sample": frame.columns, "site": "a", **sheet_columns})
    data = gk.preprocess(gk.read(frame, samples=sheet), "exclude_sex_genes")
    return sorted(frame.index.get_indexer(data.ledger["id"]))


def test_auto_finds_the_subtypes_of_a_mixed_cohort():
    result = gk.auto(simulate_cohort("XIST"), axis="samples")
    assert gk.score(result.labels, SUBTYPES)["adjusted_rand"] == 1
    assert any("12 genes determined by sex (XIST" in decision for decision in result.decisions)


def test_sex_alone_gives_no_clusters_unless_it_is_the_condition():
    frame = simulate_cohort(subtype_effect=0)
    sheet = pd.DataFrame({"sample": frame.columns, "gender": SEXES})
    assert gk.auto(frame, samples=sheet, axis="samples").verdict.structure == "noise"
    result = gk.auto(frame, samples=sheet, axis="samples", condition="gender")
    assert gk.score(result.labels, SEXES)["adjusted_rand"] == 1


@pytest.mark.parametrize("marker", ["Xist", "ENSG00000229807.13", "ENSMUSG00000086503|Xist"])
def test_a_marker_gives_the_sex(marker):
    assert list_excluded_indices(simulate_cohort(marker)) == list(range(SEX_GENE_COUNT))


def test_missing_values_missing_labels_and_constant_genes_are_tolerated():
    frame = simulate_cohort()
    frame = frame.mask(np.random.default_rng(1).random(frame.shape) < 0.1)
    frame.iloc[500], frame.iloc[501, 2:] = 7.1, np.nan
    labels = ["unknown", None, *(label[0] for label in SEXES[2:])]
    assert list_excluded_indices(frame, sex=labels) == list(range(SEX_GENE_COUNT))


def test_other_structure_is_retained():
    assert list_excluded_indices(simulate_cohort()) == []
    assert list_excluded_indices(simulate_cohort("XIST-AS1")) == []
    assert list_excluded_indices(simulate_cohort("XIST").loc[:, IS_MALE]) == []
    assert list_excluded_indices(simulate_cohort(sex_gene_count=100), sex=SEXES) == []
