"""Runs `torch.export`, and finds what the trace relies on."""
