"""Speed and memory, beside a plain baseline. Run `python -m benchmarks --help`."""
