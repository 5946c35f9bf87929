"""`lowering.verify`: compares a model with eager, and finds where it first goes wrong."""
