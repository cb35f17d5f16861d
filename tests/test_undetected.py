"""Proteins that are `NA` in all replicates of a condition."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import genekin as gk


def draw_proteins(seed, absent_count, *, is_censored=True, group_sizes=(3, 3), missing_rate=0.1):
    """Return 1,000 log intensities; the first `absent_count` are measured only in group 0."""
    rng, groups = np.random.default_rng(seed), np.repeat(range(len(group_sizes)), group_sizes)
    logs = rng.normal(25, 2, (1000, 1)) + rng.normal(0, 0.25, (1000, len(groups)))
    logs[:absent_count] += rng.uniform(25, 28, (absent_count, 1)) - logs[:absent_count, :1]
    limit = np.quantile(logs, missing_rate)
    is_missing = rng.random(logs.shape) < (
        expit(2 * (limit - logs)) if is_censored else missing_rate
    )
    is_missing[:absent_count] = groups > 0
    frame = pd.DataFrame(np.where(is_missing, np.nan, logs)).add_prefix("s").add_prefix("p", axis=0)
    return frame, pd.DataFrame({"condition": np.array(list("abc"))[groups]}, frame.columns)


@pytest.mark.parametrize("is_linear", [False, True])
def test_an_absent_protein_is_called(is_linear):
    frame, sample_sheet = draw_proteins(0, 30)
    labels = gk.auto(2**frame if is_linear else frame, samples=sample_sheet).labels
    assert np.all(labels[:30] == 2) and np.count_nonzero(labels[30:]) <= 4


def test_a_protein_of_one_condition_among_three_is_tested():
    frame, sample_sheet = draw_proteins(0, 30, group_sizes=(3, 3, 3))
    table = gk.test_genes(gk.read(frame, samples=sample_sheet))[:30]
    assert (table["q"] < 0.05).all() and (table["log2_fold_change"] < -2).all()
    assert gk.auto(frame, samples=sample_sheet).used[:30].all()


@pytest.mark.parametrize("is_censored", [False, True])
@pytest.mark.parametrize("group_sizes", [(2, 2), (3, 3), (4, 4, 4)])
def test_dropouts_are_not_filled(is_censored, group_sizes):
    for seed, missing_rate in enumerate([0.02, 0.1, 0.3]):
        frame, sample_sheet = draw_proteins(
            seed, 0, is_censored=is_censored, group_sizes=group_sizes, missing_rate=missing_rate
        )
        filled = gk.preprocess(gk.read(frame, samples=sample_sheet), "fill_undetected")
        filled_count = (np.isnan(filled.values) != frame.isna().to_numpy()).any(axis=1).sum()
        # The FDR admits an occasional protein at the detection limit.
        assert filled_count <= 2 * is_censored


def test_missing_values_that_do_not_depend_on_intensity_stay_missing():
    frame, sample_sheet = draw_proteins(0, 30, is_censored=False)
    assert gk.test_genes(gk.read(frame, samples=sample_sheet))["q"][:30].isna().all()
