"""The rules, one module per family of ops. Importing this package registers them all."""

import importlib
import pkgutil

from lowering.capture.sized_ops import TWINS
from lowering.stablehlo.registry import RULES

__all__ = ["RULES"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

RULES.update({str(twin): RULES[str(op)] for op, twin in TWINS.items()})
