"""The backend of `torch.compile`: splits Dynamo's graph into native partitions and eager ops."""

from lowering.support.imports import large_imports

# Dynamo imports the backend by itself, and another thread may be importing the compiler.
with large_imports():
    from lowering.integrations.dynamo.backend import compile_graph

__all__ = ["compile_graph"]
