"""Chooses what stays whole, and marks it in the graph."""
