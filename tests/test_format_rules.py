"""Rules of other programs' formats, and the limits on a table's size."""

import gzip
import io
import time
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import genekin as gk
from genekin.plugin import Source
from genekin_plugins.readers.gct import read_classes

FEATURE_COUNTS = "Geneid|Chr|Start|End|Strand|Length"
SIX_SAMPLES = "id|a|b|c|d|e|f\ng|1|2|3|4|5|6\n"
ROWS = [["id", "a", "b"], ["g1", 1.5, 2], ["g2", 3, 4.5]]


@pytest.fixture
def write_tabs(write_file):
    return lambda name, text: write_file(name, text.replace("|", "\t"))


@pytest.mark.parametrize("gene", ["AID", "Aid"])
@pytest.mark.parametrize(
    "template",
    [
        "UID|NAME|GWEIGHT|a|b\nEWEIGHT|||1|1\nABC|x|1|1|2\n{}|y|1|3|4\n",
        "UID|NAME|a|b\nABC|x|1|2\n{}|y|3|4\n",
        "GID|UID|NAME|GWEIGHT|a|b\nAID||||ARRY0X|ARRY1X\nG0X|ABC|x|1|1|2\nG1X|{}|y|1|3|4\n",
        "UID|NAME|GWEIGHT|a|b\nAID|||ARRY0X|ARRY1X\nEWEIGHT|||1|1\nABC|x|1|1|2\n{}|y|1|3|4\n",
    ],
)
def test_pcl_keeps_a_gene_named_aid(write_tabs, template, gene):
    data = gk.read(write_tabs("m.pcl", template.format(gene)))
    assert data.to_frame().to_dict("index") == {"ABC": {"a": 1, "b": 2}, gene: {"a": 3, "b": 4}}


@pytest.mark.parametrize(("heading", "expected"), [("", ["a", "b"]), ("t0", ["a", "t0", "b"])])
def test_only_an_unnamed_constant_column_is_a_spacer(write_tabs, heading, expected):
    text = f"UID|NAME|a|{heading}|b\nEWEIGHT||1|0|1\ng1|x|1.5|0|2\ng2|y|3|0|4\n"
    assert list(gk.read(write_tabs("m.cdt", text)).samples.index) == expected


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        ("# c#1 c#2 c#3", "0 0 1 1 2 2", "c#1 c#1 c#2 c#2 c#3 c#3"),
        ("#c#1 c#2 c#3", "c#3 c#3 c#1 c#1 c#2 c#2", "c#3 c#3 c#1 c#1 c#2 c#2"),
        ("# #1 #2 #3", "0 1 2\n0 1 2", "#1 #2 #3 #1 #2 #3"),
        ("#\tC#\tF#\tG", "x\tx\ty\ty\tz\tz", "C# C# F# F# G G"),
    ],
)
def test_cls_removes_only_the_leading_hash(write_tabs, names, labels, expected):
    classes = write_tabs("m.cls", f"6 3 1\n{names}\n{labels}\n")
    data = gk.read(write_tabs("m.tsv", SIX_SAMPLES), classes=classes)
    assert list(data.classes) == expected.split()


def test_cls_notes_reach_the_dataset(write_tabs):
    classes = write_tabs("m.cls", "6 2 1\n# ill well\n1 1 1 0 0 0\n")
    assert "GSEA" in gk.read(write_tabs("m.tsv", SIX_SAMPLES), classes=classes).notes[0]


def test_cls_checks_the_number_of_classes(write_tabs):
    classes = write_tabs("m.cls", "6 2 1\n# wild type mutant\n0 0 0 1 1 1\n")
    with pytest.raises(gk.InputError, match="announces 2 classes, but line 2 names 3"):
        gk.read(write_tabs("m.tsv", SIX_SAMPLES), classes=classes)


