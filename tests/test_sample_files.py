"""A directory, a pattern or a list of per-sample count files."""

import gzip
import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_array_equal

import genekin as gk
from genekin.inputs.loader import DataSpec

GENES = [f"ENSG{index:011d}.2" for index in range(40)]
SAMPLES = ["ctl_1", "ctl_2", "knock_out", "t.5"]
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(200, (40, 4)), GENES, SAMPLES)
STAR_SUMMARY = "".join(
    f"N_{name}\t900\t900\t900\n" for name in ("unmapped", "multimapping", "noFeature", "ambiguous")
)


def format_rows(counts, template, header="", footer=""):
    rows = (
        template.format(id=gene, count=count, rest=count // 30, total=count + count // 30) + "\n"
        for gene, count in counts.items()
    )
    return header + "".join(rows) + footer


def format_htseq(counts):
    return format_rows(counts, "{id}\t{count}", footer="__no_feature\t90\n__ambiguous\t7\n")


def format_star(counts, template="{id}\t{total}\t{rest}\t{count}"):
    return format_rows(counts, template, STAR_SUMMARY)


def format_salmon(counts):
    header = "Name\tLength\tEffectiveLength\tTPM\tNumReads\n"
    return format_rows(counts, "{id}\t1500\t1320.5\t{rest}.25\t{count}.000", header)


def format_kallisto(counts):
    header = "target_id\tlength\teff_length\test_counts\ttpm\n"
    return format_rows(counts, "{id}\t1500\t1320.5\t{count}\t{rest}.25", header)


def format_rsem(counts):
    header = "gene_id\ttranscript_id(s)\tlength\teffective_length\texpected_count\tTPM\tFPKM\n"
    return format_rows(counts, "{id}\tT1,T2\t1500.00\t1320.50\t{count}.00\t{rest}.2\t3.10", header)


def format_feature_counts(counts):
    header = (
        '# Program:featureCounts v2.0.3; Command:"featureCounts" "-a" "a.gtf"\n'
        f"Geneid\tChr\tStart\tEnd\tStrand\tLength\t/data/{counts.name}.bam\n"
    )
    return format_rows(counts, "{id}\t1;1;1\t1;9;20\t5;15;30\t+;+;+\t23\t{count}", header)


def format_gdc(counts):
    header = (
        "# gene-model: GENCODE v36\ngene_id\tgene_name\tgene_type\tunstranded\tstranded_first\t"
        "stranded_second\ttpm_unstranded\nN_unmapped\t\t\t9\t9\t9\t\nN_noFeature\t\t\t1\t8\t8\t\n"
    )
    return format_rows(counts, "{id}\tTSPAN6\tprotein_coding\t{count}\t99\t101\t1.5", header)


RSEM_ISOFORMS = "transcript_id\tgene_id\tlength\texpected_count\tTPM\nT1\tG1\t900\t5.00\t1.20\n"
# The path and the text of each sample's file, and other files that the tool writes.
LAYOUTS = {
    "HTSeq": ("{}.txt", format_htseq, {}),
    "STAR": (
        "{}_ReadsPerGene.out.tab",
        format_star,
        {"{}_Log.final.out": "Started job on |\tJan 1\nNumber of input reads |\t1000\n"},
    ),
    "Salmon": (
        "{}_quant/quant.sf",
        format_salmon,
        {"{}_quant/aux_info/ambig_info.tsv": "UniqueCount\tAmbigCount\n0\t1\n5\t2\n"},
    ),
    "kallisto": ("{}/abundance.tsv", format_kallisto, {"{}/run_info.json": '{"n_targets": 40}'}),
    "RSEM": ("{}.genes.results", format_rsem, {"{}.isoforms.results": RSEM_ISOFORMS}),
    "featureCounts": (
        "{}.featureCounts.txt",
        format_feature_counts,
        {"{}.featureCounts.txt.summary": "Status\ta.bam\nAssigned\t90\nUnassigned_Unmapped\t0\n"},
    ),
    "GDC": (
        "{0}/{0}.rna_seq.augmented_star_gene_counts.tsv",
        format_gdc,
        {"{}/logs/a.parcel": "x"},
    ),
    "GEO archive": (
        "{}.counts.txt.gz",
        format_htseq,
        {"filelist.txt": "Name\tTime\tSize\na\tb\t3\n"},
    ),
    "HTSeq with names": (
        "{}.htseq.tsv",
        lambda counts: format_rows(counts, "{id}\tABC1\t{count}", footer="__no_feature\t\t90\n"),
        {},
    ),
    "CSV with a header": (
        "{}.csv",
        lambda counts: counts.sample(frac=1, random_state=counts.iloc[0]).to_csv(
            index_label="gene"
        ),
        {"README.txt": "Counts of run 12\n"},
    ),
    "STAR by directory": (
        "{}/star/ReadsPerGene.out.tab",
        format_star,
        {"{}/star/SJ.out.tab": "1\t5\t9\t1\n"},
    ),
    "StringTie": (
        "{}.gene_abund.tab",
        lambda counts: format_rows(
            counts,
            "{id}\t-\tchr1\t+\t10\t900\t3.5\t1.25\t{count}",
            "Gene ID\tGene Name\tReference\tStrand\tStart\tEnd\tCoverage\tFPKM\tTPM\n",
        ),
        {},
    ),
}


def write_layout(write_file, name, counts=COUNTS):
    pattern, format_file, others = LAYOUTS[name]
    paths = []
    for sample in counts:
        content = format_file(counts[sample]).encode()
        content = gzip.compress(content) if pattern.endswith(".gz") else content
        paths.append(write_file(f"counts/{pattern.format(sample)}", content))
        for other, text in others.items():
            write_file(f"counts/{other.format(sample)}", text)
    return paths


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_directory_a_pattern_and_a_list_give_the_matrix(write_file, name):
    paths = write_layout(write_file, name)
    for matrix in "counts", "counts/*", "counts/" + LAYOUTS[name][0].format("*"), paths:
        data = gk.read(matrix)
        assert list(data.columns.ids) == SAMPLES
        assert sorted(data.genes) == GENES
        assert_array_equal(data.to_frame().loc[GENES], COUNTS)


@pytest.mark.parametrize("name", LAYOUTS)
def test_auto_rejects_the_file_of_one_sample(write_file, run_cli, name):
    status, _, error = run_cli("auto", write_layout(write_file, name)[0])
    assert status == 2 and "one sample" in error and "directory" in error


def test_three_merged_star_samples_are_a_matrix(write_file):
    text = "N_unmapped\t900\t800\t950\n" + COUNTS.iloc[:, :3].to_csv(sep="\t", header=False)
    assert_array_equal(gk.read(write_file("m.tab", text)).values, COUNTS.iloc[:, :3])


@pytest.mark.parametrize(
    ("template", "strand"),
    [("{id}\t{total}\t{count}\t{rest}", "forward"), ("{id}\t{count}\t95\t105", "unstranded")],
)
def test_the_strand_is_inferred_from_the_counts(write_file, template, strand):
    for sample in SAMPLES:
        write_file(f"counts/{sample}.tab", format_star(COUNTS[sample], template))
    data = gk.read("counts")
    assert_array_equal(data.values, COUNTS)
    assert strand in data.notes[0]
    assert list(data.ledger["id"])[:2] == ["N_unmapped", "N_multimapping"]
    write_file("counts/z.tab", format_star(COUNTS["ctl_1"]))
    with pytest.raises(gk.InputError, match=rf"is {strand}.*z.tab is reverse.*`strand`"):
        gk.read("counts")
    assert_array_equal(gk.read("counts", strand="reverse").values[:, -1], COUNTS["ctl_1"])


def test_measure_option_selects_another_column(write_file):
    write_layout(write_file, "Salmon")
    assert_array_equal(gk.read("counts", measure="tpm").values, COUNTS // 30 + 0.25)


def test_equal_file_names_in_several_directories(write_file):
    for name in "ctl/rep1", "ctl/rep2", "drug/rep1", "drug/rep2":
        write_file(f"counts/{name}.txt", format_htseq(COUNTS["ctl_1"]))
    assert list(gk.read("counts").columns.ids) == ["ctl_rep1", "ctl_rep2", "drug_rep1", "drug_rep2"]


def test_a_sheet_in_the_directory_may_name_the_files(write_file):
    write_layout(write_file, "HTSeq")
    rows = (f"S{index},{name}.txt,{index}\n" for index, name in enumerate(reversed(SAMPLES)))
    sample_sheet = write_file("counts/sheet.txt", "sampleName,fileName,time\n" + "".join(rows))
    assert list(gk.read("counts", samples=sample_sheet).times) == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("HTSeq", lambda text: "", "ctl_2.txt is empty"),
        ("HTSeq", lambda text: text[: text.index(GENES[20])], "ctl_2.txt lacks"),
        ("HTSeq", lambda text: text.replace(GENES[5] + "\t", GENES[5] + "\tx"), "line 6"),
        ("HTSeq", lambda text: text.replace(GENES[0] + "\t", GENES[0] + "\tx"), "line 1"),
        ("HTSeq", lambda text: text.replace("\t", "\0", 1), "ctl_2.txt is not text"),
        ("HTSeq", lambda text: text.replace("\t", "\tx"), "ctl_2.txt is not a"),
        ("featureCounts", lambda text: re.sub(r"\t[^\t]*\n", "\n", text), "no column of counts"),
        ("Salmon", lambda text: "Segmentation fault\n", "ctl_2_quant/quant.sf is not a Salmon"),
        ("Salmon", lambda text: text[:-12], "line 41.*truncated"),
        ("STAR", lambda text: format_salmon(COUNTS["ctl_2"]), "several tools"),
    ],
)
def test_a_corrupt_file_is_never_skipped(write_file, name, damage, message):
    path = write_layout(write_file, name)[1]
    path.write_text(damage(path.read_text()))
    with pytest.raises(gk.InputError, match=message):
        gk.read("counts")


