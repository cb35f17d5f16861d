"""Reading delimited text and Excel tables in their common dialects."""

import datetime
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import genekin as gk
from oracles import NA, make_blobs

IDS = ["007", "NA", "HLA-DRB1", "2310009E13", "TNFα", "1e5", "NO", "a.1"]  # noqa: RUF001
SAMPLES = ["wt 1", "wt-2", "2nd", "kö"]
VALUES = make_blobs(8, 4).round(2)
VALUES[2, 1] = VALUES[5, 3] = NA


def format_table(separator="\t", decimal=".", missing="NA", corner="gene", quote=""):
    rows = [[corner, *SAMPLES][corner is None :]]
    rows[0] = [f"{quote}{name}{quote}" for name in rows[0]]
    for name, row in zip(IDS, VALUES, strict=True):
        fields = [missing if np.isnan(v) else str(v).replace(".", decimal) for v in row]
        rows.append([f"{quote}{name}{quote}", *fields])
    return "".join(separator.join(row) + "\n" for row in rows)


def create_workbook(**sheets):
    excel_workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    excel_workbook.remove(excel_workbook.active)
    for name, rows in sheets.items():
        worksheet = excel_workbook.create_sheet(name)
        for row in rows:
            worksheet.append(row)
    excel_workbook.save(buffer)
    return buffer.getvalue()


ROWS = [["gene", *SAMPLES]]
ROWS += [[i, *(None if np.isnan(v) else v for v in r)] for i, r in zip(IDS, VALUES, strict=True)]

