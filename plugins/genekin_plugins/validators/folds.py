"""Selects the column folds. All validators use the same folds, and so share cached refits."""

from pydantic import Field

from genekin.plugin import IntArray, Settings, Study

# When samples are clustered, the columns are thousands of genes.
_MAX_LEAVE_ONE_OUT_FOLDS, _WIDE_MATRIX_FOLDS = 200, 20


class FoldSettings(Settings):
    folds: int | None = Field(None, ge=2)
    """The number of folds in which the columns are left out. By default one for each column, or 20
    if there are over 200.
    """


def select_folds(study: Study, settings: FoldSettings) -> tuple[list[IntArray], list[str]]:
    """Return the column indices of each fold, and a message if the columns were grouped."""
    folds = study.folds(settings.folds)
    if settings.folds is not None or len(folds) <= _MAX_LEAVE_ONE_OUT_FOLDS:
        return folds, []
    folds, column_count = study.folds(_WIDE_MATRIX_FOLDS), study.data.shape[1]
    return folds, [f"the {column_count:,} columns were left out in {len(folds)} folds, not singly"]
