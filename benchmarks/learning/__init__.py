"""Repeats the learning figures of the docs: `python -m benchmarks.learning --help`."""
