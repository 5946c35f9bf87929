"""Plumbing that knows nothing of models: folders, tensor files, forks and formulas."""
