"""Fits and validates analyses, and selects k."""
