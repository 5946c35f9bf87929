"""The rules, one module per family of ops. Importing this package registers them all."""

from lowering.importer.registry import RULES
from lowering.importer.rules import (
    activations,
    arithmetic,
    attention,
    checks,
    convolution,
    creation,
    indexing,
    logic,
    matmul,
    norms,
    padding,
    pooling,
    reductions,
    resize,
    slicing,
    unary,
    views,
)

__all__ = [
    "RULES",
    "activations",
    "arithmetic",
    "attention",
    "checks",
    "convolution",
    "creation",
    "indexing",
    "logic",
    "matmul",
    "norms",
    "padding",
    "pooling",
    "reductions",
    "resize",
    "slicing",
    "unary",
    "views",
]
