"""Selects one measure from a table that has several for each sample, such as `X_FPKM`, `X_conf_lo`.

A heading is split into a measure and a stem, which names the sample. The columns that share a
measure are a family. A repeating pattern alone proves nothing, since `WT_1, WT_2, KO_1, KO_2` has
one too: a family is another measure only if it names one, and its stems are those of other columns.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from genekin.plugin import InputError, format_list

# In order of preference. Counts precede TPM, since the tests model their variance.
_ABUNDANCES = [
    re.compile(rf"\b(?:{pattern})\b")
    for pattern in (
        r"ratio [hm] [lm] normali[sz]ed",
        r"ratio [hm] [lm]",
        r"(?:max)?lfq",
        r"intensity corrected|abundances? normali[sz]ed|normali[sz]ed abundances?",
        r"intensity|intensities|quantity|signal",
        r"r?ibaq",
        r"(?<!spectral )(?<!ms ms )(?:read)?counts?|numreads|reads",
        r"tpm|abundances?",
        r"[fr]pkm",
        r"cpm|rpm|vst|rlog",
        r"spectral counts?|ms ms count|peptides|psms",
    )
]
_FOLD_CHANGE = re.compile(r"\b(?:log2? ?fc|lfc|l2fc|(?:log2?)?fold ?change)\b")
_AVERAGE = re.compile(r"\b(?:mean|average|avg|median|basemean|aveexpr|avelogcpm)\b")
_OTHER_STATISTIC = re.compile(
    r"\b(?:(?:adj)?[pq] ?(?:val|value|adj|adjust|adjusted)s?|fdr|lfcse|statistic|stdev|stderr"
    r"|std (?:dev|err|error)|standard (?:deviation|error)|variance|variability|conf (?:lo|hi)"
    r"|ci (?:lower|upper|l|r)|probability|coverage|length|detection|nbeads|narrays"
    r"|(?:intensity|ratio [hm] [lm]|abundances) count|test difference|isopct)\b"
)
# These words also occur in sample names, such as `RAW_1` or `norm_1`.
_QUALIFIER = (
    r"raw|norm|normali[sz]ed|log|log2|log10|total|unique|razor|combined|expected|est|estimated|read"
    r"|reporter|scaled|grouped|pme|posterior|pg|sd|se|sem|std|cv|fc|lr|stat|score|ratio"
)
_LETTER_AFFIX = re.compile(r"^(?P<prefix>[pqtzbf]) | (?P<suffix>[pqtzbf])$")
# Bruker's `.d` counts only in a path, since R turns `3 d` into `X3.d`.
_RUN_FILE = re.compile(r"(?i)(.+)\.(bam|sam|cram|cel|raw|dia|wiff|mzml)(\.gz)?|(.*[/\\].+)\.d")
_MEASURE_PATTERNS = [*_ABUNDANCES, _FOLD_CHANGE, _AVERAGE, _OTHER_STATISTIC]
_MEASURE_WORD = re.compile("|".join(pattern.pattern for pattern in _MEASURE_PATTERNS))
_PHRASE = re.compile(rf"{_OTHER_STATISTIC.pattern}|{_MEASURE_WORD.pattern}|\b(?:{_QUALIFIER})\b")
_WORD = re.compile(r"[^\W_]+")
_MAX_HEADING_WORDS = 40


@dataclass
class _Family:
    measure: str
    stems: dict[int, str] = field(default_factory=dict)
    """By column."""

    @property
    def stem_set(self) -> set[str]:
        return set(self.stems.values())

    @property
    def is_statistic(self) -> bool:
        # In Illumina's `AVG_Signal`, the average is over beads and not over samples.
        measure = self.measure.replace("avg signal", "signal")
        return any(p.search(measure) for p in (_FOLD_CHANGE, _AVERAGE, _OTHER_STATISTIC))

    @property
    def preference(self) -> tuple[int, int]:
        """Lower is better: the abundance's index, then the number of words that qualify it."""
        index = next((i for i, p in enumerate(_ABUNDANCES) if p.search(self.measure)), -1)
        return index, len(self.measure.split())


@dataclass(frozen=True)
class MeasureSelection:
    excluded: set[int]
    """Columns that hold other measures or statistics."""
    samples: set[int]
    """Columns of the selected measure, if the headings name one."""
    ambiguous_columns: set[int]
    """Other columns beside those. They are annotations unless their values resemble samples."""


