"""Reads, checks and edits FX graphs."""
