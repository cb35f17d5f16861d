"""Chooses the preprocessing steps and the analysis for a raw matrix."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import PositiveInt, field_validator, model_validator

from genekin.plugin import (
    Axis,
    Dataset,
    InputError,
    InputFile,
    Plan,
    Recipe,
    Scale,
    apply_steps,
    infer_roles,
    is_single_cell,
)
from genekin_plugins.recipes.builder import PlanBuilder
from genekin_plugins.recipes.cell_steps import add_cell_steps
from genekin_plugins.recipes.gene_steps import (
    add_batch_removal_step,
    add_gene_steps,
    plan_condition_response,
)
from genekin_plugins.recipes.missing_steps import add_missingness_steps, add_undetected_step
from genekin_plugins.recipes.module_validators import plan_module_validators
from genekin_plugins.recipes.quality_steps import add_quality_steps
from genekin_plugins.recipes.sample_steps import add_sample_steps
from genekin_plugins.recipes.value_steps import add_value_steps
from genekin_plugins.transforms.exclude_outliers import QualityActions
from genekin_plugins.validators.annotation.loading import AnnotationFormat, Aspect, GeneSetSource

# Maps a setting of this recipe to the key of the validator `enrichment`.
_ENRICHMENT_KEYS = {
    **{name: name for name in ("gene_sets", "mapping", "id_column", "term_column")},
    **{name: name for name in ("ontology", "aspect", "min_size", "max_size")},
    "gene_sets_format": "format",
}


class AutoSettings(QualityActions):
    scale: Scale | None = None
    """The value type. By default it is inferred from the values."""
    normalize: Literal["stable_genes", "median", "residual", "none"] | None = None
    """The method that normalizes bulk samples, as in the step `normalize`. By default it is
    `stable_genes`, or `none` for a preselected gene list."""
    assume_shared_type: bool = False
    """Whether to align a batch of cells even if marker genes show no cell type that it shares."""
    gene_sets: GeneSetSource | None = None
    """The gene sets to test for enrichment in the clusters."""
    gene_sets_format: AnnotationFormat | None = None
    """The format of `gene_sets`. By default it is inferred from the file name and content."""
    mapping: InputFile | None = None
    """A table that maps the matrix's ids, in one column, to the ids of `gene_sets`, in another."""
    id_column: str | None = None
    """A column of the matrix file to match with `gene_sets`, instead of the ids and symbols."""
    term_column: str | None = None
    """The header of the column with the sets, if `gene_sets` is a table."""
    ontology: InputFile | None = None
    """An OBO file, to propagate the annotations of `gene_sets` to their ancestors."""
    aspect: Aspect | None = None
    """Restricts `gene_sets` to one aspect of the Gene Ontology."""
    min_size: PositiveInt | None = None
    """The minimum size of a tested gene set. By default, that of the validator `enrichment`."""
    max_size: PositiveInt | None = None
    """The maximum size of a tested gene set. By default, that of the validator `enrichment`."""
    preprocess: tuple[str | dict[str, Any], ...] = ()
    """Steps to apply before the automatic ones, such as `{select: {drop_samples: [s1]}}`. A final
    `{select: {genes: FILE}}` applies after the normalization of bulk samples."""

    @field_validator("preprocess", mode="before")
    @classmethod
    def _wrap_single_step(cls, steps: object) -> object:
        return [steps] if isinstance(steps, str | dict) else steps

    @model_validator(mode="after")
    def _require_gene_sets(self) -> Self:
        names = [name for name in _ENRICHMENT_KEYS if getattr(self, name) is not None]
        if names and self.gene_sets is None:
            raise ValueError(f"`{names[0]}` applies to enrichment, and so requires `gene_sets`")
        return self

    def get_enrichment_settings(self) -> dict[str, Any]:
        values = {key: getattr(self, name) for name, key in _ENRICHMENT_KEYS.items()}
        return {key: value for key, value in values.items() if value is not None}


def _add_bulk_steps(
    builder: PlanBuilder, settings: AutoSettings, axis: Axis, gene_selections: Sequence[Any]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Add the steps for bulk samples, and return the main analysis and the further ones."""
    add_quality_steps(builder, settings)
    add_undetected_step(builder)
    add_missingness_steps(builder)
    scale = add_value_steps(builder, settings.normalize, axis)
    for step in gene_selections:
        builder.add_step(step, "Selected the listed genes, after normalization on all genes.")
    if axis == "samples":
        add_batch_removal_step(builder, subjects=False)
        return {"algorithm": add_sample_steps(builder, scale)}, {}
    condition_response = plan_condition_response(builder)
    analysis = add_gene_steps(builder, scale)
    if not condition_response:
        return analysis, {}
    builder.decisions.append(condition_response[1])
    return analysis, {"condition_response": condition_response[0]}


def _is_gene_selection(step: str | dict[str, Any]) -> bool:
    """Return whether `step` is `select` with the single setting `genes`."""
    settings = step.get("select") if isinstance(step, dict) and len(step) == 1 else None
    return isinstance(settings, dict) and list(settings) == ["genes"]


def build_plan(data: Dataset, settings: AutoSettings, axis: Axis) -> Plan:
    # A list of responding genes biases the size factors, so it applies after normalization.
    first_steps = list(settings.preprocess)
    gene_selections = [first_steps.pop()] if any(map(_is_gene_selection, first_steps[-1:])) else []
    data = apply_steps(data, *first_steps)
    builder = PlanBuilder(data, list(first_steps), declared_scale=settings.scale)
    has_cells = is_single_cell(data, axis, scale := builder.get_scale())
    roles = infer_roles(
        data,
        settings.scale,
        tested="none" if has_cells else "all" if axis == "genes" else "technical",
    )
    builder.data, builder.decisions = roles.data, roles.decisions
    if first_steps:
        names = ", ".join(step.name for step in data.steps[-len(first_steps) :])
        builder.decisions.insert(0, f"Applied the given steps first: {names}.")
    further_analyses: dict[str, dict[str, Any]] = {}
    if has_cells and settings.normalize:
        raise InputError(
            "`normalize` applies to bulk samples; cells are scaled by depth. Remove it."
        )
    if has_cells:
        for step in gene_selections:
            builder.add_step(step, "Selected the listed genes.")
        algorithm = add_cell_steps(builder, scale, axis, settings.assume_shared_type)
        analysis: dict[str, Any] = {"algorithm": algorithm}
    else:
        analysis, further_analyses = _add_bulk_steps(builder, settings, axis, gene_selections)
    validate: list[Any] = []
    if "class" in data.orient_by_axis(axis).rows.fields:
        validate.append("agreement")
    if settings.gene_sets is not None:
        validate.append({"enrichment": settings.get_enrichment_settings()})
    if axis == "samples" and scale != "embedding":
        validate.append("markers")
    if not has_cells and analysis["algorithm"] != "responsive_genes":
        validate += plan_module_validators(roles.data, axis)
    is_comparable = (
        analysis["algorithm"] == "auto" and builder.data.orient_by_axis(axis).shape[1] > 3
    )
    return Plan(
        builder.steps,
        analysis,
        validate,
        ["comparison"] * is_comparable,
        builder.decisions,
        roles=roles.settings,
        further_analyses=further_analyses,
        # A rerun assigns the roles before the given steps, which may then give other values.
        data=None if first_steps and roles.settings else builder.data,
    )


PLUGIN = Recipe(
    "auto",
    build_plan,
    AutoSettings,
    summary="Recognizes the scale, then transforms, filters, merges replicates, imputes, scales.",
)
