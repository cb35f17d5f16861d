"""Fit each covariance model at each k, from its most promising initializations."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from genekin import kernel
from genekin.plugin import IntArray
from genekin_plugins.algorithms.gaussian_mixture.models import CovarianceModels
from genekin_plugins.algorithms.gaussian_mixture.racing import Race, Run

# Every initialization gets a short EM run. At each k, the best models then continue from all of
# their initializations.
_SHORT_RUN_ITERATIONS, _FINALIST_COUNT = 6, 3
# Below this many rows times squared dimensions, it is cheap to run every model to convergence.
_MIN_RACING_SIZE = 1_000_000


@dataclass(eq=False)
class Candidate:
    """One covariance model at one k."""

    name: str
    k: int
    row_count: int
    parameter_count: int
    model: kernel.CovarianceModel | None = None
    reason: str = ""
    """The cause of failure, if there is no fit."""
    pending: dict[str, kernel.Mixture] = field(default_factory=dict)
    """The fits that have neither finished nor failed, by initialization name."""
    init_name: str = ""
    best_fit: kernel.Mixture | None = None

    @property
    def penalty(self) -> float:
        return self.parameter_count * math.log(self.row_count)

    def compute_scores(self) -> dict[str, float]:
        if self.best_fit is None:
            return dict.fromkeys(("loglik", "bic", "icl"), math.nan)
        bic = 2 * self.best_fit.loglik - self.penalty
        return {"loglik": self.best_fit.loglik, "bic": bic, "icl": bic - 2 * self.best_fit.entropy}


def rank_candidates(candidates: Iterable[Candidate], criterion: str) -> list[Candidate]:
    """Sort the fitted candidates, best first; break ties by parameter count, then by order."""
    fitted = (candidate for candidate in candidates if candidate.best_fit)
    return sorted(
        fitted,
        key=lambda candidate: (
            -float(f"{candidate.compute_scores()[criterion]:.10g}"),
            candidate.parameter_count,
        ),
    )


def search_models(
    models: CovarianceModels, partitions_by_k: Mapping[int, Mapping[str, IntArray]]
) -> list[Candidate]:
    """Fit all candidates in parallel. The result at one k is independent of the other ks."""
    settings, candidates = models.settings, _create_candidates(models, partitions_by_k)
    run_em = partial(_run_em, models, candidates)
    run_em(
        [(candidate, init_name) for candidate in candidates for init_name in candidate.pending],
        min(_SHORT_RUN_ITERATIONS, settings.max_iterations),
        is_final=False,
    )
    while unfinished := [
        candidate for candidate in candidates if candidate.pending and not candidate.best_fit
    ]:
        best_runs = [
            (candidate, max(candidate.pending.items(), key=lambda fit: fit[1].loglik)[0])
            for candidate in unfinished
        ]
        run_em(best_runs, settings.max_iterations, is_final=True)
    rankings = (
        rank_candidates(
            (candidate for candidate in candidates if candidate.k == k), settings.criterion
        )
        for k in partitions_by_k
    )
    finalists = [candidate for best_first in rankings for candidate in best_first[:_FINALIST_COUNT]]
    run_em(
        [(candidate, init_name) for candidate in finalists for init_name in candidate.pending],
        settings.max_iterations,
        is_final=True,
    )
    run_em(_exchange_partitions(models, finalists), settings.max_iterations, is_final=True)
    for candidate in candidates:
        candidate.pending.clear()
    return candidates


def _create_candidates(
    models: CovarianceModels, partitions_by_k: Mapping[int, Mapping[str, IntArray]]
) -> list[Candidate]:
    candidates = []
    for k, partitions in partitions_by_k.items():
        initial_fits: dict[str, dict[str, kernel.Mixture]] = {}
        for name in models.names:
            candidate, form = (
                Candidate(
                    name, k, len(models.parameterizer.rows), models.count_parameters(name, k)
                ),
                models.get_form(name),
            )
            candidate.reason = models.get_skip_reason(name, k) or (
                "" if partitions else "k is more than the distinct rows"
            )
            if not candidate.reason:
                if form not in initial_fits:
                    rows = models.parameterizer.get_kernel_rows(form)
                    initial_fits[form] = {
                        init_name: rows.initialize_mixture(labels, k)
                        for init_name, labels in partitions.items()
                    }
                candidate.model, candidate.pending = (
                    models.build_kernel_model(name, k),
                    dict(initial_fits[form]),
                )
            candidates.append(candidate)
    return candidates


def _exchange_partitions(
    models: CovarianceModels, finalists: Sequence[Candidate]
) -> list[tuple[Candidate, str]]:
    """Initialize each finalist from the partitions of the others at its k; return the new runs."""
    runs = []
    for source in finalists:
        if source.best_fit and source.k > 1 and models.settings.init == "best":
            labels, init_name = (
                source.best_fit.compute_memberships().argmax(axis=1),
                f"{source.name}'s clusters",
            )
            for candidate in finalists:
                if candidate.k == source.k and candidate is not source:
                    candidate.pending[init_name] = models.parameterizer.get_kernel_rows(
                        models.get_form(candidate.name)
                    ).initialize_mixture(labels, candidate.k)
                    runs.append((candidate, init_name))
    return runs


def _can_suspend(models: CovarianceModels, name: str) -> bool:
    parameterizer = models.parameterizer
    size = len(parameterizer.rows) * parameterizer.space.dimensions**2
    is_expensive = size >= _MIN_RACING_SIZE and models.get_form(name) != "diagonal"
    return is_expensive and models.settings.init == "best"


def _run_em(
    models: CovarianceModels,
    competitors: Sequence[Candidate],
    runs: Sequence[tuple[Candidate, str]],
    iterations: int,
    *,
    is_final: bool,
) -> None:
    # Schedule the most expensive fits first, to balance the load across threads.
    runs = sorted(runs, key=lambda run: -run[0].parameter_count)
    race = Race(len(models.parameterizer.rows), models.settings.criterion)
    initial_fits = {
        Run(
            candidate.k, candidate.model, candidate.penalty, _can_suspend(models, candidate.name)
        ): candidate.pending.pop(init_name)
        for candidate, init_name in runs
        if candidate.model
    }
    finished_scores = [
        (candidate.k, race.compute_score(candidate.best_fit, candidate.penalty))
        for candidate in competitors
        if candidate.best_fit
    ]
    fits = race.advance_fits(initial_fits, iterations, finished_scores).values()
    for (candidate, init_name), fit in zip(runs, fits, strict=True):
        if fit.failure:
            candidate.reason = "" if candidate.best_fit else fit.failure
        elif not is_final:
            candidate.pending[init_name] = fit
        elif candidate.best_fit is None or fit.loglik > candidate.best_fit.loglik:
            candidate.best_fit, candidate.init_name, candidate.reason = fit, init_name, ""
