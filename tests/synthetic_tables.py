"""Simulated columns of expression tables, for the tests of column classification."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import genekin as gk

ROW_COUNT = 300
IDS = [f"ENSG{7 * n:011d}" for n in range(ROW_COUNT)]
SYMBOLS = [f"Sym{n}" if n % 9 else "" for n in range(ROW_COUNT)]
NUMBERED = ["WT_1", "WT_2", "WT_3", "KO_1", "KO_2", "KO_3"]
TISSUES = ["liver", "brain", "heart", "lung", "skin", "testis"]
TIMES = ["2h", "6h", "12h", "24h"]


class Simulator:
    """Columns of one simulated experiment."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.means = np.exp(self.rng.normal(4.5, 2, ROW_COUNT))

    def draw_counts(self, depth=1.0):
        return self.rng.poisson(depth * self.means * self.rng.gamma(12, 1 / 12, ROW_COUNT))

    def draw_abundances(self, scale=0.137):
        return (self.draw_counts() * scale * self.rng.uniform(0.9, 1.1, ROW_COUNT)).round(4)

    def draw_logs(self):
        return np.log2(self.draw_abundances(1) + 1).round(4)

    def draw_ratios(self, sd=1.0):
        return self.rng.normal(0, sd, ROW_COUNT).round(4)

    def draw_p_values(self):
        return self.rng.random(ROW_COUNT) ** 3

    def draw_integers(self, low, high):
        return self.rng.integers(low, high, ROW_COUNT)

    def draw_words(self, *words):
        return self.rng.choice(words, ROW_COUNT)

    def draw_lists(self, separator, min_length=1, max_length=30):
        lengths = self.draw_integers(min_length, max_length + 1)
        return [separator.join(map(str, self.rng.integers(1, 9999, n))) for n in lengths]


def make_columns(names, draw, template="{}"):
    return {template.format(name): draw() for name in names}


def make_interleaved(names, templates):
    return {template.format(name): draw() for name in names for template, draw in templates.items()}


def write_table(write_file, columns, **options):
    return write_file("table.txt", pd.DataFrame(columns).to_csv(sep="\t", index=False, **options))


def assert_reads_ids_and_samples(write_file, make_case, seed):
    """`make_case` takes a `Simulator`, and returns the table's columns and its sample headings."""
    columns, expected_samples = make_case(Simulator(seed))
    table = pd.DataFrame(columns)
    data = gk.read(write_file("table.txt", table.to_csv(sep="\t,"[seed], index=False)))
    assert list(data.samples.index) == expected_samples
    assert list(data.genes) == IDS
    assert_allclose(data.values, table[expected_samples])
