"""Finds the tests that are circular, because the design selected or grouped the genes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from genekin.plugin import AxisMetadata, Floats, InputError, IntArray, Study
from genekin_plugins.validators.modules.association import (
    Blocks,
    UntestableTraitError,
    compute_associations,
)
from genekin_plugins.validators.modules.sample_design import encode_field
from genekin_plugins.validators.modules.sheet_columns import Trait

_DEPENDENCE_ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class SelectingDesign:
    """The conditions and times by which the genes were selected or grouped."""

    samples: AxisMetadata
    replicate_groups: IntArray | None
    """`None` without replicates."""

    @classmethod
    def from_study(cls, study: Study, samples: AxisMetadata) -> Self | None:
        """Return the design, or `None` if it did not help to form the clusters."""
        groups = samples.find_replicate_groups()
        if groups is None:
            return None
        is_replicated = samples.has_replicates or "group" in samples.fields
        is_selected = is_replicated and any(
            step.name == "filter" and step.settings.get("max_fdr") for step in study.dataset.steps
        )
        # Clusters of replicate means follow the groups even if the genes are noise.
        is_grouped = study.data.axis == "genes" and (
            study.data.shape[1] < len(groups)
            or _get_algorithm_name(study) in ("differential", "responsive_genes", "stepminer")
        )
        if not (is_selected or is_grouped):
            return None
        return cls(samples, groups if is_replicated else None)

    def is_related_to(self, trait: Trait, blocks: Blocks) -> bool:
        """Return whether the design determines `trait`, or correlates with it significantly."""
        if self.replicate_groups is not None:
            factors, is_determined = [self.replicate_groups], trait.is_determined_by
        else:
            codes = (encode_field(self.samples, role) for role in ("condition", "time"))
            factors, is_determined = [c for c in codes if c is not None], trait.has_partition
        if any(map(is_determined, factors)):
            return True
        contrasts = self._build_contrasts()
        try:
            p = compute_associations(contrasts, trait, blocks, are_indicators=False)["p"]
        except UntestableTraitError:
            return False
        return bool(p.min() * p.count() <= _DEPENDENCE_ALPHA)

    def test_within_groups(
        self, responses: Floats, trait: Trait, blocks: Blocks, *, are_indicators: bool
    ) -> "pd.Series[float]":
        """Return the p-values among replicates, by cluster. The selection does not bias them."""
        groups = self.replicate_groups
        if groups is None or trait.is_determined_by(groups):
            return pd.Series(dtype=float)
        try:
            table = compute_associations(
                responses, trait, replace(blocks, group=groups), are_indicators=are_indicators
            )
        except UntestableTraitError:
            return pd.Series(dtype=float)
        return table.set_index("cluster")["p"]

    def _build_contrasts(self) -> Floats:
        """Return the time ranks and the indicators of conditions and groups, as columns."""
        times, condition = self.samples.get("time"), encode_field(self.samples, "condition")
        factors = [] if condition is None else [condition]
        columns = []
        if times is not None:
            columns.append(np.unique(times, return_inverse=True)[1])
            factors += [] if self.replicate_groups is None else [self.replicate_groups]
        for codes in factors:
            levels = np.unique(codes)
            # The two indicators of a binary factor give the same test.
            columns += [codes == level for level in levels[int(len(levels) == 2) :]]
        return np.reshape(columns, (-1, len(self.samples.ids))).T.astype(float)


def _get_algorithm_name(study: Study) -> str:
    """Return the algorithm's name; empty for a loaded result whose plugin is not installed."""
    try:
        return str(study.settings["algorithm"])
    except InputError:
        return ""
