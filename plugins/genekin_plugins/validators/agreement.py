"""Scores the agreement with known classes, by pair counts and by mutual information."""

import math

import numpy as np
import pandas as pd

from genekin.kernel import compute_information_scores, compute_pair_scores
from genekin.plugin import (
    Assessment,
    AxisMetadata,
    BoolArray,
    IntArray,
    Measure,
    Settings,
    StringArray,
    Study,
    Validator,
    format_count,
)


def encode_known_classes(rows: AxisMetadata) -> tuple[BoolArray, IntArray, StringArray]:
    """Return the mask of rows with a known class, their class codes, and the class names.

    The mask covers all input rows, so that excluded rows count against a result.
    """
    has_class = rows.fields["class"] != ""
    return has_class, *pd.factorize(rows.fields["class"][has_class], sort=True)


def assess(study: Study, _: Settings) -> Assessment:
    rows = study.data.rows
    has_class, class_codes, class_names = encode_known_classes(rows)
    scores, tables = {}, []
    for k, fit in study.fits.items():
        labels = rows.expand_to_input(fit.labels, -1)[has_class]
        scores[k] = (
            compute_pair_scores(class_codes, labels)
            | compute_information_scores(class_codes, labels)
            if len(labels) > 1
            else {"adjusted_rand": math.nan}
        )
        pair_codes, counts = np.unique(
            (labels + 1) * len(class_names) + class_codes, return_counts=True
        )
        clusters, class_indices = np.divmod(pair_codes, max(len(class_names), 1))
        tables.append(
            pd.DataFrame(
                {"k": k, "cluster": clusters, "class": class_names[class_indices], "rows": counts}
            )
        )
    notes = []
    if unclassified_count := int((~has_class).sum()):
        notes.append(
            f"{format_count(unclassified_count, 'row')} of {rows.size:,} "
            "had no known class and were "
            "not scored"
        )
    return Assessment(scores, {"classes_by_cluster": pd.concat(tables, ignore_index=True)}, notes)


PLUGIN = Validator(
    "agreement",
    assess,
    classes=True,
    measures=[
        Measure("adjusted_rand", "highest", "adjusted Rand index"),
        Measure("ami", "highest", "adjusted mutual information"),
    ],
    title="agreement with known classes",
    summary="Agreement with known classes: adjusted Rand, Rand, Jaccard, pair counts, NMI and AMI.",
    cite=[
        "Hubert and Arabie 1985, Journal of Classification 2:193",
        "Vinh, Epps and Bailey 2010, Journal of Machine Learning Research 11:2837",
    ],
)
