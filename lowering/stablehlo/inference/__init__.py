"""The one inference of sizes from StableHLO. Extraction, specializing and padding all ask it."""