def select_measure(headings: dict[int, str], file_name: str) -> MeasureSelection:
    """Classify the numeric columns, given as headings by column index, by their name patterns."""
    if 2 * len(runs := _find_run_files(headings)) >= max(4, len(headings)):
        others = select_measure({c: h for c, h in headings.items() if c not in runs}, file_name)
        excluded = others.excluded | others.samples
        return MeasureSelection(excluded, runs, set(headings) - runs - excluded)
    names = {c: " ".join(_WORD.findall(heading.casefold())) for c, heading in headings.items()}
    families = _group_by_measure(names)
    unmatched = families.pop("", _Family(""))
    statistics = [family for family in families.values() if family.is_statistic]
    excluded = {column for family in statistics for column in family.stems}
    qualified = [f for f in families.values() if not _MEASURE_WORD.search(f.measure)]
    excluded |= _find_qualified_copies(qualified, list(families.values()), unmatched)
    abundances = [
        family
        for family in families.values()
        if family.preference[0] >= 0 and not family.is_statistic
    ]
    # `WT_TPM_sd` beside `WT_TPM_mean` is no abundance.
    averaged = [f.stem_set for f in statistics if _AVERAGE.search(f.measure)]
    for family in abundances:
        if re.search(r"\b(sd|se|sem|std|cv)\b", family.measure) and family.stem_set in averaged:
            excluded |= set(family.stems)
    abundances = [family for family in abundances if not excluded >= set(family.stems)]
    if any(len(family.stems) > 1 for family in abundances):
        return _select_abundance(abundances, names, headings, excluded, file_name)
    if len(names) - len(excluded) < 2 and (
        profile := _select_statistic(statistics, headings, file_name)
    ):
        samples = {column for column, stem in profile.stems.items() if stem} or set(profile.stems)
        return MeasureSelection(set(names) - samples, samples, set())
    return MeasureSelection(excluded, set(), set())


def _find_run_files(headings: dict[int, str]) -> set[int]:
    """Return the columns that are named after an instrument's or an aligner's output files."""
    files = {
        c: match[1] or match[4]
        for c, heading in headings.items()
        if (match := _RUN_FILE.fullmatch(heading))
    }
    # Beside `a.norm`, the suffix of `a.raw` is no file extension.
    stems = {heading.rpartition(".")[0] for c, heading in headings.items() if c not in files}
    return {column for column, stem in files.items() if stem not in stems}


def _group_by_measure(names: dict[int, str]) -> dict[str, _Family]:
    families: dict[str, _Family] = {}
    for column, name in names.items():
        measure, stem = _split_name(name)
        families.setdefault(measure, _Family(measure)).stems[column] = stem
    return families


def _split_name(name: str) -> tuple[str, str]:
    """Return the measure and the stem. The measure is a run of adjacent measure words."""
    if name.count(" ") > _MAX_HEADING_WORDS:
        return "", name
    runs: list[list[int]] = []
    for phrase in _PHRASE.finditer(name):
        if runs and runs[-1][1] + 1 == phrase.start():
            runs[-1][1] = phrase.end()
        else:
            runs.append(list(phrase.span()))
    candidates = []
    for start, end in runs:
        family = _Family(name[start:end])
        is_affix = start == 0 or end == len(name)
        # Within a name, `counts` may be part of a path or a label; a test result never is.
        if is_affix or re.search(r"val|adj|fdr|fc$|fold|stat|diff|lfcse", family.measure):
            is_measure = bool(_MEASURE_WORD.search(family.measure))
            stem = f"{name[:start].strip()} {name[end:].strip()}".strip()
            if is_affix or is_measure:
                candidates.append(((family.is_statistic, is_measure, start), family.measure, stem))
    if candidates:
        return max(candidates)[1:]
    if letter := _LETTER_AFFIX.search(name):
        return letter[0].strip(), _LETTER_AFFIX.sub("", name, count=1)
    return "", name


def _find_qualified_copies(
    qualified: list[_Family], families: list[_Family], unmatched: _Family
) -> set[int]:
    """Return the columns such as `WT_sd` or `s1_norm` whose stems a definite family has too."""
    stems = unmatched.stem_set.union(
        *(f.stem_set for f in families if _MEASURE_WORD.search(f.measure))
    ) - {""}
    copies = [f for f in qualified if len(f.stems) > 1 and f.stem_set <= stems]
    has_statistics = any(family.is_statistic for family in families)
    # Beside bare `WT`, `WT_total` may be a sample. `WT_sd` is not.
    columns = {
        column
        for family in copies
        if has_statistics or re.fullmatch(r"se|sem|std|sd|cv|norm\w*|log\d*", family.measure)
        for column in family.stems
    }
    raw, normalized = (
        next((f for f in qualified if re.fullmatch(pattern, f.measure)), None)
        for pattern in ("raw", r"norm\w*")
    )
    # With further groups, these are more likely RAW cells and normal tissue.
    if raw and normalized and len(raw.stems) > max(1, len(unmatched.stems)):
        columns |= set(normalized.stems) if raw.stem_set == normalized.stem_set else set()
    return columns


