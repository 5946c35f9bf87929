"""What an exported model is, in memory and on disk. Nothing here needs MLIR."""
