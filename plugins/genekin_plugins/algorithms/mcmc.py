"""Provide the samplers' shared settings, convergence diagnostics and point estimates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from genekin import kernel
from genekin.plugin import (
    Fit,
    Floats,
    IntArray,
    Matrix,
    Need,
    Settings,
    cached_property,
    in_order,
    run_all,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RHAT_THRESHOLD = 1.1
# JSON has no infinity.
_MAX_REPORTED_RHAT = 1e6
_MIN_RETAINED_SWEEPS = 4
_MIN_WIDE_COLUMNS, _MAX_WIDE_ROWS_PER_COLUMN = 30, 5
_MAX_TOTAL_SWEEPS = 2_000_000
_BYTES_PER_LABEL, _BYTES_PER_ROW = 10, 500


class ChainSettings(Settings):
    chains: int = Field(4, ge=1, le=100)
    """The number of independent chains."""
    sweeps: int = Field(300, ge=2 * _MIN_RETAINED_SWEEPS)
    """The number of sweeps per chain. A sweep updates every row once."""
    burn_in: int | None = Field(None, ge=0)
    """The number of initial sweeps to discard; by default half."""

    @model_validator(mode="after")
    def _check_sweep_counts(self) -> Self:
        if self.sweeps - (self.burn_in or 0) < _MIN_RETAINED_SWEEPS:
            raise ValueError(
                f"burn_in must leave at least {_MIN_RETAINED_SWEEPS} of the "
                f"{self.sweeps:,} sweeps, got {self.burn_in}. Lower it."
            )
        if self.chains * self.sweeps > _MAX_TOTAL_SWEEPS:
            raise ValueError(
                f"chains x sweeps may be at most {_MAX_TOTAL_SWEEPS:,}, "
                f"got {self.chains:,} x {self.sweeps:,}. Lower one."
            )
        return self

    @property
    def retained_sweeps(self) -> int:
        return kernel.Schedule(0, sweeps=self.sweeps, burn_in=self.burn_in).retained_sweeps


class PartitionSamplerSettings(ChainSettings):
    start_clusters: int | None = Field(None, ge=1)
    """The number of random initial clusters; by default the square root of the row count."""
    concentration: float = Field(1, ge=1e-100, le=1e6)
    """The prior weight of a new cluster."""
    proposals: int = Field(5, ge=0, le=10_000)
    """The number of split-merge proposals per sweep."""

    def build_schedule(self, rng: np.random.Generator) -> kernel.Schedule:
        return kernel.Schedule(
            int(rng.integers(2**63)),
            self.chains,
            self.sweeps,
            self.burn_in,
            start=self.start_clusters,
            concentration=self.concentration,
            proposals=self.proposals,
        )

    def estimate_memory(self, data: Matrix, copy_count: float) -> Need:
        """Estimate the memory for `copy_count` matrices, the draws and the memberships."""
        row_count = len(data.values)
        draw_count = kernel.Schedule(0, self.chains, self.sweeps, self.burn_in).count_draws(
            row_count
        )
        return Need(
            copy_count * data.values.nbytes
            + row_count * (_BYTES_PER_LABEL * draw_count + _BYTES_PER_ROW),
            "Keep fewer rows, or use kmeans or gaussian_mixture.",
        )


def scale_to_unit_rms(centred: Floats) -> tuple[Floats, float]:
    """Return the values divided by their root mean square, and that scale (1 if all are 0)."""
    max_magnitude = float(np.fmax.reduce(np.abs(centred), axis=None, initial=0))
    scale = (
        max_magnitude * float(np.sqrt(np.nanmean((centred / max_magnitude) ** 2)))
        if max_magnitude
        else 1.0
    )
    return centred / scale, scale


def scale_columns_to_unit_rms(centred: Floats) -> Floats:
    """Divide each nonzero column by the root mean square of its observed values."""
    max_magnitudes = np.fmax.reduce(np.abs(centred), initial=0)
    bounded = centred / np.where(max_magnitudes, max_magnitudes, 1)
    scales = np.sqrt(np.nansum(bounded**2, axis=0) / np.isfinite(bounded).sum(axis=0).clip(1))
    scaled: Floats = bounded / np.where(scales, scales, 1)
    return scaled


def is_wide(values: Floats) -> bool:
    """Return whether the rows have so many columns that a prior's cost per column decides k."""
    row_count, column_count = values.shape
    return bool(column_count >= max(_MIN_WIDE_COLUMNS, row_count / _MAX_WIDE_ROWS_PER_COLUMN))


