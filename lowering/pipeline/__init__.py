"""The stages in order, from a model to an executable."""
