"""Sample sheets, class files and times as R and people write them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import genekin as gk

MATRIX = pd.DataFrame(np.arange(20.0).reshape(5, 4), list("vwxyz"), ["s1", "s2", "s3", "s4"])
DAY, WEEK, MONTH, YEAR = 24, 168, 730.5, 8766

SHEETS = {
    "write.csv": '"","condition"\ns4,b\ns3,b\ns2,a\ns1,a\n',
    "write.table": '"condition"\n"s4" "b"\n"s3" "b"\n"s2" "a"\n"s1" "a"\n',
    "write.table with tabs": "condition\ns4\tb\ns3\tb\ns2\ta\ns1\ta\n",
    "write.csv2 with a title": 'Design of May\n"";"condition"\ns4;b\ns3;b\ns2;a\ns1;a\n',
    "ids last": '"condition",""\nb,s4\nb,s3\na,s2\na,s1\n',
    "variable names last": "s4,s3,s2,s1,factor\nb,b,a,a,condition\n",
    "pandas series": "\tcondition\ns4\tb\ns3\tb\ns2\ta\ns1\ta\n",
    "row numbers": '"","name","condition"\n"1",s4,b\n"2",s3,b\n"3",s2,a\n"4",s1,a\n',
    "short header in a spreadsheet": "condition,type,\ns4,b,se\ns3,b,pe\ns2,a,se\ns1,a,pe\n",
    "samples in columns": "factor,s4,s3,s2,s1\nsite,p,q,p,q\ncondition,b,b,a,a\n",
    "one factor in a row": ",s4,s3,s2,s1\ncondition,b,b,a,a\n",
    "t() and write.table": '"s4" "s3" "s2" "s1"\n"condition" "b" "b" "a" "a"\n',
    "ids in a later row": "Design\n\ncondition\tb\tb\ta\ta\nlibrary\ts4\ts3\ts2\ts1\n",
    "GEO attributes": "#samples\ntitle,w,x,y,z\naccession,S4,S3,S2,S1\nCondition,b,b,a,a\n",
}


@pytest.mark.parametrize("name", SHEETS)
def test_every_sample_sheet_layout_is_read(write_file, name):
    assert list(gk.read(MATRIX, samples=write_file("s.txt", SHEETS[name])).conditions) == list(
        "aabb"
    )


def test_data_frame_with_samples_in_columns_is_read():
    sample_sheet = pd.DataFrame(
        [list("bbaa"), [2, 1, 2, 1]], ["condition", "time"], MATRIX.columns[::-1]
    )
    for frame in sample_sheet, sample_sheet.reset_index():
        data = gk.read(MATRIX, samples=frame)
        assert list(data.conditions) == list("aabb") and list(data.times) == [1, 2, 1, 2]


def test_a_sheet_in_columns_reports_a_missing_sample(write_file):
    with pytest.raises(gk.InputError, match=r"Only in the matrix: s4. Only in s.txt: s5"):
        gk.read(
            MATRIX, samples=write_file("s.txt", SHEETS["samples in columns"].replace("s4", "s5"))
        )


CLASS_FILES = {
    "class first": ("class\tgene\nb\tz\nb\ty\na\tx\na\tw\na\tv\n", "aaabb"),
    "no header": ("2 z\n2 y\n1 x\n1 w\n1 v\n", "11122"),
    "Seurat markers": (
        "p_val,avg_log2FC,cluster,gene\n0.1,2,1,z\n0.2,3,1,y\n0.3,1,0,x\n0.4,5,0,w\n0.5,4,0,v\n",
        "00011",
    ),
    "stack() in R": ('"","ind","values"\n1,b,z\n2,b,y\n3,a,x\n4,a,w\n5,a,v\n', "aaabb"),
    "cutree in R": ('"x"\n"z" 2\n"y" 2\n"x" 1\n"w" 1\n"v" 1\n', "11122"),
    "symbols first": ("symbol,id,phase\nZ1,z,b\nY1,y,b\nX1,x,a\nW1,w,a\nV1,v,a\n", "aaabb"),
    "samples last": ("Diagnosis;Array\nb;s4\nb;s3\na;s2\na;s1\n", "aabb"),
    "samples in columns": ("id,s4,s3,s2,s1\nsubtype,b,b,a,a\n", "aabb"),
}


@pytest.mark.parametrize("name", CLASS_FILES)
def test_every_class_file_layout_is_read(write_file, name):
    text, expected = CLASS_FILES[name]
    assert list(gk.read(MATRIX, classes=write_file("c.txt", text)).classes) == list(expected)


def test_several_columns_of_classes_require_a_choice(write_file):
    path = write_file("c.csv", "sex,site,array\nf,b,s4\nm,b,s3\nf,a,s2\nm,a,s1\n")
    with pytest.raises(gk.InputError, match=r"any of sex, site.*class_column"):
        gk.read(MATRIX, classes=path)
    assert list(gk.read(MATRIX, classes=path, class_column="site").classes) == list("aabb")


def read_sheet_times(labels):
    return gk.read(MATRIX, samples=pd.DataFrame({"time": labels}, MATRIX.columns)).times


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("1w,3w,2M,6M", [WEEK, 3 * WEEK, 2 * MONTH, 6 * MONTH]),
        ("12\xa0weeks,20 weeks,2 years,10 years", [12 * WEEK, 20 * WEEK, 2 * YEAR, 10 * YEAR]),
        ("Day 0,Week 2,Month 6,Year 1", [0, 2 * WEEK, 6 * MONTH, YEAR]),
        ("D1,W4,M3,M12", [DAY, 4 * WEEK, 3 * MONTH, YEAR]),
        ("3-month-old,18 mo.,1.5 yrs,1y6m", [3 * MONTH, 18 * MONTH, 18 * MONTH, 18 * MONTH]),
        ("0h,6m,1y,2y", [0, 6 * MONTH, YEAR, 2 * YEAR]),
        ("0,30m,2h,1d", [0, 0.5, 2, DAY]),
        ("15M,30M,1H,1H30M", [0.25, 0.5, 1, 1.5]),
        ("0m,15m,30m,60m", [0, 0.25, 0.5, 1]),
        ("3M,6M,12M,24M", [3, 6, 12, 24]),
    ],
)
def test_months_and_years_are_parsed_as_times(labels, expected):
    assert_allclose(read_sheet_times(labels.split(",")), expected)


@pytest.mark.parametrize("labels", ["1d,7d,1m,3m", "6h,1d,1w,1m", "2h,6h,1M,3M", "30min,1d,2M,6M"])
def test_an_ambiguous_m_is_rejected(labels):
    with pytest.raises(gk.InputError, match="minutes or months"):
        read_sheet_times(labels.split(","))


@pytest.mark.parametrize(
    ("labels", "categories", "expected"),
    [
        ("mid,early,late,mid", "early,mid,late", [1, 0, 2, 1]),
        ("P0,E9,adult,E12", "E9,E12,E15,P0,adult", [3, 0, 4, 1]),
        ("zygote,morula,2-cell,zygote", "zygote,2-cell,morula", [0, 2, 1, 0]),
        ("2h,10h,24h,2h", "10h,24h,2h", [2, 10, 24, 2]),
    ],
)
@pytest.mark.parametrize("container", ["frame", "h5ad"])
def test_an_ordered_categorical_orders_the_times(
    write_file, container, labels, categories, expected
):
    times = pd.Categorical(labels.split(","), categories.split(","), ordered=True)
    matrix, sample_sheet = MATRIX, pd.DataFrame({"time": times}, MATRIX.columns)
    if container == "h5ad":
        anndata = pytest.importorskip("anndata")
        anndata.AnnData(MATRIX.T, obs=sample_sheet).write_h5ad(matrix := write_file("m.h5ad", ""))
        sample_sheet = None
    assert list(gk.read(matrix, samples=sample_sheet).times) == expected


def test_an_unordered_categorical_gives_no_order():
    with pytest.raises(gk.InputError, match="time_order"):
        read_sheet_times(pd.Categorical(["mid", "early", "late", "mid"]))
