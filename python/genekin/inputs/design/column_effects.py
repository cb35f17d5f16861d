"""Measures how many genes depend on a column of the sample sheet that has no role yet."""

from dataclasses import replace

import numpy as np

from genekin.data.dataset import Dataset
from genekin.inputs.design.factors import Design, combine_codes, is_nested
from genekin.inputs.design.gene_tests import run_covariate_test, run_gene_tests
from genekin.runtime.arrays import BoolArray, Floats, IntArray

# A column matters if this many genes, and this fraction of them, depend on it at this FDR. The
# fraction exceeds that of the sex chromosomes' genes, which change no clustering of genes.
_MAX_FDR, _MIN_GENE_COUNT, _MIN_GENE_FRACTION = 0.01, 5, 0.002
# The FDR at which a gene counts as differing among the groups.
_GROUP_FDR = 0.05


def is_material(gene_count: int, logs: Dataset) -> bool:
    """Return whether `gene_count` genes are enough for a column to matter."""
    return gene_count >= max(_MIN_GENE_COUNT, _MIN_GENE_FRACTION * logs.shape[0])


def count_explained_genes(logs: Dataset, codes: IntArray, design: Design) -> int:
    """Count the genes that depend on a factor, beyond the terms of `design`."""
    known = combine_codes(design.group, design.batch)
    extended = Design(codes, 0 * codes, known, design.subject, design.covariates)
    # A level with one sample would only measure how far that sample lies from the others.
    has_two_replicated_levels = np.count_nonzero(np.bincount(codes) > 1) > 1
    if not (extended.has_replicates and has_two_replicated_levels) or is_nested(known, codes):
        return 0
    return int((run_gene_tests(logs, design=extended).q <= _MAX_FDR).sum())


def find_dependent_genes(logs: Dataset, covariate: Floats, design: Design) -> BoolArray:
    """Return the mask of the genes with a slope on `covariate`, beside the terms of `design`."""
    return run_covariate_test(logs, design, covariate) <= _MAX_FDR


def find_lost_genes(logs: Dataset, covariate: Floats, design: Design) -> BoolArray:
    """Return the mask of the genes that differ among the groups only without `covariate`."""
    adjusted = replace(design, covariates=(*design.covariates, covariate))
    before, after = (run_gene_tests(logs, design=d).q <= _GROUP_FDR for d in (design, adjusted))
    return np.asarray(before & ~after)
