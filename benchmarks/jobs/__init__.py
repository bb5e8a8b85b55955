"""Whole jobs, each beside a floor. Run `python -m benchmarks.jobs --help`."""
