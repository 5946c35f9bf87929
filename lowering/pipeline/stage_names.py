"""The stages' names, apart from the stages so that `lowering --help` need not load torch."""

EXPORT_STAGES = ("torch", "stablehlo")
STAGES = (*EXPORT_STAGES, "linalg", "kernels", "scheduled", "vector", "llvm", "asm")
