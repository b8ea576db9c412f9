"""Faults and long runs, on real processes: `python -m benchmarks.survival --help`. Linux only."""
