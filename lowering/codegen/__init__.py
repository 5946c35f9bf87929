"""Hands StableHLO over to the native tools, and runs them."""
