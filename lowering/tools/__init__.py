"""What works on a finished program: explain, extract, verify, tune and check a back end."""
