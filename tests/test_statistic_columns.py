"""Separates the samples from the statistics and other measures that analysis tools write."""

import numpy as np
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
    make_interleaved,
    write_table,
)

CASES = []


def register_case(make_case):
    CASES.append(make_case)
    return make_case


# Statistics


@register_case
def make_contrasts(simulator):
    columns = make_interleaved(
        TIMES, {"log2FC_{}": simulator.draw_ratios, "FDR_{}": simulator.draw_p_values}
    )
    return {"gene": IDS, **columns}, [f"log2FC_{time}" for time in TIMES]


@register_case
def make_deseq2_results_with_counts(simulator):
    counts = make_columns(TISSUES, simulator.draw_counts)
    results = {"baseMean": simulator.draw_abundances(1), "log2FoldChange": simulator.draw_ratios()}
    results |= {"lfcSE": simulator.draw_p_values() + 0.1, "stat": simulator.draw_ratios(3)}
    return {
        "": IDS,
        **results,
        **make_columns(["pvalue", "padj"], simulator.draw_p_values),
        **counts,
    }, TISSUES


@register_case
def make_edger_results_with_cpm(simulator):
    results = {
        "logFC": simulator.draw_ratios(),
        "logCPM": simulator.draw_logs(),
        "F": simulator.draw_ratios(3) ** 2,
    }
    results |= make_columns(["PValue", "FDR"], simulator.draw_p_values)
    return {"genes": IDS, **make_columns("ABCD", simulator.draw_abundances), **results}, list(
        "ABCD"
    )


@register_case
def make_limma_results_with_logs(simulator):
    results = {
        "logFC": simulator.draw_ratios(),
        "AveExpr": simulator.draw_logs(),
        "t": simulator.draw_ratios(3),
    }
    results |= {
        **make_columns(["P.Value", "adj.P.Val"], simulator.draw_p_values),
        "B": simulator.draw_ratios(2) - 4,
    }
    return {"ID": IDS, **results, **make_columns(TISSUES, simulator.draw_logs)}, TISSUES


@register_case
def make_limma_write_fit(simulator):
    contrasts = ["KOvsWT", "HETvsWT", "KOvsHET"]
    columns = {
        "AveExpr": simulator.draw_logs(),
        **make_columns(contrasts, simulator.draw_ratios, "Coef.{}"),
    }
    columns |= make_columns(contrasts, lambda: simulator.draw_ratios(4), "t.{}")
    columns |= make_columns(contrasts, simulator.draw_p_values, "P.value.{}")
    columns |= {"F": simulator.draw_ratios(3) ** 2, "F.p.value": simulator.draw_p_values()}
    return {"": IDS, **columns}, [f"Coef.{name}" for name in contrasts]


@register_case
def make_statistics_in_german(simulator):
    results = {"Änderung": simulator.draw_ratios(), "Irrtum": simulator.draw_p_values()}
    return {"Gen": IDS, **make_columns(NUMBERED, simulator.draw_counts), **results}, NUMBERED


@register_case
def make_unnamed_p_value_family(simulator):
    columns = make_interleaved(
        TIMES, {"effect {}": simulator.draw_ratios, "sig {}": simulator.draw_p_values}
    )
    return {"gene": IDS, **columns}, [f"effect {time}" for time in TIMES]


@register_case
def make_group_averages_in_french(simulator):
    counts = make_columns(NUMBERED, simulator.draw_counts)
    values = np.array(list(counts.values()))
    averages = {
        "moyenne_WT": values[:3].mean(0).round(1),
        "moyenne_KO": values[3:].mean(0).round(1),
    }
    return {"gene": IDS, **counts, **averages, "somme": values.sum(0)}, NUMBERED


@register_case
def make_means_and_deviations(simulator):
    templates = {
        "{}_mean": simulator.draw_abundances,
        "{}_sd": lambda: simulator.draw_abundances(0.02),
    }
    return {"gene": IDS, **make_interleaved(TISSUES, templates)}, [f"{t}_mean" for t in TISSUES]


