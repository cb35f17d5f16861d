"""Simulate each class of a labeled template matrix (Yeung, Haynor and Ruzzo 2001)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from genekin import kernel
from genekin.plugin import Dataset, Floats, InputError, Settings, Simulation, format_count
from genekin_plugins.simulations.shape import create_gene_ids

RowSampler = Callable[[Floats, int, np.random.Generator], Floats]
"""Draws a number of rows from the distribution of one class."""


class TemplateSettings(Settings):
    factor: float = Field(1, gt=0, le=1e9)
    """The ratio of each class's simulated row count to its row count in the template."""


def _draw_normal_rows(members: Floats, row_count: int, rng: np.random.Generator) -> Floats:
    """Draw from the class's normal distribution, using pairwise-complete covariances."""
    mean = kernel.compute_column_means(members)
    is_observed, centred = 1.0 - np.isnan(members), np.nan_to_num(members - mean)
    covariance = centred.T @ centred / np.maximum(is_observed.T @ is_observed - 1, 1)
    # A small class has a singular covariance, which has no Cholesky factor. The symmetric square
    # root does not depend on the signs or the order of the library's eigenvectors.
    variances, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(variances.clip(0)) @ axes.T
    rows: Floats = mean + rng.normal(size=(row_count, len(root))) @ root
    return rows


def _resample_columns(members: Floats, row_count: int, rng: np.random.Generator) -> Floats:
    """Resample each column independently, which removes the covariance between columns."""
    observed_first, observed_counts = np.sort(members, axis=0), (~np.isnan(members)).sum(axis=0)
    indices = rng.integers(np.maximum(observed_counts, 1), size=(row_count, members.shape[1]))
    return np.take_along_axis(observed_first, indices, axis=0)


def _simulate_from_template(
    draw_rows: RowSampler, settings: TemplateSettings, rng: np.random.Generator, template: Dataset
) -> tuple[Dataset, list[str]]:
    classes = template.rows.get("class")
    if classes is None or not any(classes):
        raise InputError("the matrix to imitate needs known classes of its genes. Give `classes`.")
    class_names, sizes = np.unique(classes[classes != ""], return_counts=True)
    counts = [max(1, round(size * settings.factor)) for size in sizes.tolist()]
    gene_ids = create_gene_ids(sum(counts), template.shape[1])
    parts = [
        draw_rows(template.values[classes == c], n, rng)
        for c, n in zip(class_names, counts, strict=True)
    ]
    sample_sheet = template.samples.reset_index(drop=True)
    data = Dataset.of(np.vstack(parts), gene_ids, template.columns.ids, sheet=sample_sheet)
    fields = {name: template.columns.get(name) for name in ("condition", "time", "time_label")}
    roles = {name: values for name, values in fields.items() if values is not None}
    data = replace(data, columns=data.columns.with_fields(roles))
    if unlabelled_count := int((classes == "").sum()):
        data = data.with_notes(f"{format_count(unlabelled_count, 'gene')} had no class to imitate")
    return data, np.repeat(class_names, counts).tolist()


PLUGINS = [
    Simulation(
        name,
        partial(_simulate_from_template, draw_rows),
        TemplateSettings,
        template="required",
        summary=summary,
        cite=["Yeung, Haynor and Ruzzo 2001, Bioinformatics 17:309"],
    )
    for name, draw_rows, summary in [
        (
            "normal_mixture",
            _draw_normal_rows,
            "A normal with the mean and covariance of each real class.",
        ),
        (
            "resampled",
            _resample_columns,
            "Each value is drawn from its real class's values in its column.",
        ),
    ]
]
