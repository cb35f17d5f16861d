"""Synthetic input files with the names that the docs and the configs of the papers use."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import genekin as gk

ROOT = Path(__file__).parents[1]
OBO = "format-version: 1.2\n" + "".join(
    f"\n[Term]\nid: GO:000000{n}\nname: class {n}\nnamespace: biological_process\n"
    for n in range(5)
)


def simulate_curves(gene_count, sample_count):
    """Return a matrix with yeast ORF ids, and the zero-based class of each gene."""
    data = gk.simulate("five_curves", genes=gene_count, samples=sample_count, noise=0.5)
    ids = ["YAL038W", "YBL021C", *(f"YDR{n:03}W" for n in range(gene_count - 2))]
    names = [f"s{n + 1}" for n in range(sample_count)]
    frame = pd.DataFrame(data.values, pd.Index(ids, name="gene"), names)
    return frame, pd.Series(pd.factorize(np.asarray(data.classes))[0], frame.index, name="class")


def write_files(directory, files):
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else content.to_csv(sep="\t")
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def format_lines(template, classes):
    return "".join(
        template.format(gene=gene, n=n).replace("|", "\t") + "\n" for gene, n in classes.items()
    )


def write_paper_inputs(directory):
    shutil.copytree(ROOT / "configs", directory, ignore=shutil.ignore_patterns("data"))
    frame, classes = simulate_curves(150, 12)
    sample_sheet = pd.Series(np.arange(12) // 2, frame.columns.rename("sample"), name="experiment")
    files = {
        "cho1998/cho384_standardized.tsv": gk.preprocess(frame, "standardize").to_frame(),
        "cho1998/cho384_raw.tsv": 2 ** (frame + 8),
        "cho1998/labels.tsv": classes,
        "galactose/gal205.tsv": frame,
        "galactose/samples.tsv": sample_sheet,
        "galactose/labels.tsv": classes,
        "brauer2005/brauer2005_diauxic.tsv": frame.set_axis(7.25 + np.arange(12) / 4, axis=1),
        "yeast-go-slim/go_slim_mapping.tab.gz": format_lines(
            "{gene}|{gene}|S1|P|class {n}|GO:000000{n}|ORF", classes
        ),
        "yeast-go-slim/goslim_yeast.obo": OBO,
        "gasch2000/gasch2000.tsv.gz": frame.mask(np.eye(150, 12, dtype=bool)),
        "lee2002/tf_targets_p001.tsv": "tf\ttarget\tp\n"
        + format_lines("TF{n}|{gene}|0.0005", classes),
        "nci60/nci60.tsv.gz": frame,
    }
    write_files(directory / "papers/data", files)


def write_docs_inputs(directory):
    shutil.copytree(ROOT / "configs", directory / "configs", ignore=shutil.ignore_patterns("data"))
    frame, classes = simulate_curves(150, 12)
    index = frame.columns.rename("sample")
    sample_sheet = pd.DataFrame({"time": np.arange(12) // 2}, index)
    sets = "".join(
        "\t".join([f"set{n}", "na", *members.index]) + "\n"
        for n, members in classes.groupby(classes)
    )
    positive, annotated = 2 ** (frame + 8), frame.copy()
    annotated.insert(0, "NAME", frame.index)
    binding = pd.get_dummies(classes, prefix="TF").map(lambda bound: 0.0001 if bound else 0.5)
    gaf = "SGD|{gene}|{gene}||GO:000000{n}|PMID:1|IDA||P|||gene|taxon:1|20200101|SGD"
    files = {
        "counts.tsv": positive.round().astype(int),
        "expression.tsv": positive,
        "other.tsv": positive[::-1],
        "expression.pcl": annotated.rename_axis("UID"),
        "intensities.gct": "#1.2\n150\t12\n"
        + annotated.rename(columns={"NAME": "Description"}).rename_axis("Name").to_csv(sep="\t"),
        "samples.tsv": sample_sheet,
        "sheet.csv": sample_sheet.to_csv(),
        "labels.tsv": classes,
        "go.gmt": sets,
        "hallmark.gmt": sets,
        "goa_yeast.gaf.gz": "!gaf-version: 2.2\n" + format_lines(gaf, classes),
        "go-basic.obo": OBO,
        "binding_pvalues.tsv": binding,
        "layer_genes.tsv": "gene\tlayer\n" + format_lines("{gene}|layer{n}", classes[classes < 2]),
        "layer_samples.tsv": "sample\tlayer\ns1\tlayer0\ns2\tlayer0\ns3\tlayer1\ns4\tlayer1\n",
        "analysis.yaml": "data: expression.tsv\npreprocess: [log2]\n"
        "cluster: {kmeans: {algorithm: kmeans, k: 3}}",
    }
    write_files(directory, files)
