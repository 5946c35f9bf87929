"""Writes the pages that are generated from the sources."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from docs import api_reference, dialect_reference, pass_reference, stablehlo_reference

for reference in (api_reference, pass_reference, dialect_reference, stablehlo_reference):
    reference.PAGE.write_text(reference.render())
