"""Saves, loads and calls a compiled library. Nothing here needs MLIR."""
