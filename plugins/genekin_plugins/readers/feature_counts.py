"""Reads the output of featureCounts, whose samples are named by their alignment files."""

import re
from dataclasses import replace

from genekin.plugin import AxisMetadata, Dataset, Reader, Source
from genekin_plugins.readers.delimited import split_tab_format
from genekin_plugins.readers.layout import read_table
from genekin_plugins.readers.matrix import TableOptions

_EXTENSION = re.compile(r"(?i)\.(bam|sam|cram)$")
# What STAR and samtools pipelines append, as separate words: `knockout` keeps its `out`.
_ALIGNER_SUFFIX = re.compile(r"([._-]?Aligned(\.sortedByCoord)?\.out|(?i:[._-]sorted(ByCoord)?))+$")
_SIGNATURE = re.compile(
    r"(?im)^\W?Geneid\W+Chr\W+Start\W+End\W+Strand\W+Length\W|\A\W+Program:featureCounts"
)


def read_feature_counts(source: Source, options: TableOptions) -> Dataset:
    data = read_table(split_tab_format(source), options)
    paths = list(data.columns.input_ids)
    names = _derive_sample_names(paths)
    if names == paths:
        return data
    table = AxisMetadata.from_ids(paths).to_frame("file").reset_index()
    columns = replace(data.columns, names=AxisMetadata.from_ids(names).names, table=table)
    return replace(data, columns=columns)


def _derive_sample_names(paths: list[str]) -> list[str]:
    """Return the file names without suffixes or, if those repeat, the directory that differs."""
    if not all(map(_EXTENSION.search, paths)):
        return paths
    stems = [_EXTENSION.sub("", path) for path in paths]
    for candidates in [_ALIGNER_SUFFIX.sub("", stem) for stem in stems], stems:
        components = [re.split(r"[/\\]", stem) for stem in candidates]
        is_common = [len(set(level)) == 1 for level in zip(*components, strict=False)]
        for depth in -1, [*is_common, False].index(False):
            names = [parts[min(depth, len(parts) - 1)] for parts in components]
            if all(names) and len(set(names)) == len(names):
                return names
    return paths


PLUGIN = Reader(
    "featurecounts",
    read_feature_counts,
    TableOptions,
    recognises=lambda source: bool(_SIGNATURE.search(source.head)),
    summary="featureCounts' table. Samples are named after their BAM files.",
)
