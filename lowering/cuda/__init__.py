"""Compiling for NVIDIA's GPUs, and running on them."""
