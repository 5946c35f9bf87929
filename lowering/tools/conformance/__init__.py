"""The parts of `lowering.check_backend`: its samples, their trial and the report."""