DIALECTS = {
    "tab": format_table(),
    "comma": format_table(","),
    "semicolon": format_table(";", ","),
    "tab and decimal comma": format_table("\t", ","),
    "spaces": format_table("   ", quote='"'),
    "padded": format_table(" , "),
    "R's short header": format_table(corner=None, quote='"'),
    "R's write.table": format_table(" ", corner=None, quote='"'),
    "pandas": format_table(",", missing="", corner=""),
    "spreadsheet errors": format_table(missing="#N/A"),
    "nan": format_table(missing="nan"),
    "title": "Table S1. Expression, after 2 h\n\n" + format_table(),
    "title in a spreadsheet": "Table S1;;;;\n;;;;\n" + format_table(";", ","),
    "comments": "# made by a script\n# version\t2\n" + format_table() + "# end\n",
    "units": format_table().replace("\n", "\n\tlog2\t-\t-\t-\n", 1),
    "dashes for units": format_table().replace("\n", "\n\t-\t-\t-\t-\n", 1),
    "footnote": format_table() + "\nValues are log2 ratios\n",
    "empty rows": format_table().replace("\n", "\n\t\t\t\t\n\n"),
    "empty columns": "".join(f"\t{line}\t\t\n" for line in format_table().splitlines()),
    "no last newline": format_table().rstrip(),
    "CRLF": format_table().replace("\n", "\r\n"),
    "CR": format_table().replace("\n", "\r"),
    "Excel's separator line": "sep=;\n" + format_table(";", ","),
    "UTF-8 with a mark": format_table().encode("utf-8-sig"),
    "UTF-16": format_table().replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(format_table().encode()),
    "xlsx": create_workbook(data=ROWS),
    "xlsx with notes": create_workbook(
        about=[["Read me"]], data=[["Table S1"], [], *([None, *row] for row in ROWS)]
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_matrix(write_file, dialect):
    data = gk.read(write_file("matrix.txt", DIALECTS[dialect]))
    assert list(data.genes) == IDS
    assert list(data.samples.index) == SAMPLES
    assert_array_equal(data.values, VALUES)


def test_cp1252_is_decoded(write_file):
    data = gk.read(write_file("m.csv", "Gen;5 µM;37 °C\nMüller;1,5;2\nb;3;4,25\n".encode("cp1252")))
    assert data.to_frame().to_dict("index")["Müller"] == {"5 µM": 1.5, "37 °C": 2}


@pytest.mark.parametrize("name", ["Δgal4", "IL-1β", "NF-κB", "×", "ген", "基因"])  # noqa: RUF001
@pytest.mark.parametrize("row_count", [3, 2500])
def test_utf_8_is_never_misdetected(write_file, name, row_count):
    ids = [f"{name * (1 + i % 3)}{i}" for i in range(row_count)]
    text = "id\ta\n" + "".join(f"{gene}\t-0.19\n" for gene in ids)
    assert list(gk.read(write_file("m.tsv", text)).genes) == ids


def test_numbers_read_back_exactly(write_file):
    frame = pd.DataFrame(make_blobs(300, 5) * 10.0 ** np.arange(-60, 90, 30)).add_prefix("s")
    assert_array_equal(gk.read(write_file("m.csv", frame.to_csv())).values, frame)


def test_annotation_columns_are_separated_from_samples(write_file):
    text = "Entrez\tSymbol\tLength\ta\tb\tNote\n0012\tA\t1500\t3\t4\tx\n34\tB\t900\t5\t0\t\n"
    data = gk.read(write_file("m.tsv", text))
    assert data.to_frame().to_dict("index") == {"0012": {"a": 3, "b": 4}, "34": {"a": 5, "b": 0}}
    assert data.annotations.to_dict("list") == {
        "Symbol": ["A", "B"],
        "Length": [1500, 900],
        "Note": ["x", ""],
    }
    chosen = gk.read("m.tsv", id="symbol", columns=["Length..a"])
    assert chosen.to_frame().to_dict("index")["A"] == {"Length": 1500, "a": 3}


def test_numeric_header_is_parsed_as_times(write_file):
    data = gk.read(write_file("m.tsv", "gene\t0\t30\t7.5\nA\t1.5\t2\t3\nB\t4\t5.5\t6\n"))
    assert data.shape == (2, 3)
    assert_array_equal(data.times, [0, 30, 7.5])


def test_without_a_header_no_gene_is_lost(write_file):
    data = gk.read(write_file("m.tsv", "g1\t1.5\t-2\ng2\t4\t5.5\ng3\t0.1\t6\n"))
    assert list(data.genes) == ["g1", "g2", "g3"]


def test_a_row_or_a_column_with_no_values_is_accounted_for(write_file):
    data = gk.read(write_file("m.csv", "id,a,b,c\nx,1,NA,2\ny,,,\nz,3,NA,5\n"))
    assert list(data.genes) == ["x", "y", "z"]
    assert data.ledger.to_numpy().tolist() == [["samples", "b", "no values"]]


def test_htseq_summary_rows_are_excluded(write_file):
    data = gk.read(write_file("m.tsv", "id\ta\tb\nx\t1\t2\ny\t0\t7\n__no_feature\t900\t800\n"))
    assert list(data.genes) == ["x", "y"]
    assert list(data.ledger["id"]) == ["__no_feature"]


def test_symbols_that_became_dates_are_reported(write_file):
    rows = [["id", "a", "b"], ["X", 1, 2], [datetime.date(2020, 9, 2), 3, 4], ["Y", 5, 6]]
    with pytest.warns(gk.GenekinWarning, match="SEPT2"):
        assert gk.read(write_file("m.xlsx", create_workbook(data=rows))).shape == (3, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id\ta\tb\nx\t1\t2\ny\tlow\t4\nz\t5\t6\n", r"m.txt, line 3 \(y\), column 'a': 'low'"),
        ("id\ta\tb\nx\t1\tlow\ny\t3\t4\nz\t5\t6\n", r"line 2 \(x\), column 'b': 'low'"),
        ("clone\ta\tb\nx\t1\tlow\ny\t3\t4\nz\t5\t6\n", r"line 2 \(x\), column 'b': 'low'"),
        ("id\ta\nx\tlow\ny\t3\nz\t5\n", r"line 2 \(x\), column 'a': 'low'"),
        ("id\ta\tb\nx\t1\t2\ny\t3\t4\nz\t5\t<0.1\n", r"line 4 \(z\), column 'b'"),
        ("id\ta\tb\nx\t1\t2\ny\t-Inf\t4\n", "'y' in 'a' is -inf"),
        ("id,a,b\nx,1,2\ny,3,4,5\nz,6,7\n", r"line 3 \(y\) has 4 fields"),
        ("id,a,b,c\nx,1,2,3\ny,3,4\nz,6,7,8\n", r"line 3 \(y\) has 3 fields"),
        ('id,a,b\n"x,1,2\ny,3,4\nz,5,6\n', "line 2: .*quotation mark"),
        ("id\ta\tb\nx\t1,5\t2,5\ny\t3.5\t4,5\n", "line 3.*decimal comma"),
        ("id\ta\tb\nx\t1,234\t2,500\ny\t3,125\t4\n", "decimals or thousands"),
        ("id,baseMean,log2FoldChange,padj\nx,1,2,0.1\ny,3,4,0.2\n", "test results"),
        ("id\ta\tb\n", "no numbers"),
        ("", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "binary format that genekin reads"),
        (gzip.compress(format_table().encode())[:-30], "truncated"),
        (b"PK\x03\x04 not a workbook", "cannot be read as a workbook"),
        (create_workbook(first=ROWS, second=ROWS), "first, second.*`sheet`"),
    ],
    ids=lambda value: None if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_file_error_names_the_location(write_file, content, message):
    with pytest.raises(gk.InputError, match=message):
        gk.read(write_file("m.txt", content))


@pytest.mark.parametrize("note", ["plain", '"two\nlines"'])
def test_chunked_parsing_preserves_values_and_line_numbers(write_file, note):
    values = make_blobs(40_000, 3).round(2)
    text = "id,note,a,b,c\n" + "".join(
        f'"g{n}",{note},{a},{b},{c}\n' + "\n" * (n % 7 == 0) for n, (a, b, c) in enumerate(values)
    )
    assert_array_equal(gk.read(write_file("m.csv", text)).values, values)
    with pytest.raises(gk.InputError, match=rf"line {text.count(chr(10)) + 1} \(x\) has 6 fields"):
        gk.read(write_file("long.csv", text + "x,y,1,2,3,4\n"))


@pytest.mark.slow
def test_workbook_with_a_corrupt_zip_directory_is_read_or_rejected(write_file):
    content, rejected_count = create_workbook(first=ROWS), 0
    for index in range(len(content) - 700, len(content)):
        try:
            gk.read(write_file(f"{index}.xlsx", content[:index] + b"\xff" + content[index + 1 :]))
        except gk.InputError:
            rejected_count += 1
    assert 0 < rejected_count < 700


def test_decimal_and_sheet_options_resolve_ambiguity(write_file):
    write_file("m.tsv", "id\ta\tb\nx\t1,234\t2,500\ny\t3,125\t4\n")
    assert gk.read("m.tsv", decimal="comma").values[0, 0] == 1.234
    assert gk.read("m.tsv", decimal="point").values[0, 0] == 1234
    write_file("m.xlsx", create_workbook(first=ROWS, second=ROWS[:5]))
    assert gk.read("m.xlsx", sheet="second").shape == gk.read("m.xlsx", sheet=2).shape == (4, 4)


def test_missing_file_error_suggests_a_similar_name(write_file):
    write_file("counts.tsv", format_table())
    with pytest.raises(gk.InputError, match=r"Did you mean 'counts\.tsv'"):
        gk.read("count.tsv")


DUPLICATE_ID_TABLE = "id\ta\tb\nx\t1\tNA\ny\t2\t2\nx\t5\t6\n"


@pytest.mark.parametrize(
    ("rule", "ids", "expected_first_row"),
    [
        ("keep", ["x", "y", "x"], [1, NA]),
        ("mean", ["x", "y"], [3, 6]),
        ("sum", ["x", "y"], [6, 6]),
        ("first", ["x", "y"], [1, NA]),
    ],
)
def test_duplicate_ids_follow_the_duplicates_option(write_file, rule, ids, expected_first_row):
    options = {} if rule == "keep" else {"duplicates": rule}
    with pytest.warns(gk.GenekinWarning, match=r"repeated \(x\)"):
        data = gk.read(write_file("m.tsv", DUPLICATE_ID_TABLE), **options)
    assert list(data.genes) == ids
    assert_array_equal(data.values[0], expected_first_row)


def test_duplicate_ids_can_be_rejected(write_file):
    with pytest.raises(gk.InputError, match=r"repeated \(x\)"):
        gk.read(write_file("m.tsv", DUPLICATE_ID_TABLE), duplicates="error")


def test_data_frame_text_column_gives_ids_and_nonnumeric_value_is_reported():
    frame = pd.DataFrame({"gene": ["x", "y", "z"], "a": [1, 2, 3], "b": [4, None, 6]})
    assert list(gk.read(frame).genes) == ["x", "y", "z"]
    with pytest.raises(gk.InputError, match="1 in column 'b' is 'low'"):
        gk.read(frame.assign(b=[4, "low", 6]))


@pytest.mark.parametrize("last_heading", ["", "\t"])
@pytest.mark.parametrize("values", [make_blobs(8, 4).round(2), make_blobs(8, 4).ravel().argsort()])
def test_ids_in_an_unnamed_last_column_lose_no_sample(write_file, last_heading, values):
    values = values.reshape(8, 4)
    lines = ["\t".join([*map(str, row), f"g{index}"]) for index, row in enumerate(values)]
    data = gk.read(write_file("a.tsv", "\n".join(["s1\ts2\ts3\ts4" + last_heading, *lines])))
    assert list(data.columns.ids) == ["s1", "s2", "s3", "s4"] and data.genes[0] == "g0"
    assert_array_equal(data.values, values)


def test_numeric_row_names_before_a_last_column_of_text_are_no_sample(write_file):
    values = make_blobs(8, 3).round(2)
    lines = ["\t".join([str(900 - 7 * i), *map(str, row), f"g{i}"]) for i, row in enumerate(values)]
    data = gk.read(write_file("a.tsv", "\n".join(["s1\ts2\ts3\tsymbol", *lines])))
    assert_array_equal(data.values, values)


def format_short_header_table(headings, first_column, values, last_column):
    rows = zip(first_column, values, last_column, strict=True)
    lines = [";".join(map(str, [first, *row, last])) for first, row, last in rows]
    return "\n".join([";".join(headings), *lines])


def simulate_distinct_counts(gene_count):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(9, 1, (gene_count, 1)) * [1, 2, 0.7])
    assert len(set(counts[:, 0])) == gene_count
    return counts, [f"ENSG{index:011d}" for index in range(gene_count)]


def test_a_first_sample_of_distinct_counts_is_not_read_as_row_names(write_file):
    counts, ids = simulate_distinct_counts(40)
    text = format_short_header_table(["liver", "lung", "heart"], counts[:, 0], counts[:, 1:], ids)
    data = gk.read(write_file("a.csv", text))
    assert (list(data.columns.ids), list(data.genes)) == (["liver", "lung", "heart"], ids)
    assert_array_equal(data.values, counts)


@pytest.mark.parametrize(
    "row_names", [range(1, 41), range(5, 400, 10), np.random.default_rng(1).permutation(9000)[:40]]
)
def test_numeric_row_names_are_recognized_by_their_values(write_file, row_names):
    counts, ids = simulate_distinct_counts(40)
    text = format_short_header_table(["liver", "lung", "heart", "note"], row_names, counts, ids)
    data = gk.read(write_file("a.csv", text))
    assert list(data.columns.ids) == ["liver", "lung", "heart"]
    assert_array_equal(data.values, counts)


def test_an_ambiguous_short_header_requires_the_id_option(write_file):
    counts, ids = simulate_distinct_counts(5)
    text = format_short_header_table(["liver", "lung", "heart"], counts[:, 0], counts[:, 1:], ids)
    path = write_file("a.csv", text)
    with pytest.raises(gk.InputError, match=r"sample 'liver' or numeric row names.*to 4.*to 1"):
        gk.read(path)
    assert_array_equal(gk.read(path, id=4).values, counts)
    data = gk.read(path, id=1)
    assert list(data.columns.ids) == ["liver", "lung"]
    assert_array_equal(data.values, counts[:, 1:])


def test_a_first_column_of_categories_is_not_read_as_row_names(write_file):
    counts, ids = simulate_distinct_counts(8)
    text = format_short_header_table(["type", "a", "b", "c"], ["coding", "lnc"] * 4, counts, ids)
    data = gk.read(write_file("a.csv", text))
    assert (list(data.columns.ids), list(data.genes)) == (["a", "b", "c"], ids)
