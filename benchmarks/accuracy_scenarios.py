"""Simulates whole experiments with a known truth: the scenario grid and the widened grid."""

import itertools
import zlib
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from genekin.runtime.arrays import Floats, IntArray

DESIGNS = ("two_conditions", "time_course", "unreplicated", "cohort")
TRUTHS = ("nothing", "planted")
NUISANCES = ("none", "depth", "batch", "subjects", "bad_sample")
VALUE_TYPES = ("counts", "fractional", "no_zero", "log2")
WIDENED_VALUE_TYPES = ("tpm", "log10", "missing_zeros")
VARIANTS = ("fewer_replicates", "weaker_effects", "20000_genes")

# The number of groups and of samples in each: by default, and with fewer replicates.
_LAYOUTS = {
    "two_conditions": ((2, 4), (2, 2)),
    "time_course": ((6, 3), (6, 2)),
    "unreplicated": ((12, 1), (8, 1)),
    "cohort": ((3, 12), (3, 5)),
}
_HOURS = np.array([0, 1, 2, 4, 8, 24])
_MIN_PLANTED_COUNT = 30


@dataclass(frozen=True)
class Scenario:
    """One combination of the grid's factors."""

    design: str
    truth: str
    nuisance: str
    value_type: str
    variant: str = "standard"

    @property
    def name(self) -> str:
        return "/".join(asdict(self).values())

    @property
    def axis(self) -> str:
        return "samples" if self.design == "cohort" else "genes"


@dataclass(frozen=True)
class Experiment:
    """The input of `gk.auto`, and the expected class of each clustered row (0 for a flat gene)."""

    matrix: pd.DataFrame
    sample_sheet: pd.DataFrame | None
    expected_labels: IntArray
    bad_sample: int | None


def build_grid() -> list[Scenario]:
    """Return every combination. Subjects need repeated measures, which two designs lack."""
    return [
        Scenario(design, truth, nuisance, value_type)
        for design, truth, nuisance, value_type in itertools.product(
            DESIGNS, TRUTHS, NUISANCES, VALUE_TYPES
        )
        if nuisance != "subjects" or design in ("two_conditions", "time_course")
    ]


def build_widened_grid() -> list[Scenario]:
    """Return each design, truth and nuisance with each further value type and each variant."""
    scenarios = []
    for index, base in enumerate(build_grid()[:: len(VALUE_TYPES)]):
        scenarios += [replace(base, value_type=value_type) for value_type in WIDENED_VALUE_TYPES]
        scenarios += [
            replace(base, variant=variant, value_type=VALUE_TYPES[(index + shift) % 4])
            for shift, variant in enumerate(VARIANTS)
        ]
    return scenarios


def simulate_experiment(scenario: Scenario, seed: int, gene_count: int = 2000) -> Experiment:
    """Draw negative-binomial counts. The draw depends on `seed` and the scenario's name alone."""
    rng = np.random.default_rng([seed, zlib.crc32(scenario.name.encode())])
    gene_count = 20_000 if scenario.variant == "20000_genes" else gene_count
    group_count, group_size = _LAYOUTS[scenario.design][scenario.variant == "fewer_replicates"]
    groups = np.repeat(np.arange(group_count), group_size)
    baselines = rng.normal(7, 2.5, gene_count)
    # Silent genes give the zeros of a real count table.
    baselines[rng.random(gene_count) < 0.05] = -1
    gene_labels, effects = _draw_effects(scenario, baselines, group_count, rng)
    log_means = baselines[:, None] + effects[:, groups] + rng.normal(0, 0.2, len(groups))

    sample_sheet: dict[str, object] = {}
    if scenario.design == "two_conditions":
        sample_sheet["condition"] = np.array(["control", "treated"])[groups]
    elif scenario.design == "time_course":
        sample_sheet["time"] = _HOURS[groups]
    bad_sample = None
    if scenario.nuisance == "depth":
        log_means += 1.5 * groups / (group_count - 1)
    elif scenario.nuisance == "batch":
        batches = _assign_batches(len(groups), group_size)
        is_affected = rng.random((gene_count, 1)) < 0.3
        log_means += is_affected * rng.normal(0, 1.2, (gene_count, 1)) * batches
        sample_sheet["batch"] = np.array(["A", "B"])[batches]
    elif scenario.nuisance == "subjects":
        subjects = np.tile(np.arange(group_size), group_count)
        log_means += rng.normal(0, 0.8, (gene_count, group_size))[:, subjects]
        sample_sheet["donor"] = [f"d{subject}" for subject in subjects]
    elif scenario.nuisance == "bad_sample":
        bad_sample = int(rng.integers(len(groups)))
        log_means[:, bad_sample] += rng.normal(0, 1.5, gene_count)

    dispersions = rng.lognormal(np.log(0.03), 0.4, (gene_count, 1))
    counts = rng.poisson(rng.gamma(1 / dispersions, 2**log_means * dispersions))
    samples = [f"s{index}" for index in range(len(groups))]
    genes = [f"g{index}" for index in range(gene_count)]
    matrix = pd.DataFrame(_convert_counts(counts, scenario.value_type, rng), genes, samples)
    if scenario.value_type == "no_zero":
        has_no_zero = (counts > 0).all(axis=1)
        matrix, gene_labels = matrix[has_no_zero], gene_labels[has_no_zero]
    return Experiment(
        matrix,
        pd.DataFrame(sample_sheet, index=samples) if sample_sheet else None,
        groups + 1 if scenario.axis == "samples" else gene_labels,
        bad_sample,
    )


