"""The backend of `torch.compile`: splits Dynamo's graph into native regions and eager ops."""

from lowering.imports import import_large

# Dynamo imports the backend by itself, and another thread may be importing the compiler.
import_large(f"{__name__}.backend")
