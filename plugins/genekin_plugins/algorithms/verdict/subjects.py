"""Judges repeated samples by their subjects, which are the independent units."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.verdict.decision import Judgement
from genekin_plugins.algorithms.verdict.space import Space

_MIN_SUBJECT_COUNT = 10
# The fraction of samples that are in the same cluster as most samples of their subject.
_MIN_INTACT_FRACTION = 0.9


def judge_subjects(
    judgement: Judgement,
    values: Floats,
    subjects: IntArray,
    judge_rows: Callable[[Floats], tuple[Space, Judgement]],
) -> Judgement:
    """Return the distinct clusters of the subjects' means, if there are fewer than in `judgement`.

    The samples of one subject are a dense spot, so a few similar subjects pass for a cluster, and
    each subject does if it has several samples. That applies only if the clusters keep the subjects
    whole. `values` and the codes `subjects` are in the row order of `judgement`.
    """
    subject_count = int(subjects.max()) + 1
    if judgement.structure != "distinct" or not _MIN_SUBJECT_COUNT <= subject_count < len(subjects):
        return judgement
    labels = judgement.levels[judgement.k]
    counts = np.zeros((subject_count, labels.max() + 1), int)
    np.add.at(counts, (subjects, labels), 1)
    if counts.max(axis=1).sum() < _MIN_INTACT_FRACTION * len(subjects):
        return judgement
    space, coarser = judge_rows(kernel.compute_cluster_means(values, subjects))
    if coarser.structure != "distinct" or coarser.k >= judgement.k:
        return judgement
    indices = np.argsort(space.row_order)[subjects]
    levels = {k: cut[indices] for k, cut in coarser.levels.items()}
    return replace(
        coarser,
        basis=f"is the number of separate peaks among the means of the {subject_count:,} subjects",
        is_background=coarser.is_background[indices],
        levels=dict(sorted(({judgement.k: labels} | levels).items())),
        confidence=None if coarser.confidence is None else coarser.confidence[indices],
    )
