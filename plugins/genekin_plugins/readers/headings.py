"""Column headings with a conventional meaning.

Values and name patterns decide which columns are samples. These lists break the ties: a gene's mean
or length can be distributed exactly like a sample.
"""

import re

_COORDINATE = r"(gene|tx|chrom|chr)?(start|end|stop)(pos|position|bp)?"
_AVERAGE = r"basemean\w?|aveexpr|(ave)?log2?cpm|mean|average|avg|median"
_STATISTIC = (
    rf"{_AVERAGE}|(log2?)?foldchange|log2?fc|lfc|lfcse|teststat|statistic|significant"
    r"|(adj)?[pq](val|value|adj|adjust)|padj\w*|fdr|stdev|variance|dispersion|score|rank|sum"
)
_PROPERTY = (
    r"(gene|eff|effective|exon|transcript|protein|sequence)?(length|len|width|size)(bp|nt|aa)?"
    r"|gc(content|percent)|gweight|gorder"
)
_CLASS = r"class|classes|group|cluster|label|phase|module"
_CHROMOSOME = r"chr|chrom|chromosome(name)?|seqnames?"
_LOCATION = rf"{_CHROMOSOME}|strand|position"
_ROW_NUMBER = r"index|row|no|nr|number|rank"
_GENE_ID = (
    r"entrez\w*|(gene|probe|probeset|ncbi|tax|transcript|feature|row|test|tracking)?(id|ids|name|names)"
    r"|idref|identifier|(gene|hgnc|hugo)?symbol|genes?|probes?|probeset|y?orf|uniqid|gid|feature"
    r"|locus"
)
# Also names of samples: total RNA, short days, frontal cortex, germinal center, nitric oxide.
_HOMONYM = r"total|sd|se|cv|min|max|fc|gc|gp|pos|no|nr"
_TEST_STATISTIC_LETTER = r"t|b|f|lr|z|p|q"
_ID_SUFFIX = re.compile(r"(?i)[\W_]ids?$")
_PUNCTUATION = re.compile(r"[\W_]+")


def _normalize_heading(heading: str) -> str:
    return _PUNCTUATION.sub("", heading.casefold())


def _matches_heading(pattern: str, heading: str) -> bool:
    return bool(re.fullmatch(pattern, _normalize_heading(heading)))


def is_gene_id(heading: str) -> bool:
    return _matches_heading(_GENE_ID, heading) or bool(re.search(r"(?i)(gene|[\W_]id)$", heading))


def is_identifier(heading: str) -> bool:
    """Whether the column identifies or describes a row in any way."""
    return (
        is_gene_id(heading)
        or _matches_heading(f"{_ROW_NUMBER}|description", heading)
        or bool(re.match(r"(?i)gene[\W_]", heading))
    )


def is_row_number(heading: str) -> bool:
    return heading == "#" or _matches_heading(_ROW_NUMBER, heading)


def is_chromosome(heading: str) -> bool:
    return _matches_heading(_CHROMOSOME, heading)


def is_statistic(heading: str) -> bool:
    return _matches_heading(_STATISTIC, heading)


def is_gene_property(heading: str) -> bool:
    """Whether it is a location or a size, which becomes an annotation without a note."""
    return _matches_heading(f"{_LOCATION}|{_COORDINATE}|{_PROPERTY}", heading)


def is_class(heading: str) -> bool:
    return _matches_heading(f"{_CLASS}|gp", heading)


def is_sample_factor(label: str) -> bool:
    """Whether a row with this label describes the samples, even if it holds numbers."""
    factors = r"time(point)?s?|hours?|days?|weeks?|dose|batch|rep(licate)?|condition|group|class"
    return _matches_heading(f"{factors}|eweight|eorder", re.sub(r"[(\[].*", "", label))


def classify_headings(headings: dict[int, str]) -> tuple[set[int], set[int]]:
    """Return the columns with an annotation's heading, and those whose heading may be one.

    `start` and `end` may be the ends of a time course, unless other columns locate the gene.
    Likewise `B` is a sample, unless other columns hold test results.
    """
    names = {column: _normalize_heading(heading) for column, heading in headings.items()}

    def find_columns(*patterns: str) -> set[int]:
        pattern = re.compile("|".join(patterns))
        return {column for column, name in names.items() if pattern.fullmatch(name)}

    locations, statistics = find_columns(_LOCATION, _PROPERTY), find_columns(_STATISTIC)
    definite = (
        locations | statistics | find_columns(_CLASS, _GENE_ID, "description|index|row|number")
    )
    possible = find_columns(_HOMONYM) | {c for c in headings if _ID_SUFFIX.search(headings[c])}
    if locations:
        definite |= find_columns(_COORDINATE)
    if statistics:
        definite |= find_columns("stat")  # Elsewhere, `stat` means stationary phase.
        possible |= find_columns(_TEST_STATISTIC_LETTER)
        if find_columns(_AVERAGE):
            definite |= find_columns("sd|se|cv|min|max")
    return definite, possible - definite
