"""Merges the clusters into which a model divides one group of rows."""
