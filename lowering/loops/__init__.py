"""`loop_for`: a loop whose iterations each add a piece to its results."""
