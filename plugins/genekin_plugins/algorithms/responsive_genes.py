"""Return the genes that pass the moderated test as one cluster, or the verdict that none does."""

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.plugin import (
    Algorithm,
    Fit,
    Hypothesis,
    InputError,
    Matrix,
    Settings,
    Verdict,
    format_count,
    run_gene_tests,
)

_EFFECTS = {
    "any": "among the conditions or times",
    "condition": "between the conditions",
    "time": "over time",
    "interaction": "between the conditions in the course over time",
}


class ResponsiveGenes(Settings):
    test: Hypothesis = "any"
    """The terms to test, as in the step `filter`."""
    max_fdr: float = Field(0.05, gt=0, le=1)
    """The false discovery rate at which a gene passes."""


def check_axis(data: Matrix, _: ResponsiveGenes) -> None:
    if data.axis != "genes":
        raise InputError("responsive_genes tests genes. Use `axis: genes`.")


def fit(data: Matrix, settings: ResponsiveGenes, k: None, rng: np.random.Generator) -> Fit:
    tests = run_gene_tests(data, settings.test)
    labels = np.where(tests.q <= settings.max_fdr, 0, -1)
    is_variance_test = settings.test == "any" and not tests.strata
    effect = (
        "among the samples by more than most genes do"
        if is_variance_test
        else _EFFECTS[settings.test]
    )
    claim = f"{effect}, at a false discovery rate of {100 * settings.max_fdr:g}%."
    if gene_count := int((labels == 0).sum()):
        verdict = Verdict(
            "distinct", 1, f"{format_count(gene_count, 'gene')} found to differ {claim}"
        )
    else:
        verdict = Verdict("noise", 0, f"No gene differs {claim}")
    table = pd.DataFrame({"row": np.arange(len(labels)), "cluster": labels, **tests.columns})
    return Fit(
        labels,
        confidence=1 - np.nan_to_num(tests.q, nan=1),
        relative=True,
        tables={"genes": table},
        verdict=verdict,
    )


PLUGIN = Algorithm(
    "responsive_genes",
    fit,
    ResponsiveGenes,
    k="never",
    missing=True,
    check=check_axis,
    title="a moderated F test in a linear model",
    summary="One cluster of the genes that depend on the condition or time, with each gene's q.",
    cite=["Smyth 2004, Statistical Applications in Genetics and Molecular Biology 3:3"],
)
