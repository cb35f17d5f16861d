"""Negated annotations, GMX descriptions and OBO semantics, each in several tools' layouts."""

import warnings

import numpy as np
import pytest

import genekin as gk

GENES = [f"G{number:02d}" for number in range(1, 21)]
FIRST, SECOND = GENES[:10], GENES[10:]


@pytest.fixture(scope="module")
def result():
    values = np.repeat([[5.0, 0, 0], [0, 0, 5]], 10, axis=0) + np.arange(20)[:, None] / 100
    return gk.cluster(gk.Dataset.of(values, GENES), "kmeans", k=2)


def run_enrichment(result, gene_sets, **settings):
    """Return the size and the name of each set, and the warnings as one string."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = gk.validate(
            result, "enrichment", table="enrichment", gene_sets=gene_sets, min_size=1, **settings
        ).set_index("term")
    messages = "\n".join(str(warning.message) for warning in caught)
    return table["term_size"].to_dict(), table["name"].to_dict(), messages


# The header, a line's template, the affirming and the negating qualifier, and two terms.
GO_TERMS = ("GO:9000001", "GO:9000002")
NEGATED_LAYOUTS = {
    "gene2go": (
        "#tax_id\tGeneID\tGO_ID\tEvidence\tQualifier\tGO_term\tPubMed\tCategory\n",
        "1\t{gene}\t{term}\tIDA\t{qualifier}\tname of {term}\t-\tProcess\n",
        ("involved_in", "NOT involved_in"),
        GO_TERMS,
    ),
    "quickgo.tsv": (
        "GENE PRODUCT DB\tGENE PRODUCT ID\tQUALIFIER\tGO TERM\tECO ID\n",
        "UniProtKB\t{gene}\t{qualifier}\t{term}\tECO:0000314\n",
        ("enables", "NOT|enables"),
        GO_TERMS,
    ),
    "version2.gpad": (
        "!gpad-version: 2.0\n!generated-by: nobody\n",
        "{gene}\t{qualifier}\tRO:0002327\t{term}\tPMID:1\tECO:0000314\t\t\t2020-01-01\tDB\t\t\n",
        ("", "NOT"),
        GO_TERMS,
    ),
    "phenotypes.csv": ("", "{gene},{qualifier},{term}\n", ("", "NOT"), ("HP:01", "HP:02")),
}


@pytest.mark.parametrize("file_name", NEGATED_LAYOUTS)
def test_negated_lines_are_dropped(result, write_file, file_name):
    header, template, (affirming, negating), terms = NEGATED_LAYOUTS[file_name]
    groups = (
        (FIRST, terms[0], affirming),
        (SECOND, terms[1], affirming),
        (SECOND[:5], terms[0], negating),
    )
    text = header + "".join(
        template.format(gene=gene, term=term, qualifier=qualifier)
        for genes, term, qualifier in groups
        for gene in genes
    )
    sizes, _, messages = run_enrichment(result, write_file(file_name, text))
    assert sizes == dict.fromkeys(terms, 10)
    assert "dropped 5 lines" in messages


def test_gene_or_term_named_not_is_no_qualifier(result, write_file):
    symbols = ["not", *(f"sym{gene}" for gene in GENES[1:])]
    rows = [
        f"{gene}\t{symbol}\tGO:9000001\tNOT transcription complex"
        for gene, symbol in zip(GENES, symbols, strict=True)
    ]
    assert run_enrichment(result, write_file("fly.tsv", "\n".join(rows)))[0] == {"GO:9000001": 20}


def format_columns(*columns, separator="\t"):
    rows = ([c[i] if i < len(c) else "" for c in columns] for i in range(max(map(len, columns))))
    return "".join(separator.join(row).rstrip(separator) + "\n" for row in rows)


GMX_FILES = {
    "descriptions_are_genes.gmx": format_columns(["a", "G20", *FIRST], ["b", "G01", *SECOND[:7]]),
    "blank_descriptions.gmx": format_columns(["a", "", *FIRST], ["b", "", *SECOND[:7]]),
    "stray_quote.gmx": format_columns(["a", '"G20', *FIRST], ["b", "G01", *SECOND[:7]]),
    "saved_with_commas.gmx": format_columns(
        ["a", "G11", *FIRST], ["b", "na", *SECOND[:7]], separator=","
    ),
    "renamed.txt": format_columns(["a", "G20", *FIRST], ["b", "https://x.org/b", *SECOND[:7]]),
    "lists_without_descriptions.csv": format_columns(
        ["a", *FIRST], ["b", *SECOND[:7]], separator=","
    ),
}


@pytest.mark.parametrize("file_name", GMX_FILES)
def test_gmx_descriptions_are_not_members(result, write_file, file_name):
    assert run_enrichment(result, write_file(file_name, GMX_FILES[file_name]))[0] == {
        "a": 10,
        "b": 7,
    }


@pytest.mark.parametrize(
    ("file_name", "name", "description", "settings"),
    [
        ("plain.gmx", "only_set", "na", {}),
        ("prose.gmx", "up, late", "Genes up; from table 2, column 3", {}),
        ("padded.gmx", "only_set\t", "G20\t", {}),
        ("declared.txt", "only_set", "> a comment", {"format": "gmx"}),
    ],
)
@pytest.mark.parametrize("title", [[], ["Table S2. Gene sets", ""]])
def test_gmx_with_one_set_is_read(
    result, write_file, file_name, name, description, settings, title
):
    title = title if description != "G20\t" else []  # With no description, the name is ambiguous.
    path = write_file(file_name, "\r\n".join([*title, name, description, *FIRST]))
    assert run_enrichment(result, path, **settings)[0] == {name.strip(): 10}


TOY_SETS = {"T:2": GENES[:5], "T:3": GENES[5:10], "T:4": SECOND}


def format_obo(header, *stanzas):
    stanzas = [*stanzas, "id: T:4"]
    return header + "".join("\n[Term]\n" + stanza.replace("; ", "\n") + "\n" for stanza in stanzas)


@pytest.mark.parametrize(
    ("header", "stanzas", "expected_size"),
    [
        (
            "default-namespace: toy\n",
            ["id: T:1", "id: T:2; namespace: toy; is_a: T:1", "id: T:3; is_a: T:1"],
            10,
        ),
        (
            "default-namespace: toy ! all\n",
            [
                "id: T:1; namespace: toy",
                "id: T:2; relationship: part_of T:1 ! x",
                "id: T:3; is_a: T:1",
            ],
            10,
        ),
        (
            "default-namespace: toy\n",
            ["id: T:1", "id: T:2; namespace: other; is_a: T:1", "id: T:3; is_a: T:1"],
            5,
        ),
        (
            "",
            ["id: T:1", "id: T:2; namespace: toy; is_a: T:1", "id: T:3", "id: T:3; is_a:T:1!x"],
            10,
        ),
    ],
)
def test_default_namespace_applies_to_terms_without_one(
    result, write_file, header, stanzas, expected_size
):
    ontology = write_file("toy.obo", format_obo(header, *stanzas))
    assert run_enrichment(result, TOY_SETS, ontology=ontology)[0]["T:1"] == expected_size


def test_default_namespace_gives_the_aspect(result, write_file):
    text = format_obo(
        "default-namespace: biological_process\n",
        "id: T:2",
        "id: T:3; namespace: molecular_function",
    )
    sizes = run_enrichment(
        result, TOY_SETS, ontology=write_file("toy.obo", text), aspect="biological_process"
    )[0]
    assert sizes == {"T:2": 5, "T:4": 10}


OBSOLETE = "id: T:2; is_obsolete: true; "


@pytest.mark.parametrize(
    ("stanzas", "expected"),
    [
        ([OBSOLETE + "replaced_by: T:3", "id: T:3"], {"T:3": 10}),
        (
            [
                OBSOLETE + "replaced_by: T:7",
                "id: T:7; is_obsolete: true; replaced_by: T:8 ! old",
                "alt_id: T:8; id: T:3",
            ],
            {"T:3": 10},
        ),
        (
            [
                OBSOLETE + "replaced_by: T:3; replaced_by: T:5",
                "id: T:3",
                "id: T:5; is_a: T:1",
                "id: T:1",
            ],
            {"T:3": 10, "T:5": 5, "T:1": 5},
        ),
        ([OBSOLETE + "replaced_by: T:1", "id: T:3; is_a: T:2", "id: T:1"], {"T:3": 5, "T:1": 10}),
    ],
)
def test_obsolete_term_maps_to_its_replacement(result, write_file, stanzas, expected):
    ontology = write_file("toy.obo", format_obo("", *stanzas))
    assert run_enrichment(result, TOY_SETS, ontology=ontology)[0] == expected | {"T:4": 10}


@pytest.mark.parametrize("tag", ["consider: T:3", "replaced_by: T:2"])
def test_obsolete_term_without_replacement_is_reported(result, write_file, tag):
    ontology = write_file("toy.obo", format_obo("", OBSOLETE + tag, "id: T:3"))
    sizes, _, messages = run_enrichment(result, TOY_SETS, ontology=ontology)
    assert sizes == {"T:3": 5, "T:4": 10}
    assert "dropped 1 obsolete term" in messages


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("right ! a comment", "right"),
        ('right {source="a}b", by="c"} ! a comment', "right"),
        (r"stop\! 5\Wprime\, left", "stop! 5 prime, left"),
        ("2-{[amino]methyl}phenol", "2-{[amino]methyl}phenol"),
    ],
)
def test_term_name_has_no_comment(result, write_file, value, expected):
    ontology = write_file("toy.obo", format_obo("", "id: T:2", f"id: T:3; name: {value}"))
    assert run_enrichment(result, TOY_SETS, ontology=ontology)[1]["T:3"] == expected
