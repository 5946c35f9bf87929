"""Rewrites sizes that depend on data as static buffers plus lengths, for XLA and IREE."""
