"""Draws the figures of a result, and writes the HTML report of a run."""