@register_case
def make_total_of_a_wide_table(simulator):
    counts = make_columns(range(100), simulator.draw_counts, "cell{}")
    return {"gene": IDS, **counts, "Total": sum(counts.values())}, list(counts)


# Several measures


@register_case
def make_fragpipe(simulator):
    columns = {"Protein": IDS, "Gene": SYMBOLS, "Protein Length": simulator.draw_integers(50, 3000)}
    columns |= {"Protein Probability": 1 - simulator.draw_p_values() / 20}
    columns |= make_columns(
        ["Total Peptides", "Spectral Count"], simulator.draw_counts, "Combined {}"
    )
    for measure in "Spectral Count", "Unique Spectral Count", "Total Spectral Count":
        columns |= make_columns(NUMBERED, lambda: simulator.draw_counts(0.02), "{} " + measure)
    for measure in "Intensity", "MaxLFQ Intensity":
        columns |= make_columns(NUMBERED, lambda: simulator.draw_abundances(1e5), "{} " + measure)
    return columns, [f"{name} MaxLFQ Intensity" for name in NUMBERED]


@register_case
def make_maxquant(simulator):
    columns = {"Protein IDs": IDS, "Peptide counts (all)": simulator.draw_lists(";", 1, 2)}
    columns |= {
        "Number of proteins": simulator.draw_integers(1, 5),
        "Peptides": simulator.draw_counts(0.1),
    }
    for measure in "Peptides", "Razor + unique peptides", "MS/MS count":
        columns |= make_columns(NUMBERED, lambda: simulator.draw_counts(0.02), measure + " {}")
    columns |= {
        "Mol. weight [kDa]": simulator.draw_abundances(),
        "Score": simulator.draw_abundances(),
    }
    columns |= make_columns(NUMBERED, simulator.draw_abundances, "Sequence coverage {} [%]")
    columns |= make_columns(["Intensity", "iBAQ"], lambda: simulator.draw_counts(1e6))
    for measure in "Intensity", "iBAQ", "LFQ intensity":
        columns |= make_columns(NUMBERED, lambda: simulator.draw_counts(1e5), measure + " {}")
    columns |= {"Reverse": "", "id": range(ROW_COUNT), "Evidence IDs": simulator.draw_lists(";")}
    columns |= {"Oxidation (M) site positions": simulator.draw_lists(";", 0, 2)}
    return columns, [f"LFQ intensity {name}" for name in NUMBERED]


@register_case
def make_maxquant_tmt(simulator):
    columns = {"Protein IDs": IDS, "Intensity": simulator.draw_counts(1e6)}
    for measure, depth in {"corrected ": 1e4, "": 1e4, "count ": 0.05}.items():
        draw = lambda depth=depth: simulator.draw_counts(depth)  # noqa: E731
        columns |= make_columns(range(1, 7), draw, f"Reporter intensity {measure}{{}}")
    return columns, [f"Reporter intensity corrected {n}" for n in range(1, 7)]


@register_case
def make_cuffdiff(simulator):
    columns = {"tracking_id": IDS, "class_code": "-", "gene_short_name": SYMBOLS, "length": "-"}
    templates = dict.fromkeys(["{}_FPKM", "{}_conf_lo", "{}_conf_hi"], simulator.draw_abundances)
    columns |= make_interleaved(TISSUES, {**templates, "{}_status": lambda: "OK"})
    return columns, [f"{name}_FPKM" for name in TISSUES]


@register_case
def make_merged_rsem(simulator):
    templates = {"{}.effective_length": lambda: simulator.draw_integers(200, 9000) + 0.25}
    templates |= dict.fromkeys(
        ["{}.expected_count", "{}.TPM", "{}.FPKM"], simulator.draw_abundances
    )
    columns = {"gene_id": IDS, "transcript_id(simulator)": simulator.draw_lists(",", 2, 40)}
    return columns | make_interleaved(NUMBERED, templates), [
        f"{n}.expected_count" for n in NUMBERED
    ]