def get_wide_shrinkage(row_count: int) -> float:
    """Return the weight, in rows, of the prior of a cluster's mean in wide data.

    In a centered column of noise, n singletons have a higher marginal likelihood than one cluster
    if the weight exceeds about n / 14. Summed over many columns, that would decide the partition.
    """
    return min(1.0, row_count / 16)


def centre_columns(values: Floats) -> Floats:
    """Subtract the column means, so that a constant column becomes exactly 0."""
    shifted: Floats = values - np.fmax.reduce(values)
    return shifted - kernel.compute_column_means(shifted)


def compute_visiting_order(values: Floats) -> tuple[IntArray, IntArray]:
    """Order the rows and columns by content, making chains independent of the input order."""
    rows = kernel.compute_canonical_order(centre_columns(values))
    return rows, kernel.compute_canonical_order(
        (values[rows] + np.linspace(0, 1, len(rows))[:, None]).T
    )


@dataclass(frozen=True)
class Traces:
    """Label-invariant statistics of the chains, each of shape (chain_count, sweep_count)."""

    traces: Mapping[str, np.ndarray]
    retained_sweeps: int

    @cached_property
    def scores(self) -> dict[str, float]:
        scores = {}
        for name, trace in self.traces.items():
            scores[f"rhat_{name}"] = min(
                kernel.split_rhat(trace[:, -self.retained_sweeps :]), _MAX_REPORTED_RHAT
            )
            scores[f"ess_{name}"] = kernel.effective_size(trace[:, -self.retained_sweeps :])
        return scores

    @property
    def rhat(self) -> float:
        return max(self.scores[f"rhat_{name}"] for name in self.traces)

    @property
    def rhat_summary(self) -> str:
        rhat = f"{self.rhat:.2f}" if self.rhat < 100 else "over 100"
        return f"R-hat is {rhat}, and should be at most {_RHAT_THRESHOLD}"

    def add_diagnostics(self, fit: Fit, warning: str = "") -> Fit:
        """Add R-hat, ESS and the traces to `fit`; `warning` overrides the non-convergence text."""
        chain_count, sweep_count = next(iter(self.traces.values())).shape
        sweep, converged = (
            np.tile(np.arange(1, sweep_count + 1), chain_count),
            self.rhat <= _RHAT_THRESHOLD,
        )
        table = {
            "chain": np.arange(1, chain_count + 1).repeat(sweep_count),
            "sweep": sweep,
            "kept": sweep > sweep_count - self.retained_sweeps,
            **{name: trace.ravel() for name, trace in self.traces.items()},
        }
        default_warning = f"the chains have not converged ({self.rhat_summary}). Raise sweeps"
        return replace(
            fit,
            scores={**fit.scores, **self.scores},
            details={**fit.details, "converged": converged},
            tables={**fit.tables, "trace": pd.DataFrame(table)},
            notes=[*fit.notes, *([] if converged else [warning or default_warning])],
        )


@dataclass(frozen=True)
class Posterior:
    """Chains that were sampled on the rows of `data`, permuted by `rows`."""

    data: Matrix
    rows: IntArray
    chains: kernel.Chains
    retained_sweeps: int

    @cached_property
    def _visit_indices(self) -> IntArray:
        """The index of each row of `data` in the visiting order."""
        return np.argsort(self.rows)

    def restore_order(self, by_visit: np.ndarray) -> np.ndarray:
        """Permute an array from the visiting order to the row order of `data`."""
        return by_visit[self._visit_indices]

    def renumber_labels(self, labels: IntArray) -> IntArray:
        """Apply the result's cluster numbering to `labels`, which are in visiting order."""
        return in_order(self.restore_order(labels), self.data)[self.rows]

    def compute_estimates(self, initial_labels: IntArray) -> dict[kernel.Loss, IntArray]:
        draws = self.chains.draws
        estimates = run_all(
            lambda loss: draws.estimate(loss, initial_labels), kernel.LOSSES, "point estimates"
        )
        return dict(zip(kernel.LOSSES, map(self.renumber_labels, estimates), strict=True))

    def build_base_fit(
        self, estimates: Mapping[kernel.Loss, IntArray], **extra_traces: np.ndarray
    ) -> Fit:
        """Build a fit with the draws, point estimates and diagnostics, and placeholder labels."""
        chains, rows = self.chains, np.arange(len(self.rows))
        standard_traces = {"log_posterior": chains.log_posteriors, "clusters": chains.clusters}
        traces, agreement = (
            Traces(standard_traces | extra_traces, self.retained_sweeps),
            _compute_agreement(chains.best_labels),
        )
        tables = {
            "chains": {
                "chain": np.arange(1, len(agreement) + 1),
                "log_posterior": chains.best_log_posteriors,
                "clusters": chains.best_labels.max(axis=1) + 1,
                "agreement": agreement,
            }
        }
        if estimates:
            labelled = {
                str(name): self.restore_order(estimate) + 1 for name, estimate in estimates.items()
            }
            tables["estimates"] = {"row": rows} | labelled
        labels = chains.draws.labels
        compact = labels.astype(np.min_scalar_type(labels.max()))
        fit = Fit(
            rows,
            posterior=compact.take(self._visit_indices, axis=1),
            scores={"chain_agreement": float(agreement.mean())} if len(agreement) > 1 else {},
            tables={name: pd.DataFrame(columns) for name, columns in tables.items()},
        )
        return traces.add_diagnostics(
            fit, _describe_disagreement(chains, traces.rhat_summary, agreement)
        )

    def build_fit(self, base_fit: Fit, labels: IntArray, memberships: Floats) -> Fit:
        """Complete `base_fit` with `labels` and `memberships`, which are in visiting order."""
        losses = {
            f"{loss}_loss": self.chains.draws.compute_expected_loss(labels, loss)
            for loss in kernel.LOSSES
        }
        return replace(
            base_fit,
            labels=self.restore_order(labels),
            memberships=self.restore_order(memberships),
            scores={**base_fit.scores, **losses},
        )


