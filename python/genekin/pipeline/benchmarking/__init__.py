"""Benchmarks: data sets x analyses x seeds, with scores, costs and a ranking."""
