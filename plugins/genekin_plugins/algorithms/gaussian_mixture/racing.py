"""Run EM on competing fits, and suspend those that cannot reach the best score at their k."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from genekin import kernel

# Two gains show whether EM is slowing down.
_MIN_ITERATIONS = 3
# A fit is suspended if it would still trail by the margin, in units of BIC per row, after gaining
# at its last rate for this many iterations. The margin allows for an escape from a plateau.
_HORIZON_ITERATIONS, _MARGIN_PER_ROW = 20, 1.0
# The iteration limit grows by this factor between two comparisons.
_LIMIT_GROWTH = 1.25


@dataclass(frozen=True, eq=False)
class Run:
    """The constants of one EM run."""

    k: int
    model: kernel.CovarianceModel
    penalty: float
    """The model's BIC penalty."""
    can_suspend: bool


@dataclass(frozen=True)
class Race:
    row_count: int
    criterion: str

    def compute_score(self, fit: kernel.Mixture, penalty: float) -> float:
        """Return the BIC or the ICL of `fit`."""
        return 2 * (fit.loglik - (fit.entropy if self.criterion == "icl" else 0)) - penalty

    def advance_fits(
        self,
        fits: Mapping[Run, kernel.Mixture],
        max_iterations: int,
        finished_scores: Sequence[tuple[int, float]],
    ) -> dict[Run, kernel.Mixture]:
        """Continue each of `fits` until it converges, fails, is suspended or has `max_iterations`.

        `finished_scores` has the k and the score of earlier fits, which also compete. A suspended
        fit resumes if the fit that it trails fails.
        """
        fits = dict(fits)
        limit = _MIN_ITERATIONS if any(run.can_suspend for run in fits) else max_iterations
        while runs := self._select_active_runs(fits, max_iterations, finished_scores):
            runs = [run for run in runs if fits[run].iterations < limit]
            jobs = [(fits[run], run.model) for run in runs]
            advanced = kernel.advance_mixtures(jobs, min(limit, max_iterations)) if jobs else []
            fits.update(zip(runs, advanced, strict=True))
            limit = max(limit + 1, int(limit * _LIMIT_GROWTH))
        return fits

    def _select_active_runs(
        self,
        fits: Mapping[Run, kernel.Mixture],
        max_iterations: int,
        finished_scores: Sequence[tuple[int, float]],
    ) -> list[Run]:
        runs = [
            run
            for run, fit in fits.items()
            if not (fit.converged or fit.failure) and fit.iterations < max_iterations
        ]
        scores = [
            (run.k, self.compute_score(fit, run.penalty))
            for run, fit in fits.items()
            if fit.iterations and not fit.failure
        ]
        best_scores = dict(sorted([*scores, *finished_scores]))
        return [
            run
            for run in runs
            if not run.can_suspend
            or self._extrapolate_score(fits[run], run.penalty) >= best_scores.get(run.k, -math.inf)
        ]

    def _extrapolate_score(self, fit: kernel.Mixture, penalty: float) -> float:
        """Return an optimistic estimate of the final score of `fit`."""
        if fit.iterations < _MIN_ITERATIONS:
            return math.inf
        previous_gain, gain = np.abs(np.diff(fit.get_trace()[-3:])).tolist()
        # Increasing gains mean that EM is leaving a saddle point, and its final score is unknown.
        horizon = _HORIZON_ITERATIONS * (1 if gain <= previous_gain else _HORIZON_ITERATIONS)
        margin = _MARGIN_PER_ROW * self.row_count
        return self.compute_score(fit, penalty) + 2 * horizon * float(gain) + margin
