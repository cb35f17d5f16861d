"""Defines gene sets, and parses the fixed formats: GMT, GMX, GAF and SGD's slim mapping."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile, zip_longest

from genekin.plugin import InputError, RawTable, Source, format_count, unescape_formula

GO_ID = re.compile(r"GO:\d{7}", re.IGNORECASE)
ASPECTS = {"biological_process": "P", "molecular_function": "F", "cellular_component": "C"}
# An annotation to a root term means that no data are available for the gene.
GO_ROOTS = {"GO:0008150", "GO:0003674", "GO:0005575"}
_MIN_GAF_COLUMNS = 15
_VERSIONED_ENSEMBL_ID = re.compile(r"^(ens[a-z]*\d{11})\.\d+$")


@dataclass
class GeneSets:
    members: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Each term's genes."""
    names: dict[str, str] = field(default_factory=dict)
    aspects: dict[str, str] = field(default_factory=dict)
    """P, F or C, for the terms of the Gene Ontology."""
    aliases: list[set[tuple[str, str]]] = field(default_factory=list)
    """Sets of (alias, gene) pairs, in descending order of priority."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_mapping(cls, members: Mapping[str, Iterable[str]]) -> "GeneSets":
        return cls(defaultdict(set, {term: set(genes) for term, genes in members.items()}))

    def filter_terms(self, predicate: Callable[[str], bool]) -> "GeneSets":
        retained = {term: genes for term, genes in self.members.items() if predicate(term)}
        return replace(self, members=defaultdict(set, retained))


def normalize_id(name: str) -> str:
    """Return `name` in case-folded form, without the version suffix of an Ensembl id."""
    name = name.casefold()
    return _VERSIONED_ENSEMBL_ID.sub(r"\1", name) if name.startswith("ens") else name


def split_lines(source: Source) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and fields of each non-empty line.

    Descriptions contain unbalanced quotes, so tab-separated text is split without quoting rules.
    """
    text = source.text()
    if "\t" not in text:
        table = RawTable.from_text(text, source.name)
        yield from zip(table.lines.tolist(), table.get_all_text().tolist(), strict=True)
        return
    for line_number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            fields = line.split("\t")
            needs_stripping = (
                '"' in line or "\t " in line or " \t" in line or line != line.strip(" ")
            )
            fields = [value.strip(' "') for value in fields] if needs_stripping else fields
            yield line_number, list(map(unescape_formula, fields)) if "'" in line else fields


def parse_gmt(rows: Iterable[Sequence[str]]) -> GeneSets:
    """Parse one set from each row: its name, a description, and its genes."""
    sets = GeneSets()
    for term, *rest in rows:
        if term and not term.startswith("#") and any(rest[1:]):
            sets.members[term].update(filter(None, rest[1:]))
            if not _is_placeholder(rest[0]):
                sets.names[term] = rest[0]
    return sets


def _is_placeholder(description: str) -> bool:
    return description.casefold() in ("", "na", "n/a") or description.startswith("http")


def _find_only_name(lines: list[str], known_ids: Collection[str]) -> int:
    """Return the index of the name in a file of one set: the line before its description.

    The description is the last line before the genes that cannot be a gene's id.
    """
    leading_lines = takewhile(lambda line: normalize_id(line) not in known_ids, lines[1:])
    return max(
        (i for i, line in enumerate(leading_lines) if _is_placeholder(line) or " " in line.strip()),
        default=0,
    )


def parse_gmx(
    rows: Iterable[tuple[int, list[str]]],
    file_name: str,
    known_ids: Collection[str],
    *,
    is_strict: bool,
) -> GeneSets:
    """Return a set for each column: its name, a description, and its genes.

    `rows` are the line number and fields of each non-empty line. GSEA's format, `is_strict`, always
    has the line of descriptions. Plain lists may omit it, so there it must differ from a line of
    genes.
    """
    rows = [(line_number, fields) for line_number, fields in rows if any(fields)]
    if not rows:
        return GeneSets()
    # Titles may precede the names. They have one field, which a file of several sets exceeds.
    start = next((i for i, (_, fields) in enumerate(rows) if sum(map(bool, fields)) > 1), None)
    if start is None:
        start = _find_only_name([fields[0] for _, fields in rows], known_ids)
    (header_number, terms), *body = rows[start:]
    descriptions, notes = [], []
    if body and body[0][0] == header_number + 1:
        second_line = [field for field, term in zip(body[0][1], terms, strict=False) if term]
        gene_count = sum(normalize_id(field) in known_ids for field in second_line)
        has_description = any(
            field
            and normalize_id(field) not in known_ids
            and (_is_placeholder(field) or " " in field)
            for field in second_line
        )
        if is_strict or has_description:
            descriptions = body.pop(0)[1]
            if gene_count:
                notes.append(
                    f"line {header_number + 1} of {file_name} has descriptions, as GMX specifies, "
                    f"so {format_count(gene_count, 'gene name')} there did not count as members"
                )
    columns = zip_longest(terms, descriptions, *(fields for _, fields in body), fillvalue="")
    return replace(parse_gmt(columns), notes=notes)


def parse_gaf(source: Source) -> GeneSets:
    sets, names = GeneSets(), set()
    for line_number, fields in split_lines(source):
        if fields[0].startswith("!") or not any(fields[1:5]):
            continue
        if len(fields) < _MIN_GAF_COLUMNS or not GO_ID.fullmatch(fields[4]):
            raise InputError(
                f"{source.name}, line {line_number}: a GAF line has {_MIN_GAF_COLUMNS} or more "
                "columns, and a GO id in the fifth. Download the file again."
            )
        gene, term = sys.intern(fields[1]), fields[4].upper()
        if "NOT" not in fields[3].upper().split("|"):
            sets.members[term].add(gene)
            sets.aspects[term] = fields[8].upper()
        names.add((gene, fields[2], fields[10]))
    synonyms = {
        (name, gene) for gene, _, synonym_field in names for name in synonym_field.split("|")
    }
    return replace(sets, aliases=[{(symbol, gene) for gene, symbol, _ in names}, synonyms])


def is_slim_row(fields: Sequence[str]) -> bool:
    return (
        len(fields) >= 6
        and fields[3].upper() in ASPECTS.values()
        and fields[2][1:].lstrip("GD:S").isdigit()
    )


def parse_slim(rows: Iterable[Sequence[str]]) -> GeneSets:
    """Parse rows of feature, symbol, SGD id, aspect, term name and term id (`other` has none)."""
    sets = GeneSets(aliases=[set()])
    for gene, symbol, sgd_id, aspect, name, term, *_ in filter(is_slim_row, rows):
        sets.aliases[0] |= {(symbol, gene), (sgd_id, gene)}
        if GO_ID.fullmatch(term):
            sets.members[term.upper()].add(gene)
            sets.names[term.upper()], sets.aspects[term.upper()] = name, aspect.upper()
    return sets
