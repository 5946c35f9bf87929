"""How a model is called: from Python's arguments to tensors, and from tensors to its results."""
