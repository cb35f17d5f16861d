"""Propagates gene annotations to the ancestor terms in an OBO file."""

import graphlib
from collections import defaultdict
from dataclasses import replace

from genekin.plugin import InputError, Source, format_count, format_list
from genekin_plugins.validators.annotation.obo import Ontology, parse_obo
from genekin_plugins.validators.annotation.sets import ASPECTS, GeneSets


def propagate_annotations(sets: GeneSets, source: Source) -> GeneSets:
    """Return `sets` with each term's genes added to its ancestors in the OBO file `source`."""
    ontology = parse_obo(source.text())
    if not (terms := ontology.terms):
        raise InputError(f"{source.name} has no [Term]. Give an OBO file, such as go-basic.obo.")
    genes, unreplaced_ids = defaultdict[str, set[str]](set), []
    for term_id, members in sets.members.items():
        if not (current_ids := ontology.resolve_id(term_id)):
            unreplaced_ids.append(term_id)
        for current_id in current_ids:
            genes[current_id] |= members
    unknown_ids = sorted(genes.keys() - terms.keys())
    if unknown_ids and len(unknown_ids) == len(genes):
        raise InputError(
            f"no gene set is a term of {source.name}. The sets: {format_list(unknown_ids, 3)}. "
            f"Its terms: {format_list(terms, 3)}. Give sets named by those ids, or no ontology."
        )
    parents = {term_id: _list_parents(ontology, term_id) for term_id in terms}
    try:
        order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        raise InputError(
            f"{source.name} has a cycle: {format_list(error.args[1], 8)}. Use go-basic.obo instead."
        ) from None
    for term_id in reversed(order):
        for parent_id in parents[term_id] if term_id in genes else ():
            genes[parent_id] |= genes[term_id]
    notes = [f"{source.name} is release {ontology.version}"] if ontology.version else []
    if unknown_ids:
        notes.append(
            f"{source.name} lacks {format_count(len(unknown_ids), 'term')}, "
            "which cannot be propagated: " + format_list(unknown_ids, 3)
        )
    if unreplaced_ids:
        notes.append(
            f"dropped {format_count(len(unreplaced_ids), 'obsolete term')} without `replaced_by` "
            f"in {source.name}: {format_list(sorted(unreplaced_ids), 3)}"
        )
    return replace(
        sets,
        members=genes,
        names=sets.names | {term_id: term.name for term_id, term in terms.items() if term.name},
        aspects=sets.aspects
        | {
            term_id: ASPECTS.get(term.namespace, "")
            for term_id, term in terms.items()
            if term.namespace
        },
        notes=sets.notes + notes,
    )


def _list_parents(ontology: Ontology, term_id: str) -> list[str]:
    """Return the current parents of a term, except those declared in another namespace."""
    term = ontology.terms[term_id]
    return [
        parent_id
        for declared_id in term.parents
        for parent_id in ontology.resolve_id(declared_id)
        if (parent := ontology.terms.get(parent_id))
        and (parent_id != term_id or declared_id == term_id)
        and (parent.namespace == term.namespace or not (parent.namespace and term.namespace))
    ]
