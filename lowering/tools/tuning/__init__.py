"""`lowering.tune`: a search for faster schedules."""
