"""`lowering.load`."""

import os
from pathlib import Path
from typing import Any

from lowering.errors import ArgumentError
from lowering.execution.loaded import load_executable
from lowering.generation.folder import FORMAT


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, framework: str | None = None
) -> Any:
    """Opens a saved `Executable` or `Generator`. Each is native code: load only what you trust.

    Args:
        path: The folder that `save` wrote.
        threads: As for `compile`. An artifact does not record it.
        framework: With `"numpy"`, calls give NumPy arrays and nothing imports torch. The default
            is `"torch"` where that is installed, and otherwise `"numpy"`.

    Example:
        >>> fast.save("artifact")
        >>> torch.equal(lowering.load("artifact")(x), fast(x))
        True
    """
    if not FORMAT.is_in(Path(path)):
        return load_executable(path, threads, framework)
    if framework not in (None, "torch"):
        raise ArgumentError(f"argument 'framework': a generator needs 'torch', got {framework!r}")
    from lowering.generation.generator import load_generator

    return load_generator(path, threads)
