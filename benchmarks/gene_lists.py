"""Measures how often normalization treats one-way gene lists and gene panels correctly.

Usage: python benchmarks/gene_lists.py [SEED] [DIRECTORY] [COHORT_DIRECTORY]

DIRECTORY has airway_counts.tsv.gz, fission_counts.tsv.gz and their sample sheets.
COHORT_DIRECTORY has NAME.tsv.gz and NAME.labels.tsv for each name in COHORTS.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import genekin as gk
from genekin.plugin import compute_normalized_logs

GENE_COUNT = 400
# The largest acceptable SD of the remaining offsets, in log2. It is half the simulated noise SD.
MAX_ERROR = 0.125
LIST_FRACTIONS = (1, 0), (0.85, 0.15), (0.8, 0), (0.68, 0.12)
PANEL_FRACTIONS = (0.3, 0), (0.15, 0), (0.1, 0.1), (0, 0)
COHORTS = "kohlmann-2008-mile", "nakayama-2007", "golub-1999-full", "bredel-2005", "vantveer-2002"
COHORT_GROUP_SIZE = 6
METHODS = "none", "median", "stable_genes", "residual"


def simulate_matrices(rng):
    """Yield the kind, the normalized logs and the groups of each simulated matrix."""
    ranks = np.arange(GENE_COUNT) / GENE_COUNT
    for sizes, (rising, falling) in itertools.product(
        [(3, 3), (2, 5), (6, 6)], LIST_FRACTIONS + PANEL_FRACTIONS
    ):
        groups = np.repeat([0, 1], sizes)
        signs = np.select([ranks < rising, ranks < rising + falling], [1, -1], 0)
        for amplitudes in 2, rng.uniform(1, 3, GENE_COUNT), 1 + rng.exponential(0.7, GENE_COUNT):
            effects = np.outer(signs * amplitudes, groups)
            logs = rng.normal(8, 2, (GENE_COUNT, 1)) + rng.normal(effects, 0.25)
            kind = "list, varied amplitudes" if np.ndim(amplitudes) else "list, one amplitude"
            yield f"simulated {kind if rising > 0.5 else 'panel'}", logs, groups


def read_counts(directory):
    """Yield the log2 values and the groups of two-group comparisons of public counts."""
    for name, query, column in [
        ("airway", "dex == dex", "dex"),
        ("fission", "strain == 'wt' and minute in (0, 30)", "minute"),
        ("fission", "strain == 'wt' and minute in (0, 180)", "minute"),
    ]:
        sheet = pd.read_csv(directory / f"{name}_samples.tsv", sep="\t", index_col=0).query(query)
        counts = gk.read(directory / f"{name}_counts.tsv.gz").to_frame()[sheet.index].to_numpy()
        yield np.log2(counts[counts.mean(axis=1) > 20] + 0.5), pd.factorize(sheet[column])[0]


def read_cohorts(directory):
    """Yield the logs and the groups of the first samples of each cohort's two largest classes."""
    for name in COHORTS:
        classes = pd.read_csv(directory / f"{name}.labels.tsv", sep="\t", index_col=0)["class"]
        classes = classes[classes.isin(classes.value_counts().index[:2])]
        classes = classes.groupby(classes).head(COHORT_GROUP_SIZE)
        values = gk.read(directory / f"{name}.tsv.gz").to_frame()[classes.index].dropna().to_numpy()
        if values.max() > 100:
            values = np.log2(values[(values > 10).all(axis=1)])
        yield values, pd.factorize(classes)[0]


def select_matrices(rng, source, comparisons):
    """Yield lists and random panels from each of the `comparisons`."""
    for raw_logs, groups in comparisons:
        logs = raw_logs - np.median(raw_logs - raw_logs.mean(axis=1, keepdims=True), axis=0)
        first, second = logs[:, groups == 0], logs[:, groups == 1]
        changes = second.mean(axis=1) - first.mean(axis=1)
        p = stats.ttest_ind(first, second, axis=1).pvalue
        for is_selected, sign, opposite_fraction in itertools.product(
            [p < 0.01, (p < 0.05) & (np.abs(changes) > 0.7)], [1, -1], [0, 0.15]
        ):
            genes, others = (
                rng.permutation(np.flatnonzero(is_selected & (direction * changes > 0)))[:300]
                for direction in (sign, -sign)
            )
            if len(genes) >= 20:
                genes = [*genes, *others[: int(opposite_fraction * len(genes))]]
                yield f"{source} list", logs[genes], groups
        for gene_count in 100, 500, min(2000, len(logs)):
            yield f"{source} panel", rng.choice(logs, gene_count, replace=False), groups


def classify_outcome(logs, offsets, groups, method=None):
    """Return `right`, `stopped` or `wrong`. `groups` is `None` if there is no sample sheet."""
    frame = pd.DataFrame(logs + offsets).add_prefix("s").add_prefix("g", axis=0)
    sheet = None if groups is None else pd.DataFrame({"condition": groups}, frame.columns)
    data = gk.read(frame, samples=sheet)
    try:
        normalized = compute_normalized_logs(data, "log", method, strict=True).values
    except gk.InputError:
        return "stopped"
    return "right" if (normalized - logs)[0].std() <= MAX_ERROR else "wrong"


def main(seed=0, directory=None, cohort_directory=None):
    rng, rows = np.random.default_rng(int(seed)), []
    matrices = list(simulate_matrices(rng))
    if directory:
        matrices += select_matrices(rng, "RNA-seq", read_counts(Path(directory)))
    if cohort_directory:
        # A separate generator leaves the other matrices and their offsets as they are.
        cohorts = read_cohorts(Path(cohort_directory))
        matrices += select_matrices(rng.spawn(1)[0], "cohort", cohorts)
    for kind, logs, groups in matrices:
        offsets = {"none": 0, "random": rng.normal(0, 0.4, len(groups))}
        if "panel" in kind:
            offsets["by group"] = rng.choice([-1, 1]) * rng.uniform(0.4, 1.2) * groups
        for (name, values), has_sheet in itertools.product(offsets.items(), [True, False]):
            case = logs, values, groups if has_sheet else None
            rows.append((kind, name, has_sheet, classify_outcome(*case)))
            # The oracle knows the true offsets, and selects the best method for each matrix.
            if any(classify_outcome(*case, method) == "right" for method in METHODS):
                rows.append((kind, name, has_sheet, "oracle right"))
    table = pd.DataFrame(rows, columns=["kind", "offsets", "has_sheet", "outcome"])
    print(table.value_counts().unstack(["has_sheet", "outcome"], 0).sort_index(axis=1).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
