"""Rewrites of an exported program's StableHLO: inlining, fixing shapes, embedding weights."""
