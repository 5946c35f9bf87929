"""What is traced in place of a function of torch's, one module per family.

A decomposition comes too late where tracing the function itself fails, unrolls a loop or fixes a
size. Importing this registers them all.
"""

import importlib
import pkgutil

from lowering.capture.substitutes.registry import SUBSTITUTES

__all__ = ["SUBSTITUTES"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
