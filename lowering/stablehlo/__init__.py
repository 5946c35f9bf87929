"""Builds, reads and edits StableHLO."""
