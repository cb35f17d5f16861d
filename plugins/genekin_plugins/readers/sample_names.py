"""Derives sample names from the paths of per-sample files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_EXTENSION = re.compile(r"(?i)(\.(txt|tsv|csv|tab|out|sf|results|xls|dat))?(\.gz)?$")
# What tools and pipelines append to the sample name.
_TOOL_WORDS = (
    r"counts?|read_?counts?|gene_?counts?|raw|htseq|features?|featurecounts?|fc|genes?|isoforms"
    r"|quant|abund|abundances?|salmon|kallisto|rsem|star|stringtie|aligned|sorted|sortedbycoord"
    r"|bam|out|output|rna_seq|augmented"
)
_TOOL_SUFFIX = re.compile(rf"(?i)((^|[._-])({_TOOL_WORDS})|[._-]?ReadsPerGene)$")


def derive_sample_names(paths: Sequence[Path]) -> list[str]:
    """Return a distinct name for each path.

    The names are those of the files without extensions and tool suffixes. If those are equal, as
    with Salmon's `quant.sf`, they are those of the directories that differ.
    """
    stems = [_EXTENSION.sub("", path.name, count=1) for path in paths]
    directories = [path.parts[:-1] for path in get_relative_paths(paths)]
    depth = min(map(len, directories))
    levels = [[parts[level] for parts in directories] for level in reversed(range(depth))]
    for names in stems, *levels:
        if len(set(names)) == len(names):
            return _strip_tool_suffixes(names)
    # The same name occurs in several directories, as in control/rep1.txt and treated/rep1.txt.
    prefixes = ["_".join(parts) for parts in directories]
    suffixes = _strip_tool_suffixes(stems) if len(set(stems)) > 1 else [""] * len(stems)
    names = ["_".join(filter(None, pair)) for pair in zip(prefixes, suffixes, strict=True)]
    if len(set(names)) == len(names):
        return names
    return [path.as_posix() for path in get_relative_paths(paths)]


def get_relative_paths(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` without their common parent directory."""
    parent = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(parent) for path in paths]


def _strip_tool_suffixes(names: list[str]) -> list[str]:
    """Strip a suffix only if every name has it, so that `knock_out` beside `wt` is kept."""
    while True:
        matches = [_TOOL_SUFFIX.search(name) for name in names]
        suffixes = {match and match[0] for match in matches}
        if len(suffixes) > 1 or not (suffix := suffixes.pop()) or suffix in names:
            return names
        names = [name.removesuffix(suffix) for name in names]
