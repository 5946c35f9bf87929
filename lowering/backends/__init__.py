"""The interface between programs and whatever runs them, and the targets that come with it."""
