"""Whether to run every case of each table, or only the few that keep CI short."""

import os

EVERY_CASE = bool(os.environ.get("LOWERING_EVERY_CASE"))