def compute_draw_memberships(chains: kernel.Chains, labels: IntArray) -> Floats:
    """Return each row's mean pairwise probability with each cluster, scaled to sum to 1."""
    affinities = chains.draws.compute_affinities(labels)
    memberships: Floats = affinities / affinities.sum(axis=1)[:, None]
    return memberships


def _compute_agreement(partitions: IntArray) -> Floats:
    """Return each partition's mean adjusted Rand index with the other partitions."""
    sums = np.zeros(len(partitions))
    for a, b in combinations(range(len(partitions)), 2):
        sums[[a, b]] += kernel.compute_pair_scores(partitions[a], partitions[b])["adjusted_rand"]
    return sums / (len(partitions) - 1 or np.nan)


def _describe_disagreement(chains: kernel.Chains, rhat_summary: str, agreement: Floats) -> str:
    if len(agreement) == 1:
        return (
            f"the chain has not converged ({rhat_summary}). "
            "Raise sweeps, and compare several chains"
        )
    cluster_counts, log_posteriors = chains.best_labels.max(axis=1) + 1, chains.best_log_posteriors
    best_labels = chains.best_labels[log_posteriors.argmax()]
    match_count = sum(
        kernel.compute_pair_scores(best_labels, labels)["rand"] == 1
        for labels in chains.best_labels
    )
    count_range = " to ".join(map(str, np.unique([cluster_counts.min(), cluster_counts.max()])))
    conclusion = (
        f"{match_count} of the {len(log_posteriors)} found the same best partition, "
        "so only the probabilities are imprecise"
        if match_count > max(1, len(log_posteriors) / 4)
        else "Another seed may give other clusters, so rely on the groups with high "
        "pairwise probabilities"
    )
    return (
        f"the chains disagree ({rhat_summary}). Their best partitions have {count_range} "
        f"cluster{'s' * (count_range != '1')}, and a mean adjusted Rand index of "
        f"{agreement.mean():.2f} with each other. {conclusion}. More sweeps may help"
    )


def draw_trace(tables: Mapping[str, pd.DataFrame], figure: "Figure") -> None:
    """The trace of each chain. After the gray burn-in, the traces should overlap with no trend."""
    trace = tables["trace"]
    retained, names = trace[trace["kept"]], trace.columns[3:]
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    figure.subplots_adjust(0.15, 0.11, 0.97, 0.96, hspace=0.12)
    for axes, name in zip(panels, names, strict=True):
        by_chain = trace.pivot(index="sweep", columns="chain", values=name)
        axes.plot(by_chain, linewidth=0.7, alpha=0.75)
        axes.axvspan(0, retained["sweep"].min() - 0.5, color="#EEEEEE", linewidth=0)
        # Scale to the retained sweeps, because burn-in values would dominate the range.
        low, high = retained[name].min(), retained[name].max()
        is_integer = trace[name].dtype.kind == "i"
        padding = max(0.3 * (high - low), is_integer) or 1
        axes.set(xlim=(0, len(by_chain)), ylim=(low - padding, high + padding))
        axes.set_ylabel(name.replace("_", " ").capitalize())
        axes.ticklabel_format(useOffset=False, style="plain")
        axes.yaxis.get_major_locator().set_params(integer=is_integer, nbins=5)
    panels[-1].set_xlabel("Sweep")
