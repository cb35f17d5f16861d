"""Classifies lists of ids, and column headings, as naming genes or samples."""

import enum
import re
from collections.abc import Sequence
from typing import Literal

_MAX_TESTED_COUNT = 2000
_MIN_SYMBOL_STEM_COUNT = 15
_MIN_SERIAL_COUNT = 30

# Identifier schemes of genome databases and array makers, with an optional version or symbol.
_ACCESSION = re.compile(
    r"(?i)(\w+[|:_]|gene-)?("
    r"ENS[A-Z]{0,6}[GTP]\d{6,}|[NX][MRP]_\d{4,}|FB(gn|tr)\d+|WBGene\d+|LOC_?(Os\d\dg)?\d{5,}"
    r"|AT[1-5CM]G\d{5}|Y[A-P][LR]\d{3}[WC]|SP[ABC][CP]\w+\.\d+c?|Zm\d{5}[a-z]+\d+"
    r"|[A-Z]{2,8}\.?\d\d?G\d{5,}|[A-Z0-9]+_RS\d{5}|Rv\d{4}c?|PF3D7_\d+"
    r"|[\w/.-]*\d[\w/.-]*_(at|st)$|ILMN_\d+|A_\d\d_P\d+|cg\d{8}|ERCC-\d{5}|([a-z]{3}[-.])?(miR|let)[-.]\d+[a-z]*"
    r"|(MSTRG|XLOC|TCONS)[._]\d+|TRINITY_\w+|(gene|probe|transcript|protein)[ _.-]?\d+"
    r")([ .|_-].*)?"
)
_UNIPROT = re.compile(r"([OPQ]\d[A-Z0-9]{3}\d|[A-NR-Z]\d([A-Z][A-Z0-9]{2}\d){1,2})([-;].+)?")
# Large families make up about a fifth of a vertebrate genome; small panels hold marker genes.
_KNOWN_SYMBOL = re.compile(
    r"(?i)(M?RP[LS]|ZNF|ZFP|TMEM|KRT|CCDC|LINC|FAM|CYP|CXC[LR]|CC[LR]|MMP|WNT|FGF|TRIM|USP|RAB|CDK"
    r"|SOX|KIF|DDX|GPR|OLFR|PSM[A-D]|NDUF[A-C]|ABC[A-G]|HOX[A-D]|FOX[A-P]|CCN[A-E]|KCN[A-Q]|IL|CD"
    r"|ADAM(TS)?|ALDH|ATP|EIF|IRF|STAT|KLF|MAPK|DUSP|SERPIN[A-I]|ITG[AB]|CDKN|GATA|MCM|CDC|S100A"
    r")\d+\w*|(SLC|COL)\d+A\d+|OR\d+[A-Z]\d+|C\d+orf\d+|HLA-\w+|MT-\w+|\d{7}[A-Z]\d\dRik"
    r"|A1BG|A2M|ACTB|GAPDH|B2M|TP53|TRP53|MYC|EGFR|ERBB2|ESR1|PGR|BRCA[12]|PTEN|KRAS|BRAF|MKI67"
    r"|TNF|IFNG|VEGFA|VIM|FOS|JUN|BCL2|AKT1|TGFB1|EPCAM|PTPRC"
)
_SYMBOL_SHAPE = re.compile(r"([A-Z][A-Z0-9]{1,9}|[A-Z][a-z0-9]{2,9}|[a-z]{3}[A-Z])(-\w{1,4})?")
_SAMPLE_WORDS = (
    r"sample|patient|subject|donor|participant|individual|specimen|case|tumou?r|animal|mouse"
    r"|cell|cell_?line|library|lib|run|array|barcode|well|file"
)
_SAMPLE_ID = re.compile(
    rf"(?i)(GSM|[SED]R[RSX]|SAM[NED]A?)\d{{4,}}.*|(TCGA|GTEX|TARGET|ACH)[-.].+|(.*_)?[ACGT]{{12,}}.*"
    rf"|({_SAMPLE_WORDS})[ _.-]?\d+.*"
)
_HEADING_SUFFIX = r"s?(_?(id|name|symbol|accession|barcode|title|group|no|number)s?)?"
_SAMPLE_HEADING = re.compile(rf"(.+_)?({_SAMPLE_WORDS}){_HEADING_SUFFIX}")
_GENE_HEADING = re.compile(
    r"(.+_)?(gene|probe|probe_?set|transcript|feature|protein|target|orf|locus|symbol|ensembl"
    rf"|entrez|entrezgene){_HEADING_SUFFIX}|id_ref"
)