@pytest.mark.parametrize(
    ("labels", "first_class", "note_count"),
    [("1 1 2 2 0 0", "well", 1), ("0 2 1 0 2 1", "ill", 1), ("0 1 0 2 1 2", "ill", 0)],
)
def test_cls_notes_where_gsea_and_genepattern_differ(write_file, labels, first_class, note_count):
    classes = read_classes(Source(write_file("m.cls", f"6 3 1\n# ill well cured\n{labels}\n")))
    assert classes[0] == first_class
    assert sum("GSEA" in note and "GenePattern" in note for note in classes.notes) == note_count


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("knockout.bam washout.bam pool_unsorted.bam", "knockout washout pool_unsorted"),
        ("x/aAligned.sortedByCoord.out.bam x/b_Aligned.out.bam", "a b"),
        ("knock.out.sorted.bam presorted.sorted.bam", "knock.out presorted"),
        ("cd4.sorted.cram cd4.cram", "cd4.sorted cd4"),
        ("run/a/Aligned.out.sam run/b/Aligned.out.sam", "a b"),
        ("counts/mean_a.bam counts/b_fdr.bam counts/c.bam", "mean_a b_fdr c"),
    ],
)
def test_featurecounts_sample_names_come_from_paths(write_tabs, paths, expected):
    header, counts = "|".join([FEATURE_COUNTS, *paths.split()]), "|7" * len(paths.split())
    data = gk.read(write_tabs("m.txt", f"{header}\ng1|1|1|9|+|9{counts}\n"))
    assert list(data.samples.index) == expected.split()


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("command", ['"-a" "genes.gtf"', '"sample.bam" ' * 2000], ids=len)
def test_featurecounts_with_many_exons_is_read(write_file, separator, command):
    lines = [f"# Program:featureCounts v2.0.3; Command:{command}", f"{FEATURE_COUNTS}|a.bam|b.bam"]
    for gene, exon_count in enumerate([15, 1, 12, 1, 1, 9]):
        lists = [";".join([field] * exon_count) for field in ("1", "100", "250", "+")]
        lines.append("|".join([f"g{gene}", *lists, "151", str(gene), "8"]))
    data = gk.read(write_file("m.txt", "\n".join(lines).replace("|", separator)))
    assert data.to_frame().to_dict("list") == {"a": list(range(6)), "b": [8] * 6}


@pytest.mark.parametrize(
    ("platform_ids", "sample_ids", "expected_ids"),
    [
        ("P1_AT P2_AT", ["P1_at P2_at", "P1_AT P2_AT"], "P1_AT P2_AT"),
        ("ilmn_1 ilmn_2", ["ILMN_1 ILMN_2", "ILMN_1 ILMN_2"], "ilmn_1 ilmn_2"),
        ("Yal1 Yal2", ["YAL1 Yal2", "yal1 YAL2"], "Yal1 Yal2"),
        ("dl Dl", ["dl Dl", "dl Dl"], "dl Dl"),
    ],
)
def test_soft_matches_probe_ids_in_any_case(write_tabs, platform_ids, sample_ids, expected_ids):
    text = "^PLATFORM = GPL1\n!platform_table_begin\nID|Symbol\n{}|A\n{}|B\n!platform_table_end\n"
    text = text.format(*platform_ids.split())
    for number, ids in enumerate(sample_ids):
        text += f"^SAMPLE = GSM{number}\n!Sample_platform_id = GPL1\n!sample_table_begin\n"
        text += "ID_REF|VALUE\n{}|1\n{}|2\n!sample_table_end\n".format(*ids.split())
    data = gk.read(write_tabs("family.soft", text))
    assert list(data.genes) == expected_ids.split()
    assert list(data.annotations["Symbol"]) == ["A", "B"]
    assert_array_equal(data.values, [[1, 1], [2, 2]])


@pytest.mark.parametrize("null", ["-666", "-666.0", '"-666"'])
def test_gct_null_annotations_are_missing(write_tabs, null):
    text = f"#1.3\n2|2|2|1\nid|family|mass|a|b\ndose|{null}|{null}|1|{null}\n"
    text += f"g1|kin|{null}|-666|2\ng2|{null}|7|3|4\n"
    data = gk.read(write_tabs("m.gct", text), class_column="family")
    assert list(data.classes) == ["kin", ""]
    assert_array_equal(data.annotations["mass"], [np.nan, 7])
    assert_array_equal(data.samples["dose"], [1, np.nan])
    assert data.values[0, 0] == -666


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ('"putative kinase', '"putative kinase'),
        ('"novel" protein', '"novel" protein'),
        ('"', '"'),
        ('"kinase, ""novel"""', 'kinase, "novel"'),
    ],
)
@pytest.mark.parametrize(
    "template",
    [
        '#1.2\n2|2\nName|NAME|a|b\ng1|{}|1|2\ng2|5 end"|3|4\n',
        'UID|NAME|GWEIGHT|a|b\ng1|{}|1|1|2\ng2|5 end"|1|3|4\n',
        "^DATASET = GDS1\n!dataset_table_begin\nID_REF|NAME|GSM1|GSM2\n"
        'g1|{}|1|2\ng2|5 end"|3|4\n!dataset_table_end\n',
    ],
    ids=["gct", "pcl", "soft"],
)
def test_formats_without_quoting_keep_quotation_marks(write_tabs, template, field, expected):
    data = gk.read(write_tabs("m.txt", template.format(field)))
    assert list(data.annotations["NAME"]) == [expected, '5 end"']
    assert_array_equal(data.values, [[1, 2], [3, 4]])


