"""Cuts a smaller program out of a program."""
