"""Sample names and factors from a header of several rows."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import genekin as gk

BODY = "g1,1.5,2.5,3.5,4.5\ng2,5.5,6.5,7.5,0.5\ng3,2.5,0.5,1.5,9.5\n"
GROUPED = ["liver mock", "liver drug", "lung mock", "lung drug"]
FACTORS = {"tissue": ["liver", "liver", "lung", "lung"], "treatment": ["mock", "drug"] * 2}
HEADERS = {
    "merged groups": ("tissue,liver,,lung,\ntreatment,mock,drug,mock,drug\n", GROUPED, FACTORS),
    "right-aligned groups": (
        "tissue,,liver,,lung\ntreatment,mock,drug,mock,drug\n",
        GROUPED,
        FACTORS,
    ),
    "right-aligned groups above names": (
        "tissue,,liver,,lung\ngene,a,b,c,d\n",
        list("abcd"),
        {"tissue": FACTORS["tissue"]},
    ),
    "a first column outside the groups": (
        ",,WT,,KO\ngene,pool,r1,r2,r1\n",
        ["pool", "WT r1", "WT r2", "KO r1"],
        {},
    ),
    "units between the levels": (
        "tissue,liver,,lung,\n,dCt,,,\ntreatment,mock,drug,mock,drug\n",
        GROUPED,
        FACTORS,
    ),
    "Orange": ("gene,a,b,c,d\nstring,c,c,continuous,c\nmeta,,,,\n", list("abcd"), {}),
    "pandas": (
        "tissue,liver,liver,lung,lung\ntreatment,mock,drug,mock,drug\ngene,,,,\n",
        GROUPED,
        FACTORS,
    ),
    "title and unlabeled groups": (
        "Table S2,,,,\n,liver,,lung,\nGene,mock,drug,mock,drug\n",
        GROUPED,
        {},
    ),
    "numbered replicates": ("Gene,WT,,KO,\n,1,2,1,2\n", ["WT 1", "WT 2", "KO 1", "KO 2"], {}),
    "times under groups": (",WT,,KO,\ngene,0,24,0,24\n", ["WT 0", "WT 24", "KO 0", "KO 24"], {}),
    "three levels": (
        ",young,,old,\n,wt,ko,wt,wt\nid,r1,r1,r1,r2\n",
        ["young wt r1", "young ko r1", "old wt r1", "old wt r2"],
        {},
    ),
    "classes under names": (
        "Sample,a,b,c,d\nLabel,ill,ill,well,well\n",
        list("abcd"),
        {"Label": ["ill", "ill", "well", "well"]},
    ),
    "factors above names": (
        "batch,1,2,1,2\nsex,f,f,m,m\ngene,a,b,c,d\n",
        list("abcd"),
        {"batch": [1, 2, 1, 2], "sex": list("ffmm")},
    ),
    "TCGA": (
        "Hybridization REF,a,b,c,d\ngene_id" + ",normalized_count" * 4 + "\n",
        list("abcd"),
        {},
    ),
}


@pytest.mark.parametrize("case", HEADERS)
def test_stacked_header_gives_sample_names(write_file, case):
    header, expected_samples, expected_sheet = HEADERS[case]
    data = gk.read(write_file("table.csv", header + BODY))
    assert list(data.genes) == ["g1", "g2", "g3"]
    assert list(data.samples.index) == expected_samples
    assert data.samples.to_dict("list") == expected_sheet
    assert_allclose(data.values[0], [1.5, 2.5, 3.5, 4.5])


def test_measures_in_a_stacked_header_are_detected(write_file):
    header = "Hybridization REF,a,a,b,b\ngene,RPKM,raw_counts,RPKM,raw_counts\n"
    assert_allclose(gk.read(write_file("table.csv", header + BODY)).values[0], [2.5, 4.5])


def test_a_first_gene_without_an_id_is_no_header_row(write_file):
    data = gk.read(write_file("table.csv", "gene,WT,WT,KO,KO\n,0,0,7,3\n" + BODY))
    assert data.shape == (4, 4)


def test_a_first_gene_of_words_is_no_header_row(write_file):
    with pytest.raises(gk.InputError, match=r"line 2 \(g0\), column 'a': 'low' is not a number"):
        gk.read(write_file("table.csv", "gene,a,b,c,d\ng0,low,low,high,low\n" + BODY))


@pytest.mark.parametrize("body", [BODY, BODY.replace(".", "")], ids=["decimals", "counts"])
def test_merged_groups_are_read_with_the_columns_in_reverse_order(write_file, body):
    lines = (HEADERS["merged groups"][0] + body).splitlines()
    data = gk.read(write_file("a.csv", "\n".join(",".join(s.split(",")[::-1]) for s in lines)))
    expected = gk.read(write_file("b.csv", "\n".join(lines)))
    pd.testing.assert_frame_equal(data.to_frame().iloc[:, ::-1], expected.to_frame())
    assert data.samples.iloc[::-1].to_dict("list") == FACTORS


def test_centred_group_names_span_their_sequence_of_subheadings(write_file):
    body = "gene,a,b,c,a,b,c,d\n" + BODY.replace("\n", ",1.5,2.5,3.5\n")
    data = gk.read(write_file("a.csv", ",,WT,,,KO,,\n" + body))
    assert list(data.columns.ids) == ["WT a", "WT b", "WT c", "KO a", "KO b", "KO c", "KO d"]
    with pytest.raises(gk.InputError, match="which columns each group spans"):
        gk.read(write_file("b.csv", ",,WT,KO,,,,\n" + body))
