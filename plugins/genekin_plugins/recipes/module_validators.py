"""Plans the validators `modules` and `traits`."""

from typing import Any

from genekin.plugin import Axis, Dataset, build_design
from genekin_plugins.validators.modules.sheet_columns import Trait, parse_traits

_MIN_SAMPLE_COUNT = 20


def plan_module_validators(data: Dataset, axis: Axis) -> list[Any]:
    """Return the entries of `validate` for `data`, which are not yet preprocessed."""
    if data.shape[1] < _MIN_SAMPLE_COUNT:
        return []
    entries: list[Any] = ["modules"] if axis == "genes" else []
    traits = parse_traits(data.columns)[0]
    groups = data.columns.find_replicate_groups()
    is_grouped = axis == "genes" and data.columns.has_replicates
    batches = build_design(data.columns).batch

    def is_design_factor(trait: Trait) -> bool:
        if not is_grouped or groups is None:
            return False
        return trait.is_determined_by(groups) or trait.has_partition(batches)

    # A condition or a time selects the genes, so its test is circular. A batch is subtracted.
    if not all(map(is_design_factor, traits)):
        entries.append({"traits": {"columns": [trait.name for trait in traits]}})
    return entries
