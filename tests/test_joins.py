"""Sample sheets, times and known classes."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import genekin as gk

MATRIX = "id\tctl_1\tctl_2\tdrug_1\nx\t1\t2\t3\ny\t4\t5\t6\nx\t7\t8\t9\n"
SAMPLE_SHEET = "sample,condition,time\ndrug_1,drug,24h\nctl_1,control,2h\nctl_2,control,30min\n"


@pytest.fixture
def read_with_metadata(write_file):
    write_file("m.tsv", MATRIX)
    return lambda key, text, **options: gk.read(
        "m.tsv", **{key: write_file("side.csv", text)}, **options
    )


@pytest.mark.parametrize(
    "sample_sheet",
    [
        SAMPLE_SHEET,
        SAMPLE_SHEET.replace(",", ";").replace("\n", "\r\n").encode("utf-16"),
        "Experiment 12, May\n\n" + SAMPLE_SHEET + ",,\n",
        SAMPLE_SHEET.replace("sample,condition,time", "Sample , CONDITION , Time").replace(
            "ctl", "CTL"
        ),
        SAMPLE_SHEET.removeprefix("sample,"),
        "time,condition,file\n24h,drug,drug_1\n2h,control,ctl_1\n30min,control,ctl_2\n",
        SAMPLE_SHEET + "unused,drug,8h\n",
    ],
)
def test_sample_sheet_is_joined_by_name(read_with_metadata, sample_sheet):
    data = read_with_metadata("samples", sample_sheet)
    assert list(data.samples.index) == ["ctl_1", "ctl_2", "drug_1"]
    assert list(data.conditions) == ["control", "control", "drug"]
    assert_array_equal(data.times, [2, 0.5, 24])


@pytest.mark.parametrize(
    ("sample_sheet", "message"),
    [
        (
            SAMPLE_SHEET.replace("ctl_", "ctrl_"),
            r"matrix: ctl_1, ctl_2\. Only in side.csv: ctrl_1, ctrl_2\..*'ctrl_1' for 'ctl_1'",
        ),
        (SAMPLE_SHEET + "ctl_1,drug,1h\n", "more than one row for ctl_1"),
        (SAMPLE_SHEET.replace("drug,", ","), "no condition for drug_1"),
        (SAMPLE_SHEET.replace("2h", "2"), "2 has none"),
        (SAMPLE_SHEET.replace("2h", "late"), "'late' cannot be read as a time"),
        (SAMPLE_SHEET.replace("control,2h", "Control,2h"), "differ only in letter case"),
        (SAMPLE_SHEET.partition("\n")[2], "needs a header"),
    ],
)
def test_invalid_sample_sheet_raises_input_error(read_with_metadata, sample_sheet, message):
    with pytest.raises(gk.InputError, match=message):
        read_with_metadata("samples", sample_sheet)


def test_condition_and_time_columns_can_be_selected(read_with_metadata):
    sample_sheet = SAMPLE_SHEET.replace("condition,time", "treatment,hours")
    assert read_with_metadata("samples", sample_sheet).conditions is None
    assert (
        read_with_metadata("samples", sample_sheet, condition="treatment", time="hours").times[2]
        == 24
    )
    with pytest.raises(gk.InputError, match="Did you mean 'treatment'"):
        read_with_metadata("samples", sample_sheet, condition="treatmnt")


@pytest.mark.parametrize(
    ("labels", "hours"),
    [
        (["24h", "2 h", "30min"], [24, 2, 0.5]),
        (["0", "1h30m", "Day 2"], [0, 1.5, 48]),
        (["T10", "T2", "T-1"], [10, 2, -1]),
        (["0,5 h", "1 hr", "1 week"], [0.5, 1, 168]),
        (["2024-03-01", "2024-02-28", "2024-02-29"], [48, 0, 24]),
    ],
)
def test_time_labels_are_parsed_to_numbers(write_file, labels, hours):
    sample_sheet = pd.DataFrame({"time": labels}, index=["ctl_1", "ctl_2", "drug_1"])
    assert_allclose(gk.read(write_file("m.tsv", MATRIX), samples=sample_sheet).times, hours)


def test_time_order_ranks_nonnumeric_labels(read_with_metadata):
    sample_sheet = "sample,time\nctl_1,late\nctl_2,early\ndrug_1,mid\n"
    assert list(
        read_with_metadata("samples", sample_sheet, time_order=["early", "mid", "late"]).times
    ) == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("id,class\ny,b\nx,a\n", ["a", "b", "a"]),
        ("Y,b\nX,a\nabsent,c\n", ["a", "b", "a"]),
        ("id,class\nx,a\nx,c\n", ["a", "", "c"]),
        ("sample,class\ndrug_1,b\nctl_2,a\nctl_1,c\n", ["c", "a", "b"]),
    ],
)
def test_classes_are_joined_by_id_even_where_ids_repeat(read_with_metadata, text, classes):
    data = read_with_metadata("classes", text)
    assert list(data.classes) == classes
    assert_array_equal(data.values[:, 0], [1, 4, 7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,class\ny,a\ny,b\n", "'y' several classes"),
        ("id,class\nq,a\n", "no id in side.csv"),
        ("#a\tb\n#c\td\te\n", "only comments"),
    ],
)
def test_invalid_class_file_raises_input_error(read_with_metadata, text, message):
    with pytest.raises(gk.InputError, match=message):
        read_with_metadata("classes", text)
