"""From a captured graph, through the Torch dialect, to StableHLO."""
