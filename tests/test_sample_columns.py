"""Separates the samples of a table from its ids and annotations, and retains atypical samples."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import genekin as gk
from synthetic_tables import (
    IDS,
    NUMBERED,
    ROW_COUNT,
    SYMBOLS,
    TIMES,
    TISSUES,
    Simulator,
    assert_reads_ids_and_samples,
    make_columns,
    write_table,
)

CASES = []


def register_case(make_case):
    CASES.append(make_case)
    return make_case


# Orderings, codes and spacers


@register_case
def make_annotations_before_ids(simulator):
    columns = {
        "Process": simulator.draw_words("repair", "transport"),
        "Peak": simulator.draw_words("G1", "S", "M"),
    }
    columns |= {"ORF": IDS, "Phase Order": range(1, ROW_COUNT + 1)}
    columns |= {"Cluster Order": simulator.rng.permutation(ROW_COUNT) + 1}
    return columns | make_columns(NUMBERED, lambda: 2 ** simulator.draw_ratios()), NUMBERED


@register_case
def make_ordering_with_ties(simulator):
    columns = {"ORF": IDS, "Cluster Order": simulator.draw_integers(1, ROW_COUNT)}
    return columns | make_columns(NUMBERED, lambda: 2 ** simulator.draw_ratios()), NUMBERED


@register_case
def make_trailing_cluster_codes(simulator):
    columns = {"gene": IDS, **make_columns(TISSUES, simulator.draw_ratios)}
    return columns | {
        "kmeans": simulator.draw_integers(1, 9),
        "membership": simulator.rng.random(ROW_COUNT),
    }, TISSUES


@register_case
def make_numbered_cluster_codes(simulator):
    columns = {"gene": IDS, **make_columns(NUMBERED, simulator.draw_logs)}
    return columns | {
        "k6": simulator.draw_integers(1, 7),
        "leiden_0.5": simulator.draw_integers(1, 12),
    }, NUMBERED


@register_case
def make_gene_properties_beside_counts(simulator):
    columns = {"gene": IDS, "size_bp": np.exp(simulator.draw_ratios(0.6) + 7.5).astype(int)}
    columns |= {
        "GC": simulator.draw_integers(350, 650) / 1000,
        "NCBI": simulator.draw_integers(10**4, 10**8),
    }
    return columns | make_columns(NUMBERED, simulator.draw_counts), NUMBERED


@register_case
def make_empty_spacer_column(simulator):
    first, second = (
        make_columns(names, simulator.draw_ratios) for names in (TISSUES[:3], TISSUES[3:])
    )
    return {"gene": IDS, **first, "": 0, **second}, TISSUES


# Ids


@register_case
def make_bed_with_header(simulator):
    starts = simulator.draw_integers(1, 10**8)
    columns = {"#chr": "chr1", "start": starts, "end": starts + 1, "gene_id": IDS}
    return columns | make_columns(NUMBERED, simulator.draw_ratios), NUMBERED


@register_case
def make_qtltools_bed(simulator):
    starts = simulator.draw_integers(1, 10**8)
    columns = {
        "#Chr": simulator.draw_integers(1, 23),
        "start": starts,
        "end": starts + 900,
        "pid": IDS,
    }
    columns |= {"gid": SYMBOLS, "strand": simulator.draw_words("+", "-")}
    return columns | make_columns(TISSUES, simulator.draw_abundances), TISSUES


@register_case
def make_granges_data_frame(simulator):
    starts, widths = simulator.draw_integers(1, 10**8), simulator.draw_integers(200, 9000)
    columns = {
        "seqnames": simulator.draw_words("1", "2", "3", "X"),
        "start": starts,
        "end": starts + widths,
    }
    columns |= {"width": widths + 1, "strand": simulator.draw_words("+", "-"), "ensembl": IDS}
    return columns | make_columns(TISSUES, simulator.draw_counts), TISSUES


@register_case
def make_nonconsecutive_serial_numbers(simulator):
    columns = {"S.No": np.sort(simulator.rng.choice(20_000, ROW_COUNT, replace=False))}
    columns |= {"biotype": simulator.draw_words("coding", "lncRNA"), "accession": IDS}
    return columns | make_columns(NUMBERED, simulator.draw_counts), NUMBERED


@register_case
def make_description_before_ids(simulator):
    columns = {"Annotation": [f"putative protein kinase {n}" for n in range(ROW_COUNT)], "AGI": IDS}
    return columns | make_columns(TISSUES, simulator.draw_logs), TISSUES


@register_case
def make_ids_after_samples(simulator):
    return {
        **make_columns(TISSUES, simulator.draw_counts),
        "family": simulator.draw_words("a", "b"),
        "tag": IDS,
    }, TISSUES


@register_case
def make_number_lists_before_ids(simulator):
    columns = {"Evidence IDs": simulator.draw_lists(";", 2), "Protein IDs": IDS}
    return columns | make_columns(NUMBERED, simulator.draw_logs), NUMBERED


# Atypical samples that must be retained


def make_unusual_sample(simulator, draw, name, values):
    return {"gene": IDS, **make_columns(TISSUES, draw), name: values}, [*TISSUES, name]


@register_case
def make_shallow_sample(simulator):
    return make_unusual_sample(
        simulator, simulator.draw_counts, "sperm", simulator.draw_counts(0.0005)
    )


@register_case
def make_empty_library(simulator):
    return make_unusual_sample(
        simulator, simulator.draw_abundances, "water", simulator.rng.poisson(0.2, ROW_COUNT)
    )


@register_case
def make_unrelated_tissue(simulator):
    return make_unusual_sample(
        simulator,
        simulator.draw_counts,
        "blood",
        simulator.rng.permutation(simulator.draw_counts(30)),
    )


@register_case
def make_unrelated_tissue_in_logs(simulator):
    return make_unusual_sample(
        simulator,
        simulator.draw_logs,
        "blood",
        simulator.rng.permutation(simulator.draw_logs()) - 2,
    )


@register_case
def make_failed_numbered_array(simulator):
    columns = make_columns(NUMBERED, simulator.draw_logs) | {"KO_3": 3 + simulator.draw_ratios(0.1)}
    return {"gene": IDS, **columns}, NUMBERED


@register_case
def make_low_variance_baseline(simulator):
    columns = {
        "reference": 0,
        "mock": simulator.draw_ratios(0.05),
        **make_columns(TIMES, simulator.draw_ratios),
    }
    return {"gene": IDS, **columns}, list(columns)


@register_case
def make_samples_named_like_statistics(simulator):
    names = ["Total", "SD", "LD", "FC", "GC", "pos", "neg", "NO", "B", "T"]
    return {"gene": IDS, **make_columns(names, simulator.draw_counts)}, names


@register_case
def make_groups_named_like_measures(simulator):
    names = [f"{group}_{n}" for group in ("RAW", "norm", "tumor", "SD", "FC") for n in (1, 2)]
    return {"gene": IDS, **make_columns(names, simulator.draw_counts)}, names


@register_case
def make_shallow_group(simulator):
    columns = make_columns(NUMBERED[:3], simulator.draw_abundances)
    columns |= make_columns(NUMBERED[3:], lambda: simulator.draw_abundances(1e-5))
    return {"gene": IDS, **columns}, NUMBERED


@register_case
def make_one_measure_with_nested_names(simulator):
    names = ["WT", "WT_IFN", "KO", "KO_IFN", "SD", "Total_RNA", "norm"]
    columns = make_columns(names, simulator.draw_counts, "{}_counts")
    return {"gene": IDS, **columns}, list(columns)


@register_case
def make_days_and_growth_phases(simulator):
    names = [
        "YPD.12.h",
        "YPD.1.d",
        "YPD.2.d",
        "YPD.3.d",
        "log_1",
        "log_2",
        "stat_1",
        "stat_2",
        "stat",
    ]
    return {"gene": IDS, **make_columns(names, simulator.draw_ratios)}, names


@register_case
def make_degraded_sample_with_missing_values(simulator):
    values = np.where(
        simulator.rng.random(ROW_COUNT) < 0.8,
        np.nan,
        simulator.draw_logs() / 2 + simulator.draw_ratios(2),
    )
    return make_unusual_sample(simulator, simulator.draw_logs, "ffpe", values)


@register_case
def make_shallow_sample_in_log_cpm(simulator):
    values = np.log2(simulator.draw_counts(0.002) + 0.5) - 1
    return make_unusual_sample(simulator, simulator.draw_logs, "biopsy", values)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("make_case", CASES)
def test_finds_the_ids_and_the_samples(write_file, make_case, seed):
    assert_reads_ids_and_samples(write_file, make_case, seed)


def test_a_column_that_may_be_a_sample_or_an_annotation_is_named(write_file):
    simulator = Simulator(0)
    columns = {
        "gene": IDS,
        **make_columns(TISSUES, simulator.draw_logs),
        "bone": 3 + simulator.draw_ratios(0.1),
    }
    with pytest.raises(gk.InputError, match=r"'bone'.*annotation, or a very different sample"):
        gk.read(write_table(write_file, columns))
    assert gk.read("table.txt", columns="liver..bone").shape == (ROW_COUNT, 7)


def test_features_in_different_units_are_all_retained(write_file):
    simulator = Simulator(0)
    features = {"purity": simulator.rng.random(ROW_COUNT), "mass": 900 + simulator.draw_ratios(80)}
    features |= {
        "charge": simulator.draw_ratios(),
        "age": simulator.draw_integers(20, 90),
        "acid": 7 + simulator.draw_ratios(0.1),
    }
    assert list(gk.read(write_table(write_file, {"id": IDS, **features})).samples.index) == list(
        features
    )


@pytest.mark.parametrize("has_names", [False, True])
def test_bed_without_header_is_read(write_file, has_names):
    simulator = Simulator(0)
    starts = simulator.draw_integers(1, 10**8)
    columns = {
        "chr": simulator.draw_words("chr1", "chr2", "chrX"),
        "start": starts,
        "end": starts + 500,
    }
    intervals = [f"{c}:{start}-{end}" for c, start, end in zip(*columns.values(), strict=True)]
    if has_names:
        columns |= {"name": IDS, "score": 0, "strand": simulator.draw_words("+", "-")}
    counts = make_columns(TISSUES, simulator.draw_counts)
    data = gk.read(write_table(write_file, columns | counts, header=False))
    assert list(data.genes) == (IDS if has_names else intervals)
    assert_allclose(data.values, pd.DataFrame(counts))


@pytest.mark.parametrize(
    ("separator", "list_separator", "min_length"),
    [("\t", ";", 1), ("\t", ",", 30), ("\t", " ", 5), (",", ";", 30), (",", "|", 1), (";", ",", 2)],
)
def test_lists_inside_a_field_do_not_decide_the_separator(
    write_file, separator, list_separator, min_length
):
    simulator = Simulator(0)
    columns = {"gene": IDS, "a": simulator.draw_counts(), "b": simulator.draw_counts()}
    columns["exons"] = simulator.draw_lists(list_separator, min_length)
    data = gk.read(
        write_file("table.txt", pd.DataFrame(columns).to_csv(sep=separator, index=False))
    )
    assert list(data.samples.index) == ["a", "b"]
    assert list(data.annotations["exons"]) == columns["exons"]