@register_case
def make_merged_salmon(simulator):
    columns = {
        "gene_id": IDS,
        "gene_name": SYMBOLS,
        **make_columns(NUMBERED, simulator.draw_abundances),
    }
    return columns, NUMBERED


@register_case
def make_tximport_as_data_frame(simulator):
    columns = make_columns(TISSUES, simulator.draw_abundances, "abundance.{}")
    columns |= make_columns(TISSUES, lambda: simulator.draw_abundances(1), "counts.{}")
    columns |= make_columns(TISSUES, lambda: simulator.draw_integers(200, 9000) + 0.5, "length.{}")
    return {"": IDS, **columns, "countsFromAbundance": "no"}, [f"counts.{t}" for t in TISSUES]


@register_case
def make_diann(simulator):
    columns = {
        "Protein.Group": IDS,
        "Genes": SYMBOLS,
        "N.Sequences": simulator.draw_counts(0.05) + 1,
    }
    columns |= {"N.Proteotypic.Sequences": simulator.draw_counts(0.04)}
    runs = make_columns(TISSUES, lambda: simulator.draw_abundances(1234.5), r"D:\raw\{}.raw")
    return columns | runs, list(runs)


@register_case
def make_spectronaut(simulator):
    runs = [f"[{number}] {name}.raw" for number, name in enumerate(NUMBERED, 1)]
    columns = make_columns(
        runs, lambda: simulator.draw_counts(0.05), "{}.PG.NrOfPrecursorsIdentified"
    )
    columns |= make_columns(runs, lambda: simulator.draw_abundances(999.9), "{}.PG.Quantity")
    return {"PG.ProteinGroups": IDS, **columns}, [f"{run}.PG.Quantity" for run in runs]


@register_case
def make_illumina_beads(simulator):
    templates = {
        "{}.AVG_Signal": simulator.draw_abundances,
        "{}.BEAD_STDERR": simulator.draw_abundances,
    }
    templates |= {
        "{}.Avg_NBEADS": lambda: simulator.draw_integers(9, 40),
        "{}.Detection Pval": simulator.draw_p_values,
    }
    columns = {"PROBE_ID": IDS, **make_interleaved(NUMBERED, templates)}
    return columns, [f"{name}.AVG_Signal" for name in NUMBERED]


@register_case
def make_proteome_discoverer(simulator):
    runs = [f"F{number}: Sample" for number in range(1, 5)]
    columns = {
        "Accession": IDS,
        "Coverage [%]": simulator.draw_integers(1, 90),
        "# PSMs": simulator.draw_counts(),
    }
    columns |= {
        "MW [kDa]": simulator.draw_abundances(),
        "Abundance Ratio: (a) / (b)": 2 ** simulator.draw_ratios(),
    }
    for measure in "Abundances (Normalized)", "Abundance", "Abundances Count":
        columns |= make_columns(runs, simulator.draw_abundances, measure + ": {}")
    return columns, [f"Abundances (Normalized): {run}" for run in runs]


# Further tools


@register_case
def make_novogene(simulator):
    columns = {"gene_id": IDS, **make_columns(NUMBERED, simulator.draw_counts, "{}_count")}
    columns |= make_columns(NUMBERED, simulator.draw_abundances, "{}_fpkm")
    columns |= {
        "KO": simulator.draw_abundances(),
        "WT": simulator.draw_abundances(),
        "log2FoldChange": simulator.draw_ratios(),
    }
    return columns | {"gene_length": simulator.draw_integers(200, 9000)}, [
        f"{n}_count" for n in NUMBERED
    ]


