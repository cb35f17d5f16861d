"""Converts long and transposed tables to genes by samples."""
