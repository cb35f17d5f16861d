"""Parses the terms of an OBO file, by the OBO 1.2 and 1.4 specifications."""

import re
from dataclasses import dataclass, field

_STANZA_START = re.compile(r"^\s*\[", re.MULTILINE)
# Other relations, such as `regulates` and `has_part`, do not propagate a term's genes.
_TAG_LINE = re.compile(
    r"^[ \t]*(?:(id|name|namespace|alt_id|is_obsolete|replaced_by|is_a)[ \t]*:"
    r"|relationship:[ \t]*(?:part_of|BFO:0000050)[ \t])[ \t]*(.*)",
    re.MULTILINE,
)
_IDENTIFIER = re.compile(r"[^\s!{]*")
# Trailing modifiers, then a comment. Chemical names contain braces, but no `=` within them.
_TRAILER = re.compile(r'(?:\s\{[^{}=]*=(?:"[^"]*"|[^{}"])*\})?\s*(?:(?<!\S)!.*)?$')
_ESCAPED_WHITESPACE = dict.fromkeys("nWt", " ")


@dataclass
class Term:
    name: str = ""
    namespace: str = ""
    is_obsolete: bool = False
    parents: list[str] = field(default_factory=list)
    replacements: list[str] = field(default_factory=list)


@dataclass
class Ontology:
    version: str
    terms: dict[str, Term] = field(default_factory=dict)
    primary_ids: dict[str, str] = field(default_factory=dict)
    """The primary id of each alternative id."""

    def resolve_id(self, term_id: str) -> list[str]:
        """Return the current ids for `term_id`, following `alt_id` and `replaced_by`.

        An unknown id resolves to itself, and an obsolete term without a replacement to nothing.
        """
        current_ids, pending, visited = [], [term_id], set()
        while pending:
            candidate = pending.pop()
            if (candidate := self.primary_ids.get(candidate, candidate)) not in visited:
                visited.add(candidate)
                if (term := self.terms.get(candidate)) and term.is_obsolete:
                    pending += term.replacements
                else:
                    current_ids.append(candidate)
        return current_ids


def parse_obo(text: str) -> Ontology:
    """Return the `[Term]` stanzas of `text`. Stanzas with the same id describe one term."""
    header, *stanzas = _STANZA_START.split(text)
    ontology = Ontology(_get_header_value(header, "data-version"))
    default_namespace = _get_header_value(header, "default-namespace")
    for stanza in stanzas:
        pairs = _TAG_LINE.findall(stanza) if stanza.startswith("Term]") else []
        term_id = next((_parse_identifier(value) for tag, value in pairs if tag == "id"), "")
        if not term_id:
            continue
        term = ontology.terms.setdefault(term_id, Term(namespace=default_namespace))
        for tag, value in pairs:
            if tag == "name":
                term.name = _parse_name(value)
            elif tag == "alt_id":
                ontology.primary_ids[_parse_identifier(value)] = term_id
            elif tag == "namespace":
                term.namespace = _parse_identifier(value)
            elif tag == "is_obsolete":
                term.is_obsolete = _parse_identifier(value) == "true"
            elif tag == "replaced_by":
                term.replacements.append(_parse_identifier(value))
            elif tag != "id":
                term.parents.append(_parse_identifier(value))
    return ontology


def _get_header_value(header: str, tag: str) -> str:
    match = re.search(rf"^[ \t]*{tag}:[ \t]*(.*)", header, re.MULTILINE)
    return _parse_identifier(match[1]) if match else ""


def _parse_identifier(value: str) -> str:
    match = _IDENTIFIER.match(value.lstrip())
    return match[0] if match else ""


def _parse_name(value: str) -> str:
    if "!" in value or "{" in value:
        value = _TRAILER.sub("", value, count=1)
    return re.sub(r"\\(.)", lambda m: _ESCAPED_WHITESPACE.get(m[1], m[1]), value).strip()
