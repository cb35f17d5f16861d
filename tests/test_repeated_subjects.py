"""The verdict on cohorts with several samples of each subject."""

import numpy as np
import pandas as pd
import pytest

import genekin as gk


def cluster_cohort(subtype_count, subject_count, repeat_count, order=slice(None)):
    rng = np.random.default_rng(1)
    subjects = np.repeat(np.arange(subject_count), repeat_count)
    subtypes = subjects % subtype_count
    values = rng.normal(0, 0.5, (800, subject_count))[:, subjects]
    values[:150] += 1.5 * (np.repeat([0, 1, 2], 50)[:, None] == subtypes)
    frame = pd.DataFrame(values + rng.normal(0, 0.2, values.shape)).add_prefix("s")
    sheet = pd.DataFrame({"sample": frame.columns, "subject": [f"p{s}" for s in subjects]})
    data = gk.preprocess(gk.read(frame.iloc[:, order], samples=sheet), "center")
    return gk.cluster(data, "auto", axis="samples"), subtypes, subjects


@pytest.mark.parametrize(("subject_count", "repeat_count"), [(24, 4), (45, 2)])
def test_subtypes_are_found_among_the_subjects(subject_count, repeat_count):
    result, subtypes, _ = cluster_cohort(3, subject_count, repeat_count)
    assert gk.score(result.labels, subtypes)["adjusted_rand"] == 1


def test_subjects_remain_a_level_in_any_column_order():
    result, _, subjects = cluster_cohort(3, 24, 4)
    assert result.verdict.levels == [3, 24]
    assert gk.score(result.at(24).labels, subjects)["adjusted_rand"] == 1
    reversed_result = cluster_cohort(3, 24, 4, slice(None, None, -1))[0]
    assert reversed_result.labels[::-1].tolist() == result.labels.tolist()


def test_without_subtypes_the_subjects_are_the_clusters():
    result, _, subjects = cluster_cohort(1, 24, 4)
    assert gk.score(result.labels, subjects)["adjusted_rand"] == 1
