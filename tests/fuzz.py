"""Fuzz a parser with atheris: `python tests/fuzz.py TARGET DIRECTORY [SECONDS]`.

Any exception other than `InputError` is a finding. Each distinct finding is printed, and its input
is saved in DIRECTORY. pytest runs the same targets on a few seeded mutations.
"""

import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

MATRIX = "id,a,b,c\ng1,1,2,3\ng2,2,1,0\ng3,0,5,1\ng4,7,1,1\n"
GAF = "SGD|S{0}|g{0}||GO:000000{0}|PMID:1|IDA||P|name|old|gene|taxon:1|20200101|SGD\n"
OBO = """format-version: 1.2
data-version: releases/2020-01-01

[Term]
id: GO:0000001
name: A
namespace: biological_process
alt_id: GO:0000009

[Term]
id: GO:0000002
name: B
is_a: GO:0000001 ! A
relationship: part_of GO:0000003 ! C

[Term]
id: GO:0000003
is_obsolete: true
replaced_by: GO:0000002
"""
CONFIG = """seed: 1
data: {matrix: m.csv, duplicates: mean}
axis: genes
preprocess:
  - log2: {pseudocount: 1}
  - filter: {top_variable: 20}
cluster:
  a: &a {algorithm: hierarchical, linkage: ward, k: 2..4, weights: [1, 2, 3]}
  b: {<<: *a, k: [2, 3], choose: silhouette}
  c: {algorithm: som, grid: 2x2}
  d: {algorithm: split, of: a, cluster: 1, into: 2, by: kmeans}
  e: {algorithm: gaussian_mixture, models: [EII, VVV]}
validate: [fom, {enrichment: {gene_sets: {x: [g1, g2]}}}]
compare: [[a, b]]
export: [gmt]
"""


def build_targets(work_directory):
    """Map each target name to its parser and example inputs, in which `|` denotes a tab."""
    import genekin as gk
    from genekin.pipeline.config import Config
    from test_formats import FILES

    (matrix := work_directory / "m.csv").write_text(MATRIX)
    result = gk.cluster(gk.read(matrix), "kmeans", k=2)

    def build_format_target(*names):
        return gk.read, [text for name, (text, *_) in FILES.items() if name.startswith(names)]

    def run_enrichment(**settings):
        sets = {"GO:0000002": ["g1", "g2"]}
        return gk.validate(result, "enrichment", **{"gene_sets": sets, "min_size": 1} | settings)

    def parse_annotation(path):
        run_enrichment(gene_sets=path)
        gk.validate(result, "coregulation", regulators=path)

    return {
        "table": (
            gk.read,
            [
                MATRIX,
                'Title\n\n"id";"name";"a";"b"\n"g;1";x;1,5;NA\ng2;y;2,5e3;-1\n',
                "sep=,\na,b\ng1,1,2\ng2,3,#N/A\n",
                "# note\nid|0h|2h\n2-Sep|1|2\n007||4\n",
            ],
        ),
        "gct": build_format_target("gct"),
        "pcl": build_format_target("pcl", "cdt", "featureCounts"),
        "series_matrix": build_format_target("series"),
        "soft": build_format_target("soft"),
        "sheet": (
            lambda path: gk.read(matrix, samples=path),
            [
                "sample,condition,time\nc,x,1 h\nA,x,30min\nb,y,day 2\n",
                "Title\nname|Time\na|0:30\nb|1,5h\nc|2 days\n",
            ],
        ),
        "classes": (
            lambda path: gk.read(matrix, classes=path),
            ["3 2 1\n# ill well\n0 1 0\n", "id|class\ng1|x\ng2|y\ng4|1.0\n"],
        ),
        "config": (lambda path: Config.load(path).dump(work_directory), [CONFIG]),
        "annotation": (
            parse_annotation,
            [
                "A|na|g1|g2\nB|na|g3|g4|g1\n",
                "!gaf-version: 2.2\n" + GAF.format(1) + GAF.format(2),
                "g1|G|S1|P|growth|GO:0000002|ORF\ng2|H|S2|P|growth|GO:0000002|ORF\n",
                "gene,tf,p\ng1,A,0.0001\ng2,A,0.0002\ng3,B,0.5\n",
                "A|B\nna|na\ng1|g3\ng2|g4\n",
                "id,A,B\ng1,1,0\ng2,1,0\ng3,0,1\n",
            ],
        ),
        "obo": (lambda path: run_enrichment(ontology=path), [OBO]),
    }


def try_parse(parse, work_directory, content):
    from genekin import InputError

    # The cache of parsed files is keyed by name, size and modification time.
    (path := work_directory / f"{time.perf_counter_ns()}.txt").write_bytes(content)
    try:
        parse(path)
    except InputError:
        pass
    finally:
        path.unlink()


def main(name, output_directory, seconds="600"):
    import atheris

    warnings.simplefilter("ignore")
    warnings.simplefilter("error", RuntimeWarning)
    work_directory, corpus, seen_locations = (
        Path(tempfile.mkdtemp()),
        Path(output_directory, name),
        set(),
    )
    corpus.mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=["genekin", "genekin_plugins"]):
        parse, examples = build_targets(work_directory)[name]
    for index, example in enumerate(examples):
        (corpus / f"example{index}").write_text(example.replace("|", "\t"))

    def run_input(content):
        try:
            try_parse(parse, work_directory, content)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a Rust panic is not a subclass of Exception
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            last_frame = [frame for frame in frames if "genekin" in frame.filename][-1]
            if (location := (last_frame.filename, last_frame.lineno)) not in seen_locations:
                seen_locations.add(location)
                Path(output_directory, f"{name}-{len(seen_locations)}").write_bytes(content)
                print(f"FOUND {name}-{len(seen_locations)} {location}: {error!r}", flush=True)

    limits = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=2000", "-len_control=0"]
    limits.append("-rss_limit_mb=8000")  # atheris itself grows with each input
    atheris.Setup(
        [sys.argv[0], str(corpus), f"-artifact_prefix={output_directory}/", *limits], run_input
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
