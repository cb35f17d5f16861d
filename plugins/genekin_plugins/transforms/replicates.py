"""Averages replicates, and records their count and standard deviation."""

from dataclasses import replace

import numpy as np

from genekin import kernel
from genekin.plugin import (
    AxisMetadata,
    Dataset,
    InputError,
    IntArray,
    Settings,
    Transform,
    freeze_array,
    make_names_unique,
)


def merge_replicates(data: Dataset, _: Settings) -> Dataset:
    if "spread" in data.cells:
        raise InputError("the replicates are merged already. Remove one of the two steps.")
    groups = data.columns.find_replicate_groups()
    if groups is None:
        raise InputError(
            "the replicates are not known. Give a sample sheet with a `condition` or a `time` "
            "column, or name its columns for those roles under `data`."
        )
    group_count, samples = int(groups.max()) + 1, np.ascontiguousarray(data.values.T)
    # An imputed value is not a measurement. It is used only if no replicate was measured.
    measured = (
        np.where(data.cells["imputed"].T, np.nan, samples) if "imputed" in data.cells else samples
    )
    sizes = np.bincount(groups)
    counts = np.rint(
        kernel.compute_cluster_means(~np.isnan(measured), groups, group_count) * sizes[:, None]
    )
    means = kernel.compute_cluster_means(measured, groups, group_count)
    variances = kernel.compute_cluster_means((measured - means[groups]) ** 2, groups, group_count)
    standard_deviations = np.sqrt(
        variances
        * np.divide(counts, counts - 1, out=np.full(counts.shape, np.nan), where=counts > 1)
    )
    arrays = {"spread": standard_deviations, "counts": counts.astype(np.int32)}
    if "imputed" in data.cells:
        means = np.where(
            counts > 0, means, kernel.compute_cluster_means(samples, groups, group_count)
        )
        arrays["imputed"] = (counts == 0) & ~np.isnan(means)

    merged = replace(
        data,
        storage=freeze_array(means.T.copy()),
        cells={name: freeze_array(array.T.copy()) for name, array in arrays.items()},
        columns=_merge_metadata(data.columns, groups),
    )
    if sizes.max() == 1:
        return merged.with_notes("no two samples share a condition and a time, so none was merged")
    size_range = (
        f"{sizes.min()}" if sizes.min() == sizes.max() else f"{sizes.min()} to {sizes.max()}"
    )
    return merged.with_notes(
        f"{len(groups)} samples became {group_count} means of {size_range} replicates"
    )


def _merge_metadata(metadata: AxisMetadata, groups: IntArray) -> AxisMetadata:
    """Represent each group by its first sample, renamed after its condition and time."""
    first_indices = metadata.retained_indices[np.unique(groups, return_index=True)[1]]
    representatives = np.arange(metadata.size)
    representatives[metadata.retained_indices] = first_indices[groups]
    role_labels = [
        metadata.fields[role][first_indices]
        for role in ("condition", "time_label")
        if role in metadata.fields
    ]
    names = metadata.input_ids.copy()
    names[first_indices] = make_names_unique(
        [" ".join(parts) for parts in zip(*role_labels, strict=True)]
    )
    table = metadata.table
    if table is not None:
        # Drop the columns that differ among replicates, such as their number or batch.
        table = table.loc[
            :,
            (
                table.iloc[metadata.retained_indices].groupby(groups).nunique(dropna=False) == 1
            ).all(),
        ]
    fields = {"group": representatives, "name": names}
    return replace(metadata, retained_indices=freeze_array(first_indices), table=table).with_fields(
        fields
    )


PLUGIN = Transform(
    "replicates",
    merge_replicates,
    # It mixes only replicates, and a refit holds those out together.
    mixes=(),
    title="averaging of replicates",
    summary="Averages samples with equal condition and time, and stores their standard deviation.",
)