class GeneEvidence(enum.IntEnum):
    """How strongly a list of ids indicates genes."""

    NONE = 0
    WEAK = 1
    """The ids have the shape of symbols, which the names of cell lines also have."""
    STRONG = 2


def is_gene_accession(name: str) -> bool:
    """Return whether `name` follows the id scheme of a genome database or an array.

    Parameters
    ----------
    name : str
        An id, such as `ENSG00000141510`.

    Returns
    -------
    bool
    """
    return bool(_ACCESSION.fullmatch(name))


def rate_gene_evidence(names: Sequence[str]) -> GeneEvidence:
    """Return how strongly the distinct values of `names` indicate genes."""
    names = _select_evenly(names)
    half = len(names) / 2
    if sum(map(is_gene_accession, names)) > half:
        return GeneEvidence.STRONG
    # P10001, P10002, ... are as likely to be patients, so several first letters are required.
    proteins = [name for name in names if _UNIPROT.fullmatch(name)]
    if len(proteins) > half and len({name[0] for name in proteins}) > 1:
        return GeneEvidence.STRONG
    # DepMap appends the Entrez id in parentheses, and TCGA appends it after a bar.
    symbols = [re.sub(r" \(\d+\)$|\|\d+$", "", name) for name in names]
    symbols = [name for name in symbols if _SYMBOL_SHAPE.fullmatch(name)]
    if len(symbols) > half:
        known = [name for name in symbols if _KNOWN_SYMBOL.fullmatch(name)]
        if len(known) >= 0.1 * len(names) and _count_stems(known) >= 3:
            return GeneEvidence.STRONG
        if _count_stems(symbols) >= max(_MIN_SYMBOL_STEM_COUNT, 0.1 * len(symbols)):
            return GeneEvidence.WEAK
    serial_count = sum(bool(re.fullmatch(r"g\d+", name)) for name in names)
    return GeneEvidence.WEAK if serial_count > max(half, _MIN_SERIAL_COUNT) else GeneEvidence.NONE


def are_sample_ids(names: Sequence[str]) -> bool:
    """Return whether most of `names` are archive accessions, barcodes, or like `patient7`."""
    names = _select_evenly(names)
    return 2 * sum(bool(_SAMPLE_ID.fullmatch(name)) for name in names) > len(names)


def classify_ids(names: Sequence[str]) -> Literal["genes", "samples"] | None:
    """Return the axis that a list of ids evidently names.

    Parameters
    ----------
    names : sequence of str
        The ids.

    Returns
    -------
    {"genes", "samples"} or None
        `None` if the ids follow no known scheme.
    """
    if are_sample_ids(names):
        return "samples"
    return "genes" if rate_gene_evidence(names) == GeneEvidence.STRONG else None


def is_id_heading(heading: str) -> bool:
    """Return whether a heading is customary for a column of gene ids or of sample ids.

    Parameters
    ----------
    heading : str
        Such as `gene_id` or `Barcode`.

    Returns
    -------
    bool
    """
    return is_gene_heading(heading) or is_sample_heading(heading)


def is_sample_heading(heading: str) -> bool:
    """Return whether `heading` is customary for a column of sample ids."""
    return bool(_SAMPLE_HEADING.fullmatch(normalize_heading(heading)))


def is_gene_heading(heading: str) -> bool:
    """Return whether `heading` is customary for a column of gene ids."""
    return bool(_GENE_HEADING.fullmatch(normalize_heading(heading)))


def normalize_heading(heading: str) -> str:
    """Return `heading` in lower case, with one underscore between its words."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def _select_evenly(names: Sequence[str]) -> list[str]:
    """Return a bounded subset of the distinct names that does not depend on their order."""
    distinct = sorted(set(names))
    return distinct[:: len(distinct) // _MAX_TESTED_COUNT + 1]


def _count_stems(names: Sequence[str]) -> int:
    return len({re.split(r"[\d-]", name.casefold())[0] for name in names})
