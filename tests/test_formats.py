"""Readers for the formats of other programs, tested on small synthetic files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import genekin as gk
from oracles import NA


def replace_pipes_with_tabs(text):
    return text.replace("|", "\t")


SERIES = """!Series_title|"A study"
!Series_supplementary_file|"ftp://example.org/GSE1_counts.txt.gz"
!Sample_title|"first"|"second"
!Sample_geo_accession|"GSM1"|"GSM2"
!Sample_characteristics_ch1|"tissue: liver"|"age: 3"
!Sample_characteristics_ch1|"age: 2"|"tissue: lung"
!series_matrix_table_begin
"ID_REF"|"GSM1"|"GSM2"
{rows}!series_matrix_table_end
"""
# Each file contains the same two genes, followed by its expected annotations and sample fields.
FILES = {
    "gct 1.2": (
        "#1.2\n2|2\nName|Description|a|b\n01|5|1.5|2\nNA|6||4\n",
        {"Description": [5, 6]},
        {},
    ),
    "gct 1.3": (
        "#1.3\n2|2|1|1\nid|mass|a|b\ndose|na|10|20\n01|7|1.5|2\nNA|8|NaN|4\n",
        {"mass": [7, 8]},
        {"dose": [10, 20]},
    ),
    "pcl": (
        "UID|NAME|GWEIGHT|a|b\nEWEIGHT|||1|0.5\n01|x|1|1.5|2\nNA|y|2||4\n",
        {"GWEIGHT": [1, 2]},
        {"EWEIGHT": [1, 0.5]},
    ),
    "cdt": (
        "GID|UID|NAME|GWEIGHT|a|b\nAID||||ARRY1X|ARRY0X\nG1X|01|x|1|1.5|2\nG0X|NA|y|1||4\n",
        {"GID": ["G1X", "G0X"]},
        {"AID": ["ARRY1X", "ARRY0X"]},
    ),
    "featureCounts": (
        '# Program:featureCounts; Command:"featureCounts" "-a"\n'
        "Geneid|Chr|Start|End|Strand|Length|out/a.bam|out/b.bam\n"
        "01|1|10|90|+|81|1.5|2\nNA|1|200|299|-|100|NA|4\n",
        {"Length": [81, 100]},
        {"file": ["out/a.bam", "out/b.bam"]},
    ),
    "series matrix": (
        SERIES.format(rows='"01"|1.5|2\n"NA"|null|4\n'),
        {},
        {"tissue": ["liver", "lung"], "age": [2, 3]},
    ),
    "soft data set": (
        "^DATASET = GDS1\n^SUBSET = GDS1_1\n!subset_description = ill\n"
        "!subset_sample_id = GSM2,GSM1\n!subset_type = state\n^DATASET = GDS1\n"
        "!dataset_table_begin\nID_REF|IDENTIFIER|GSM1|GSM2\n01|x|1.5|2\nNA|y|null|4\n"
        "!dataset_table_end\n",
        {"IDENTIFIER": ["x", "y"]},
        {"state": ["ill", "ill"]},
    ),
    "soft family": (
        "^PLATFORM = GPL1\n!platform_table_begin\nID|Symbol\nNA|y\n01|x\n!platform_table_end\n"
        "^SAMPLE = GSM1\n!Sample_platform_id = GPL1\n!Sample_title = first\n"
        "!sample_table_begin\nID_REF|VALUE\n01|1.5\n!sample_table_end\n"
        "^SAMPLE = GSM2\n!Sample_platform_id = GPL1\n!Sample_title = second\n"
        "!sample_table_begin\nID_REF|P|VALUE\nNA|0.1|4\n01|0.2|2\n!sample_table_end\n",
        {"Symbol": ["x", "y"]},
        {"title": ["first", "second"]},
    ),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_format_is_detected_from_content(write_file, name, line_end):
    text, annotations, sample_sheet = FILES[name]
    data = gk.read(
        write_file("download.txt", replace_pipes_with_tabs(text).replace("\n", line_end))
    )
    assert list(data.genes) == ["01", "NA"]
    assert_array_equal(data.values, [[1.5, 2], [NA, 4]])
    assert data.annotations[list(annotations)].to_dict("list") == annotations
    assert data.samples[list(sample_sheet)].to_dict("list") == sample_sheet
    assert not data.notes


@pytest.mark.parametrize("labels", ["ill well", "0 1", "x y"])
def test_cls_gives_the_samples_their_classes(write_file, labels):
    write_file("m.gct", replace_pipes_with_tabs(FILES["gct 1.2"][0]))
    data = gk.read("m.gct", classes=write_file("m.cls", f"2 2 1\n# ill well\n{labels}\n"))
    assert data.classes.to_dict() == {"a": "ill", "b": "well"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SERIES.format(rows=""), r"supplementary files.*GSE1_counts\.txt\.gz"),
        (SERIES.format(rows='"01"|1|2\n').rpartition("!")[0], "is truncated"),
        ("#1.2\n3|2\nName|Description|a|b\nx|na|1|2\n", "announces 3 genes"),
        ("#1.2\nName|Description|a|b\nx|na|1|2\n", "second line"),
        ("2 2 1\n# ill well\n0 1\n", "holds no matrix"),
    ],
)
def test_corrupt_or_empty_file_raises_input_error(write_file, text, message):
    with pytest.raises(gk.InputError, match=message):
        gk.read(write_file("download.txt", replace_pipes_with_tabs(text)))


def test_h5ad_is_transposed_so_that_genes_are_rows(tmp_path):
    anndata = pytest.importorskip("anndata")
    x = np.array([[1, 0, 2], [0, 3, 0]], np.float32)
    obs = pd.DataFrame({"type": pd.Categorical(["T", "B"])}, index=["c1", "c2"])
    stored = anndata.AnnData(sparse.csr_matrix(x), obs, pd.DataFrame(index=["x", "y", "z"]))
    stored.layers["doubled"] = 2 * x
    stored.write_h5ad(tmp_path / "cells.h5ad")
    data = gk.read(tmp_path / "cells.h5ad", class_column="type")
    assert_array_equal(data.values, x.T)
    assert data.classes.to_dict() == {"c1": "T", "c2": "B"}
    assert_array_equal(gk.read(tmp_path / "cells.h5ad", layer="doubled").values, 2 * x.T)
