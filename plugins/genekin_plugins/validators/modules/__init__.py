"""Validators for gene modules: eigengenes and hubs, traits, and preservation."""
