"""Common operators at realistic sizes, beside eager."""
