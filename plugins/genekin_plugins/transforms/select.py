"""Retains or excludes listed genes and samples."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import TypeAdapter, ValidationError, ValidationInfo, field_validator, model_validator

from genekin.plugin import (
    AxisMetadata,
    BoolArray,
    Dataset,
    InputError,
    InputFile,
    Settings,
    Source,
    Transform,
    describe_mismatch,
    match_ids,
    read_raw_table,
)
from genekin_plugins.validators.annotation.sets import normalize_id

IdList = tuple[str, ...] | InputFile | None


class SelectSettings(Settings):
    genes: IdList = None
    """The genes to retain: a list, or a file with the ids or the symbols in a column."""
    samples: IdList = None
    """The samples to retain: a list, or a file with the names in a column."""
    drop_genes: IdList = None
    """The genes to exclude."""
    drop_samples: IdList = None
    """The samples to exclude."""

    @field_validator("*", mode="before")
    @classmethod
    def _require_existing_file(cls, value: object, info: ValidationInfo) -> object:
        """Report the error of `InputFile`, which that of the union's first member would hide."""
        if isinstance(value, str | Path):
            try:
                TypeAdapter(InputFile).validate_python(value, context=info.context)
            except ValidationError as error:
                reason = str(error.errors()[0]["ctx"]["error"])
                raise ValueError(f"{reason} Write ids as a list, even a single id.") from None
        return value

    @model_validator(mode="after")
    def _require_list(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError("give at least one of genes, samples, drop_genes, drop_samples")
        return self


def select_ids(data: Dataset, settings: SelectSettings) -> Dataset:
    for key, names in settings:
        if names is None:
            continue
        is_gene_list = key.endswith("genes")
        is_listed, notes = _match_listed_ids(
            data.rows if is_gene_list else data.columns, names, key, strict=not is_gene_list
        )
        is_excluded, reason = (
            (is_listed, "dropped by name")
            if key.startswith("drop")
            else (~is_listed, "not in the list")
        )
        if is_gene_list:
            data = data.without_rows(is_excluded, f"select: {reason}", is_expressed=True)
        else:
            data = data.without_columns(is_excluded, f"select: {reason}")
        data = data.with_notes(*notes)
    return data


def _match_listed_ids(
    metadata: AxisMetadata, names: tuple[str, ...] | Path, key: str, *, strict: bool
) -> tuple[BoolArray, list[str]]:
    """Return the mask of the listed ids, and notes. With `strict`, an unknown id is an error.

    Gene lists often have ids that a matrix lacks, but an unknown sample is a typing error.
    """
    source_name = names.name if isinstance(names, Path) else f"`{key}`"
    requested_ids = _read_list(names, metadata) if isinstance(names, Path) else list(names)
    matches = _match_names(requested_ids, metadata)
    absent_ids = [name for name in dict.fromkeys(requested_ids) if name not in matches]
    hint = describe_mismatch(
        list(metadata.ids) if strict or not matches else [], absent_ids, source_name
    )
    if absent_ids and (strict or not matches):
        raise InputError(f"{source_name} lists ids that the matrix lacks. {hint} Correct them.")
    selected_ids = set().union(*matches.values())
    notes = [
        f"{len(absent_ids):,} of {len(matches) + len(absent_ids):,} listed ids are not in the "
        f"matrix. {hint}"
    ]
    return np.array(
        [name in selected_ids for name in metadata.ids], bool
    ), notes if absent_ids else []


def _match_names(names: Iterable[str], metadata: AxisMetadata) -> dict[str, set[str]]:
    """Return the ids that each name matches: as an id, an unversioned Ensembl id or a symbol."""
    names, matrix_ids = list(names), [*metadata.ids, *metadata.input_ids]
    matches = {name: {match} for name, match in match_ids(names, matrix_ids).items()}
    if not metadata.holds_genes or len(matches) == len(set(names)):
        return matches
    ids_by_ensembl_id, ids_by_symbol = defaultdict(set), defaultdict(set)
    for gene_id in matrix_ids:
        if (key := normalize_id(gene_id)).startswith("ens"):
            ids_by_ensembl_id[key].add(gene_id)
    if metadata.symbols is not None:
        for symbol, gene_id in zip(metadata.symbols, metadata.input_ids, strict=True):
            ids_by_symbol[symbol].add(gene_id)
    symbols = match_ids(filter(None, names), ids_by_symbol)
    return (
        {name: ids_by_symbol[symbol] for name, symbol in symbols.items()}
        | {name: ids for name in names if (ids := ids_by_ensembl_id.get(normalize_id(name)))}
        | matches
    )


def _read_list(path: Path, metadata: AxisMetadata) -> list[str]:
    """Read the column that best matches `metadata`, without its comments and heading."""
    text = read_raw_table(Source(path)).get_all_text()
    columns = text[:1] if len(text) == 1 else text.T
    # A symbol may match several rows, so a tie goes to the column of ids.
    names = max(
        columns,
        key=lambda column: (
            len(_match_names(column, metadata)),
            len(match_ids(column, metadata.input_ids)),
        ),
    )
    names = [name for name in names if name and not name.startswith("#")]
    has_heading = (
        len(names) > 1
        and not _match_names(names[:1], metadata)
        and not any(c.isdigit() for c in names[0])
    )
    return names[has_heading:]


PLUGIN = Transform(
    "select",
    select_ids,
    SelectSettings,
    selects=True,
    sparse=True,
    matrix_copies=2,
    title="selection by name",
    summary="Keeps or drops listed genes and samples.",
)
