"""`loop_for`: a loop whose iterations each add a chunk to its results."""
