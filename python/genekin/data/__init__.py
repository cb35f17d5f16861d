"""The matrix and table types."""