@pytest.mark.parametrize("error", ["#REF!", "#NAME?", "#SPILL!", "#CALC!", "#GETTING_DATA"])
def test_spreadsheet_errors_are_missing(write_file, error):
    data = gk.read(write_file("m.csv", f"id,a,b\ng1,1.5,{error}\ng2,{error},2\ng3,3,4\n"))
    assert_array_equal(data.values, [[1.5, np.nan], [np.nan, 2], [3, 4]])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8", "utf-16"])
@pytest.mark.parametrize("character", ["µ", "基", "🧬"])
def test_multibyte_character_across_the_detection_boundary_is_decoded(
    write_file, character, encoding
):
    for offset in range(4):
        text = f'!Series_summary\t"{"x" * offset}{character * 9000}"\n'
        text += '!Sample_geo_accession\t"GSM1"\n!Sample_characteristics_ch1\t"tissue: leaf"\n'
        text += '!series_matrix_table_begin\n"ID_REF"\t"GSM1"\n"p"\t1\n!series_matrix_table_end\n'
        data = gk.read(write_file("m.txt.gz", gzip.compress(text.encode(encoding))))
        assert list(data.samples["tissue"]) == ["leaf"]


@pytest.mark.parametrize("options", [{}, {"layer": "copy"}, {"obsm": "X_pca"}])
def test_gzipped_h5ad_is_read(write_file, tmp_path, options):
    anndata = pytest.importorskip("anndata")
    values = np.arange(6.0).reshape(2, 3)
    anndata.AnnData(values, layers={"copy": values}, obsm={"X_pca": values}).write_h5ad("m.h5ad")
    path = write_file("m.h5ad.gz", gzip.compress((tmp_path / "m.h5ad").read_bytes()))
    assert_array_equal(gk.read(path, **options).values, values.T)


@pytest.mark.parametrize("dtype", ["object", "string", "str"])
def test_a_typing_error_in_a_data_frame_is_named_for_any_text_dtype(dtype):
    # With this option, `str` is the text dtype of pandas 3.
    with pd.option_context("future.infer_string", dtype == "str"):
        frame = pd.DataFrame({"a": [1, 2, 3], "b": pd.Series(["2.5", "2.1x", "3"], dtype=dtype)})
    with pytest.raises(gk.InputError, match=r"column 'b' is '2\.1x'"):
        gk.read(frame.set_axis(["g1", "g2", "g3"]))


def save_workbook(worksheets, states=None, stray_cell=None):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for name, rows in worksheets.items():
        worksheet = workbook.create_sheet(name)
        worksheet.sheet_state = (states or {}).get(name, "visible")
        for row in rows:
            worksheet.append(row)
    if stray_cell:
        worksheet[stray_cell] = "note"
    workbook.save(content)
    return content.getvalue()


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_hidden_worksheet_is_read_only_by_name(write_file, state, order):
    worksheets = [("data", ROWS), ("old", ROWS + [[f"old{n}", n, 0.5] for n in range(9)])]
    path = write_file("m.xlsx", save_workbook(dict(worksheets[::order]), {"old": state}))
    assert gk.read(path).shape == (2, 2)
    assert gk.read(path, sheet="old").shape == (11, 2)


@pytest.mark.parametrize(
    ("stray_cell", "extent"),
    [
        ("BZ1048576", "row 1,048,576 and column 78"),
        ("XFD1048576", "row 1,048,576 and column 16,384"),
        ("XFD400", "row 400 and column 16,384"),
    ],
)
def test_a_stray_cell_is_rejected_before_loading(write_file, stray_cell, extent):
    path = write_file("m.xlsx", save_workbook({"data": ROWS, "notes": ROWS}, stray_cell=stray_cell))
    with pytest.raises(gk.InputError, match=rf"sheet notes\) extends to {extent}, over the limit"):
        gk.read(path)
    assert gk.read(path, sheet="data").shape == (2, 2)


