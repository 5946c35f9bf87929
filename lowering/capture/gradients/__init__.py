"""Traces below autograd, where PyTorch would take apart the ops that are to stay whole."""
