"""Every patch of torch, one module per subject. Importing this registers them all.

The function that is decorated with `@patch` returns a context, most often from `replaced`. The
patch `name` in `subject.py` needs a `test_name_is_needed` in `test_subject.py`.
"""

import importlib
import pkgutil

from lowering.capture.patches.registry import Stage, applied

__all__ = ["Stage", "applied"]

for _subject in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_subject.name}")