def _draw_effects(
    scenario: Scenario, baselines: Floats, group_count: int, rng: np.random.Generator
) -> tuple[IntArray, Floats]:
    """Return each gene's class, and its log2 effect in each group."""
    labels = np.zeros(len(baselines), int)
    if scenario.truth == "nothing":
        return labels, np.zeros((len(baselines), group_count))
    if scenario.design == "two_conditions":
        patterns, weights = np.array([[0.0, 1], [0, -1]]), [0.7, 0.3]
    elif scenario.design == "cohort":
        patterns, weights = np.eye(group_count), None
    else:
        patterns, weights = _draw_patterns(int(rng.integers(3, 6)), group_count, rng), None
    # No method can assign a gene that has hardly any reads.
    candidates = np.flatnonzero(baselines > np.log2(_MIN_PLANTED_COUNT))
    planted = rng.choice(candidates, int(rng.uniform(0.05, 0.2) * len(baselines)), replace=False)
    labels[planted] = 1 + rng.choice(len(patterns), len(planted), p=weights)
    log2_fold_change = 1.25 if scenario.variant == "weaker_effects" else 2.0
    amplitudes = log2_fold_change * rng.uniform(0.8, 1.2, (len(baselines), 1))
    return labels, amplitudes * np.vstack([np.zeros(group_count), patterns])[labels]


def _draw_patterns(pattern_count: int, group_count: int, rng: np.random.Generator) -> Floats:
    """Return profiles with the SD of a step of height 1, and correlations under 0.5."""
    while True:
        patterns = rng.normal(size=(pattern_count, group_count))
        if np.triu(np.corrcoef(patterns), 1).max() < 0.5:
            patterns -= patterns.mean(axis=1, keepdims=True)
            return np.asarray(0.5 * patterns / patterns.std(axis=1, keepdims=True))


def _assign_batches(sample_count: int, group_size: int) -> IntArray:
    """Return two batches that mostly follow the order of the groups."""
    batches = (np.arange(sample_count) >= sample_count / 2).astype(int)
    # With two samples in each of two groups, a second exchange would remove the confounding.
    exchanged = np.arange(0, sample_count, max(group_size, 4))
    batches[exchanged] = 1 - batches[exchanged]
    return batches


def _convert_counts(counts: IntArray, value_type: str, rng: np.random.Generator) -> Floats:
    if value_type == "fractional":
        # A quantifier divides ambiguous reads among genes.
        is_ambiguous = rng.random((len(counts), 1)) < 0.6
        return (counts * np.where(is_ambiguous, rng.uniform(0.97, 1.03, counts.shape), 1)).round(3)
    if value_type in ("log2", "log10"):
        return (np.log(counts + 1) / np.log(int(value_type.removeprefix("log")))).round(4)
    if value_type == "tpm":
        rates = counts / rng.lognormal(0.7, 0.6, (len(counts), 1))
        return np.asarray(1e6 * rates / rates.sum(axis=0)).round(2)
    if value_type == "missing_zeros":
        # Weak signals are missed more often, as in mass spectrometry.
        is_missing = rng.random(counts.shape) < 0.03 + 0.5 / (1 + counts / 5)
        return np.where(is_missing, 0, counts * rng.uniform(0.97e4, 1.03e4, counts.shape)).round()
    return counts.astype(float)
