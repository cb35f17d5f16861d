"""The settings of consensus clustering."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from genekin.plugin import InputError, MetricName, check_analysis, is_precomputed
from genekin_plugins.algorithms.split_merge import AnalysisSettings
from genekin_plugins.algorithms.trees import DynamicCutSettings

SIGNIFICANCE_LEVEL = 0.05
MIN_REFERENCES = round(1 / SIGNIFICANCE_LEVEL) - 1


class ConsensusClustering(DynamicCutSettings):
    by: AnalysisSettings = {"algorithm": "kmeans"}  # noqa: RUF012
    """The algorithm that clusters each resample: its name, or its settings with `algorithm`.
    `kmeans` has one start unless `starts` is given."""
    metric: MetricName | None = None
    """That algorithm's metric; by default its own."""
    resamples: int = Field(100, ge=2, le=10_000)
    """How many subsets of the rows are clustered."""
    row_fraction: float = Field(0.8, ge=0.1, le=1)
    """The fraction of the rows in each resample."""
    column_fraction: float = Field(1, gt=0, le=1)
    """The fraction of the columns in each resample."""
    references: int = Field(25, ge=0, le=10_000)
    """How many data sets without clusters are treated alike, for the verdict and the choice of k.
    It is at least 19, or 0 for no verdict."""
    height: Literal["dynamic"] | None = None
    """Instead of k: applies the dynamic hybrid cut to the tree of the most stable consensus
    matrix."""

    @model_validator(mode="after")
    def _check_algorithm(self) -> Self:
        self.require_dynamic_height(self.height)
        if self.by.get("k") is not None:
            raise ValueError("set `k` on the analysis, not inside `by`")
        if 0 < self.references < MIN_REFERENCES:
            raise ValueError(
                f"references is {self.references}, but a p-value of {SIGNIFICANCE_LEVEL} needs at "
                f"least {MIN_REFERENCES}. Raise it, or set it to 0 for no verdict."
            )
        metric = check_analysis(self.describe_analysis([2])).metric
        if self.metric not in (None, metric):
            raise ValueError(f"metric is {self.metric}, but that of `by` is {metric}. Remove one.")
        if is_precomputed(metric) and self.column_fraction < 1:
            raise ValueError("precomputed distances need `column_fraction: 1`")
        # The framework reads `metric`, to exclude the rows for which it is undefined.
        object.__setattr__(self, "metric", metric)
        return self

    @property
    def takes_k(self) -> bool:
        """Whether the algorithm of `by` is given k, rather than finding it."""
        try:
            analysis = check_analysis(self.by)
        except InputError:
            return True
        other = analysis.algorithm.k_policy.alternative_setting
        return analysis.algorithm.k_policy.accepts_k and self.by.get(other or "k") is None

    def describe_analysis(self, ks: Sequence[int]) -> dict[str, Any]:
        """Return the analysis of one resample, as a config gives it."""
        defaults: dict[str, Any] = {"metric": self.metric} if self.metric else {}
        if self.by.get("algorithm") == "kmeans":
            defaults["starts"] = 1
        return defaults | self.by | {"k": list(ks) if self.takes_k else None}
