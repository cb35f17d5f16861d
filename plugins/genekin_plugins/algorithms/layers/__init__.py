"""Algorithms whose groups of genes and samples (layers) may overlap."""
