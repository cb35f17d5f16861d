"""The customary names of design factors and of control conditions."""

import re
from collections.abc import Collection

_ROLE_WORDS = {
    "replicate": "replicate replicates rep biorep techrep repeat",
    "batch": "batch run plate lane flowcell chip slide lot kit",
    "time": "time timepoint tp visit seconds minute minutes min hour hours h hr hrs day days "
    "week weeks month months hpi dpi hpf dpf zt",
    "condition": "condition conditions group treatment treat genotype strain drug dose diet "
    "stimulus stimulation infection disease diagnosis perturbation",
    "subject": "subject donor patient participant individual volunteer mouse rat animal pair",
}
_ROLE_OF_WORD = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}
# Unlike the words for a batch, these give a role only to a column on which genes depend.
_TECHNICAL = re.compile(
    r".*\b(platform|instrument|sequencer|machine|chemistry|date|center|centre|lab|laboratory"
    r"|facility|operator|technician|study|dataset|rine?|rqn|dv|integrity|pmi)( score| value)?"
)
# These qualify the word before them without changing its role, as in `donor_id`.
_SUFFIX = re.compile(
    r"id|no|nr|number|numeric|name|label|code|type|state|status|variation|ch|point"
)
_TIME_QUALIFIER = re.compile(r"post|after|of|in|sampling|harvest|collection|treatment|infection")
_EVENT_HEADING = re.compile(r"status|event|censor(ed|ing)?|dead|death|os")
_EVENT_LABEL = re.compile(r"[012]|true|false|yes|no|alive|living|dead|deceased|censored")
_CONTROL_WORDS = (
    r"control|ctrl|ctl|cntrl|con|untreated|untrt|uninduced|uninfected|unstimulated|unstim|wt"
    r"|wildtype|mock|vehicle|veh|dmso|pbs|saline|normal|healthy|baseline|before|pre|pretreatment"
    r"|placebo|sham|naive|parental|scrambled?|scr|nt|ntc|nc|nontargeting|ev|emptyvector|normoxia"
    r"|asymptomatic|asx|unexposed|unaffected"
)
# These are controls only as the target of a guide or a hairpin, as in shLuc.
_CONTROL_TARGETS = r"luc|gfp|lacz|neg"
_CONTROL = re.compile(rf"{_CONTROL_WORDS}|(sh|si|sg)(rna)?({_CONTROL_WORDS}|{_CONTROL_TARGETS})")
_ABSENCE = re.compile(r"none|no|false|0+(\.0+)?( ?[a-zµμ%/]+)?|(no|non|minus|without)[ _-].+|-\D.*")


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def get_role_of_heading(heading: str) -> str | None:
    """Return the role that a sample sheet's heading suggests, or `None`.

    The last noun decides, so `patient_age` is no subject. A time must be nothing else, because
    `survival_months` is not when the sample was taken.
    """
    words = [word for word in _split_words(heading) if not _SUFFIX.fullmatch(word)]
    unqualified = [word for word in words if not _TIME_QUALIFIER.fullmatch(word)]
    if {_ROLE_OF_WORD.get(word) for word in unqualified} == {"time"}:
        return "time"
    role = _ROLE_OF_WORD.get(words[-1]) if words else None
    return None if role == "time" else role


def is_library_layout(label: str) -> bool:
    """Return whether `label` says how a library was sequenced, as `paired-end` does."""
    return bool(re.fullmatch(r"(single|paired)(end|read)?|se|pe", "".join(_split_words(label))))


def is_technical_heading(heading: str) -> bool:
    """Return whether `heading` says how samples were processed, or how intact their RNA is."""
    words = " ".join(word for word in _split_words(heading) if not _SUFFIX.fullmatch(word))
    return get_role_of_heading(heading) == "batch" or bool(_TECHNICAL.fullmatch(words))


def is_age_heading(heading: str) -> bool:
    """Return whether `heading` names an age, as `age_at_diagnosis` does."""
    return "age" in _split_words(heading)


def is_event_indicator(heading: str, labels: Collection[str]) -> bool:
    """Return whether a column says if a survival time ended in the event, as `status` does."""
    words = _split_words(heading)
    if not words or not _EVENT_HEADING.fullmatch(words[-1]):
        return False
    levels = {label.casefold() for label in labels if label}
    return len(levels) == 2 and all(map(_EVENT_LABEL.fullmatch, levels))


def is_control_name(label: str) -> bool:
    """Return whether the whole of `label` is a customary name of a control, such as `shCtrl`."""
    return bool(_CONTROL.fullmatch("".join(_split_words(label))))


def rank_as_control(label: str) -> float:
    """Return how strongly `label` suggests a control: from 0, not at all, to 1."""
    if is_control_name(label):
        return 1.0
    if _ABSENCE.fullmatch(label.casefold()):
        return 0.9
    words = _split_words(re.sub(r"(?i)wild.type", "wt", label))
    matching_count = sum(bool(_CONTROL.fullmatch(word)) for word in words)
    return 0.8 * matching_count / max(len(words), 1)