@register_case
def make_homer(simulator):
    starts = simulator.draw_integers(1, 10**8)
    columns = {"Transcript/RepeatID (cmd=analyzeRepeats.pl rna mm10)": IDS, "chr": "chr2"}
    columns |= {"start": starts, "end": starts + 900, "strand": simulator.draw_words("+", "-")}
    columns |= {
        "Length": simulator.draw_integers(200, 9000),
        "Copies": 1,
        "Annotation/Divergence": SYMBOLS,
    }
    samples = make_columns(NUMBERED, simulator.draw_abundances, "tags/{}/ FPKM")
    return columns | samples, list(samples)


@register_case
def make_sartools(simulator):
    columns = {"Id": IDS, **make_columns(NUMBERED, simulator.draw_counts)}
    normalized = make_columns(NUMBERED, simulator.draw_counts, "norm.{}")
    values = np.array(list(normalized.values()))
    columns |= normalized | {"baseMean": values.mean(0).round(2)}
    columns |= {"WT": values[:3].mean(0).round(), "KO": values[3:].mean(0).round()}
    columns |= {"FoldChange": 2 ** simulator.draw_ratios(), "pvalue": simulator.draw_p_values()}
    return columns | {
        "dispGeneEst": simulator.draw_p_values() * 3,
        "maxCooks": 2 ** simulator.draw_ratios() / 9,
    }, NUMBERED


@register_case
def make_ballgown(simulator):
    columns = {"t_id": range(1, ROW_COUNT + 1), "chr": "chr1", "t_name": IDS}
    columns |= {
        "num_exons": simulator.draw_integers(1, 30),
        "length": simulator.draw_integers(200, 9000),
    }
    columns |= make_interleaved(
        TISSUES, dict.fromkeys(["cov.{}", "FPKM.{}"], simulator.draw_abundances)
    )
    return columns, [f"FPKM.{name}" for name in TISSUES]


@register_case
def make_several_deseq2_contrasts_with_counts(simulator):
    columns = {"gene": IDS, **make_columns(NUMBERED, simulator.draw_counts)}
    templates = {"{}.log2FoldChange": simulator.draw_ratios, "{}.lfcSE": simulator.draw_p_values}
    templates |= {"{}.stat": lambda: simulator.draw_ratios(3), "{}.padj": simulator.draw_p_values}
    return columns | make_interleaved(["KO_vs_WT", "HET_vs_WT", "KO_vs_HET"], templates), NUMBERED


@register_case
def make_affymetrix_calls(simulator):
    templates = {
        "{}": simulator.draw_abundances,
        "{} call": lambda: simulator.draw_words("P", "A", "M"),
    }
    templates |= {"{} detection p": simulator.draw_p_values}
    return {"Probe Set": IDS, **make_interleaved(NUMBERED, templates)}, NUMBERED


@register_case
def make_wgcna_memberships(simulator):
    columns = {"probe": IDS, **make_columns(NUMBERED, simulator.draw_logs)}
    columns |= {
        "moduleLabel": simulator.draw_integers(0, 9),
        "kME": simulator.rng.uniform(-1, 1, ROW_COUNT),
    }
    return columns, NUMBERED


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("make_case", CASES)
def test_finds_the_ids_and_the_samples(write_file, make_case, seed):
    assert_reads_ids_and_samples(write_file, make_case, seed)


def test_excluded_columns_are_listed_and_can_be_selected(write_file):
    columns, _ = make_contrasts(Simulator(0))
    data = gk.read(write_table(write_file, columns))
    assert "annotations: FDR_2h, FDR_6h, FDR_12h, FDR_24h" in data.notes[0]
    assert_allclose(data.annotations["FDR_6h"], columns["FDR_6h"])
    assert list(gk.read("table.txt", columns="FDR*").samples.index) == [f"FDR_{t}" for t in TIMES]


def test_two_unknown_measures_are_listed(write_file):
    simulator = Simulator(0)
    columns = make_interleaved(
        TIMES, {"level {}": simulator.draw_counts, "shift {}": simulator.draw_ratios}
    )
    with pytest.raises(gk.InputError, match=r"level 2h.*; shift 2h.*`columns`"):
        gk.read(write_table(write_file, {"gene": IDS, **columns}))
