"""Reads, copies and restores a model's Python objects."""