def _select_abundance(
    abundances: list[_Family],
    names: dict[int, str],
    headings: dict[int, str],
    excluded: set[int],
    file_name: str,
) -> MeasureSelection:
    families = sorted((f for f in abundances if len(f.stems) > 1), key=lambda f: f.preference)
    best, stems = families[0], families[0].stem_set
    samples, alternatives = set(best.stems), set[int]()
    for family in abundances:
        if family is best:
            continue
        is_same_abundance = f" {best.measure} " in f" {family.measure} "
        if family.stem_set <= stems | {""}:
            if family.preference == best.preference and len(family.stems) > 1:
                raise _make_ambiguity_error([best, family], headings, file_name)
            # In `TPM_SD` beside `TPM_LD`, the sample's name looks like a qualifier.
            has_single_column = len(family.stems) == 1 and not re.search(
                "total|combined", family.measure
            )
            (samples if has_single_column and is_same_abundance else alternatives).update(
                family.stems
            )
        elif is_same_abundance and not family.stem_set & stems:
            samples.update(family.stems)
        elif len(family.stems) > 1 and not family.stem_set & (stems - {""}):
            raise _make_ambiguity_error([best, family], headings, file_name)
        else:
            alternatives.update(family.stems)
    # A heading without a stem is the total over the samples, unless R numbered the repeats.
    totals = {c for c, stem in best.stems.items() if not stem and stems != {""}}
    samples -= totals
    others = set(names) - samples
    alternatives |= _find_other_measures(names, others, stems)
    is_numbered = all(stem.isdecimal() for stem in stems - {""})
    if len(alternatives) >= len(samples):
        # A quantifier's report: its remaining columns describe the protein or the gene.
        alternatives = others
    excluded = (excluded | alternatives | totals) - (totals if is_numbered else set())
    return MeasureSelection(excluded, samples, others - excluded)


def _find_other_measures(names: dict[int, str], columns: set[int], stems: set[str]) -> set[int]:
    """Return the columns whose name is a stem, with any affix that every stem has."""
    by_affix = defaultdict(set)
    for column in columns:
        words = names[column].split()[:_MAX_HEADING_WORDS]
        for index in range(len(words) + 1):
            prefix, suffix = " ".join(words[:index]), " ".join(words[index:])
            for stem, affix in (prefix, suffix), (suffix, prefix):
                if stem in stems and stem and not stem.isdecimal():
                    by_affix[affix].add(column)
    stem_count = len(stems - {""})
    return {c for family in by_affix.values() if len(family) >= stem_count for c in family}


def _select_statistic(
    statistics: list[_Family], headings: dict[int, str], file_name: str
) -> _Family | None:
    """Without abundances, the profile is the fold changes, the group means or the only family."""
    families = [family for family in statistics if len(family.stems) > 1]
    for pattern in _FOLD_CHANGE, _AVERAGE:
        matching = [
            family
            for family in families
            if pattern.search(family.measure)
            and not _OTHER_STATISTIC.search(family.measure)
            and not re.search(r"\b(sd|se|sem|std)\b", family.measure)
        ]
        if len(matching) > 1:
            raise _make_ambiguity_error(matching, headings, file_name)
        if matching:
            return matching[0]
    return families[0] if len(statistics) == len(families) == 1 else None


def _make_ambiguity_error(
    families: list[_Family], headings: dict[int, str], file_name: str
) -> InputError:
    return make_measures_error([[headings[c] for c in f.stems] for f in families], file_name)


def make_measures_error(families: list[list[str]], file_name: str) -> InputError:
    """Return the error for several families of headings, any of which may be the samples."""
    described = "; ".join(format_list(headings, 3) for headings in families)
    return InputError(
        f"{file_name} seems to hold {len(families)} different measures: {described}. Name the "
        "samples in the option `columns`, which takes patterns such as `WT*`; list all of these if "
        "they are one measure."
    )
