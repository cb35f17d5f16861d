"""Scores the agreement with known layers (biclusters)."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import (
    Assessment,
    Axis,
    AxisMetadata,
    Fit,
    InputError,
    IntArray,
    Layer,
    Matrix,
    Measure,
    Settings,
    Study,
    Validator,
    format_list,
)
from genekin_plugins.validators.annotation.loading import (
    AnnotationRequest,
    GeneSetSource,
    MatchingSettings,
)

_LAYER_COLUMN = re.compile(r"layer[ _]?\w+", re.IGNORECASE)
_FALSE_VALUES = ["", "0", "0.0", "false", "no", "nan", "none", "<na>"]


class ConsensusSettings(Settings):
    genes: GeneSetSource | None = None
    """The genes of each known layer, in the formats of enrichment's `gene_sets`. By default, the
    matrix file's columns `layer_1`, `layer_2` and so on mark them with 1.
    """
    samples: GeneSetSource | None = None
    """The samples of each known layer. By default, from the same columns of the sample sheet."""


def _load_members(axis_metadata: AxisMetadata, source: GeneSetSource | None) -> dict[str, IntArray]:
    """Return each layer's members as input indices, so that excluded members lower the score."""
    if source is None:
        table = pd.DataFrame() if axis_metadata.table is None else axis_metadata.table
        return {
            str(name).casefold(): np.flatnonzero(
                ~indicators.astype(str).str.casefold().isin(_FALSE_VALUES)
            )
            for name, indicators in table.fillna(0).items()
            if _LAYER_COLUMN.fullmatch(str(name))
        }
    input_rows = replace(axis_metadata, retained_indices=np.arange(axis_metadata.size), fields={})
    annotation = AnnotationRequest.from_settings(source, MatchingSettings()).match_rows(
        input_rows, None
    )
    return {
        term.casefold(): np.flatnonzero(np.isin(annotation.genes, members))
        for term, members in zip(
            annotation.terms, np.split(annotation.members, annotation.starts[1:-1]), strict=True
        )
    }


def load_known_layers(
    data: Matrix, settings: ConsensusSettings, _: Axis = "genes"
) -> dict[str, Layer]:
    rows = _load_members(data.rows, getattr(settings, data.axis))
    columns = _load_members(data.columns, getattr(settings, data.column_axis))
    if not rows and not columns:
        raise InputError(
            "consensus needs known layers. Set `genes` and `samples`, or mark the members in "
            "columns named layer_1, layer_2 and so on, of both the matrix file and the sample "
            "sheet."
        )
    if incomplete_layers := sorted(rows.keys() ^ columns.keys()):
        raise InputError(
            f"consensus needs both the genes and the samples of each layer, and has only one of "
            f"them for {format_list(incomplete_layers)}"
        )
    return {name: Layer(rows[name], columns[name]) for name in rows if len(rows[name])}


def _list_fitted_layers(data: Matrix, fit: Fit) -> list[tuple[int, Layer]]:
    """Return (cluster number, layer) for each layer of `fit`, or each block of its partition."""
    layers = list(enumerate(fit.layers, 1))
    if not layers:
        column_labels = (
            np.zeros(data.shape[1], int) if fit.column_labels is None else fit.column_labels
        )
        layers = [
            (c + 1, Layer(np.flatnonzero(fit.labels == c), np.flatnonzero(column_labels == d)))
            for c in np.unique(fit.labels[fit.labels >= 0])
            for d in np.unique(column_labels[column_labels >= 0])
        ]
    axes = data.rows, data.columns
    return [
        (
            c,
            Layer(
                *(
                    axis.include_merged_indices(axis.retained_indices[indices])
                    for axis, indices in zip(axes, layer, strict=True)
                )
            ),
        )
        for c, layer in layers
    ]


def assess(study: Study, settings: ConsensusSettings) -> Assessment:
    known_layers, scores, records = load_known_layers(study.data, settings), {}, []
    for k, fit in study.fits.items():
        fitted_layers = _list_fitted_layers(study.data, fit)
        layer_lists = list(known_layers.values()), [layer for _, layer in fitted_layers]
        scores[k] = {"consensus": kernel.compute_consensus_score(*layer_lists)}
        for name, overlaps in zip(
            known_layers, kernel.compute_layer_overlaps(*layer_lists), strict=True
        ):
            best_overlap = overlaps.max(initial=0)
            records.append(
                (k, name, fitted_layers[overlaps.argmax()][0] if best_overlap else 0, best_overlap)
            )
    table = pd.DataFrame(records, columns=["k", "known", "cluster", "jaccard"])
    return Assessment(scores, {"known_layers": table})


PLUGIN = Validator(
    "consensus",
    assess,
    ConsensusSettings,
    overlapping=True,
    check=load_known_layers,
    measures=[Measure("consensus", "highest", "consensus score")],
    title="the consensus score against known layers",
    summary="Agreement with known layers: their element-wise overlap with the fitted layers.",
    cite=["Hochreiter et al. 2010, Bioinformatics 26:1520"],
)
