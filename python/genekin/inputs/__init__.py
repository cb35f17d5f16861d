"""Builds a preprocessed `Dataset` from files or Python objects."""
