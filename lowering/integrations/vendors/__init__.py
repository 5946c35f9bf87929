"""Targets that rewrite our composites into those that a vendor's tools match."""
