"""Reads gene annotation files and matches their genes to the rows of a matrix."""