def test_paths_that_name_no_sample_file(write_file):
    write_file("tables/a.csv", COUNTS.to_csv())
    with pytest.raises(gk.InputError, match=r"no per-sample count file among 1 file: a.csv"):
        gk.read("tables")
    with pytest.raises(gk.InputError, match="no file in or matching"):
        gk.read("tables/*.txt")
    assert gk.read(write_file("m[1].csv", COUNTS.to_csv())).shape == COUNTS.shape


@pytest.mark.slow
def test_a_run_records_and_reproduces_every_file(write_file, run_cli):
    paths = write_layout(write_file, "kallisto")
    assert run_cli("auto", *paths, "--out", "counts/out")[0] == 0
    record = json.loads(Path("counts/out/run.json").read_text())
    assert record["inputs"] == {
        f"../{path.parent.name}/abundance.tsv": "sha256:"
        + hashlib.sha256(path.read_bytes()).hexdigest()
        for path in paths
    }
    config = yaml.safe_load(Path("counts/out/config.yaml").read_text())
    assert config["data"]["matrix"] == list(record["inputs"])
    assert gk.reproduce("counts/out").identical
    assert gk.read("counts").shape == COUNTS.shape

    write_file("c.yaml", "data: counts\ncluster: {kmeans: {algorithm: kmeans, k: 2}}\n")
    gk.run("c.yaml", "out")
    assert gk.run("c.yaml", "out").record["reused_tasks"] > 0
    paths[2].write_text(format_kallisto(COUNTS["ctl_1"]))
    (difference,) = gk.reproduce("out").inputs
    assert difference.startswith("../counts/knock_out/abundance.tsv has the checksum")
    assert gk.run("c.yaml", "out").record["reused_tasks"] == 0
    Path("counts").rename("moved")
    assert gk.reproduce("out", overrides=["data.matrix=moved"]).identical


def test_sample_names_from_linked_directories_survive_the_config(write_file):
    Path(write_file("counts/.keep", "")).unlink()
    for index, sample in enumerate(SAMPLES):
        target = write_file(f"work/{index}/quant.sf", format_salmon(COUNTS[sample])).parent
        Path("counts", sample).symlink_to(target)
    dumped = DataSpec.parse("counts").dump(Path(), [])
    assert list(DataSpec.parse(dumped).load(0).columns.ids) == SAMPLES
