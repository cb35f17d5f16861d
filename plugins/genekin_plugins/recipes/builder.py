"""Accumulates the preprocessing steps and the decisions of a plan."""

from dataclasses import dataclass, field
from typing import Any

from genekin.plugin import (
    Dataset,
    EmptyDatasetError,
    Scale,
    apply_steps,
    format_count,
    infer_scale,
)

_MIN_GENE_COUNT = 20


@dataclass
class PlanBuilder:
    """Applies each step as it is decided, since the next decision depends on its result."""

    data: Dataset
    steps: list[Any] = field(default_factory=list)
    decisions: list[str] = field(default_factory=list)
    declared_scale: Scale | None = None

    def get_scale(self) -> Scale:
        """Return the value type of the current data. Excluding a sample can change it."""
        return self.declared_scale or infer_scale(self.data)

    def add_step(self, step: Any, decision: str) -> None:
        self.data = apply_steps(self.data, step)
        self.steps.append(step)
        self.decisions.append(decision)

    def try_filter(self, rule: dict[str, Any]) -> Dataset | None:
        """Return the data after a filter, without adding it; `None` if no gene passes."""
        try:
            return apply_steps(self.data, {"filter": rule})
        except EmptyDatasetError:
            return None

    def accept_filter(self, rule: dict[str, Any], filtered: Dataset, description: str) -> None:
        """Add a filter whose result is `filtered`, unless it excludes no gene.

        `description` follows "1 gene" or "2 genes", so it has no verb that agrees in number.
        """
        if excluded_count := self.data.shape[0] - filtered.shape[0]:
            self.data = filtered
            self.steps.append({"filter": rule})
            self.decisions.append(f"Excluded {format_count(excluded_count, 'gene')} {description}.")

    def add_filter(
        self, rule: dict[str, Any], description: str, *, min_gene_count: int = _MIN_GENE_COUNT
    ) -> None:
        """Add a filter, unless fewer than `min_gene_count` genes would pass it."""
        filtered = self.try_filter(rule)
        passing_count = 0 if filtered is None else filtered.shape[0]
        if filtered is not None and passing_count >= min(min_gene_count, self.data.shape[0]):
            self.accept_filter(rule, filtered, description)
        else:
            remaining = f"only {format_count(passing_count, 'gene')}" if passing_count else "none"
            self.decisions.append(
                f"Kept the genes {description}. Without them, {remaining} would be left."
            )
