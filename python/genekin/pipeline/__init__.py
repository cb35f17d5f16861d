"""Executes a config."""
