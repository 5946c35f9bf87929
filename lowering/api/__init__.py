"""The documented classes and functions, which `lowering` exports."""
