"""Ops written in terms of other ops, one module per family. Importing this registers them all."""

import importlib
import pkgutil

from lowering.capture.decompositions.registry import DECOMPOSITIONS

__all__ = ["DECOMPOSITIONS"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
