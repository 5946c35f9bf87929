"""Targets that hand a program to another compiler."""
