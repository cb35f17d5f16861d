"""Declares, registers and invokes plugins."""
