"""Algorithms that take many StableHLO ops: complex arithmetic, the FFT and factorizations."""
