"""Traces a model for every size in its declared ranges.

`declared` reads the ranges. A trace at one point of them runs on the tensors of `fakes`, and
`questions` notes each condition on sizes that its graph rests on. `witnesses` finds a point where
such a condition fails, and `exploration` traces again there, until no point is left.
"""