def test_a_formatted_empty_cell_does_not_extend_a_worksheet(write_file):
    workbook = openpyxl.load_workbook(io.BytesIO(save_workbook({"data": ROWS})))
    workbook["data"]["XFD1048576"].number_format = "0.00"
    workbook.save(path := write_file("m.xlsx", b""))
    assert gk.read(path).shape == (2, 2)


@pytest.mark.parametrize("has_stray_cell", [False, True])
def test_ods_extent_counts_only_used_cells(write_file, has_stray_cell):
    def format_cell(value):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        text = f"<text:p>{value}</text:p>"
        return f"<table:table-cell office:value-type={kind}>{text}</table:table-cell>"

    blanks = '<table:table-cell table:number-columns-repeated="1000"/>'
    rows = [f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in ROWS]
    rows.append(f'<table:table-row table:number-rows-repeated="999996">{blanks}</table:table-row>')
    rows += [f"<table:table-row>{blanks}{format_cell('x')}</table:table-row>"] * has_stray_cell
    with zipfile.ZipFile(path := write_file("m.ods", b""), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        table = f'<table:table table:name="data">{"".join(rows)}</table:table>'
        archive.writestr("content.xml", f"<office:spreadsheet>{table}</office:spreadsheet>")
    if has_stray_cell:
        with pytest.raises(gk.InputError, match="row 1,000,000 and column 1,001"):
            gk.read(path)
    else:
        assert gk.read(path).shape == (2, 2)


@pytest.mark.parametrize(
    ("unit", "repeat_count", "message"),
    [
        (b"\t", 50_000_000, "line 3 is longer than the limit of 32 MiB"),
        (b"ACGT", 50_000_000, "line 3 is longer than the limit of 32 MiB"),
        (b",", 20_000_000, "line 3 has more than the limit of 1,000,000 columns"),
        (b" 0", 1_000_000, "line 3 has more than the limit of 1,000,000 columns"),
    ],
)
def test_an_oversized_line_is_rejected_with_little_memory(write_file, unit, repeat_count, message):
    repeats = gzip.compress(unit * 1_000_000) * (repeat_count // 1_000_000)
    path = write_file("m.tsv.gz", gzip.compress(b"id\ta\tb\ng\t1\t2\nh") + repeats)
    tracemalloc.start()
    try:
        with pytest.raises(gk.InputError, match=message):
            gk.read(path)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["table", "measures", "stacked", "pcl", "gct"])
def test_reading_is_linear_in_the_columns(write_tabs, layout):
    def measure_seconds(column_count):
        names = [f"s{n}" for n in range(column_count)]
        if layout == "measures":
            names = [f"s{n // 2}_{('TPM', 'FPKM')[n % 2]}" for n in range(column_count)]
        header = {
            "pcl": "UID|{}\nEWEIGHT" + "|1" * column_count,
            "gct": f"#1.3\n3|{column_count}|0|0\nid|{{}}",
            "stacked": "id|{}\nsex" + "|f|m" * (column_count // 2),
        }.get(layout, "id|{}")
        body = "".join(f"\ng{n}" + f"|{n}.5" * column_count for n in range(3))
        path = write_tabs("m.txt", header.format("|".join(names)) + body)
        start = time.process_time()
        assert gk.read(path).shape == (3, column_count // (2 if layout == "measures" else 1))
        return time.process_time() - start

    # With 8 times the columns, quadratic time would be 64 times as long.
    assert measure_seconds(16_000) < 24 * max(measure_seconds(2_000), 0.02)


def test_a_quoted_line_break_does_not_split_a_feature_counts_row(write_tabs):
    text = f'{FEATURE_COUNTS}|a|b\n"g1\nalias"|c|1|9|+|8|4|5\ng2|"c\nd"|1|9|+|8|6|7\n'
    data = gk.read(write_tabs("counts.txt", text))
    assert [gene.split() for gene in data.genes] == [["g1", "alias"], ["g2"]]
    assert_array_equal(data.values, [[4, 5], [6, 7]])
