"""The benchmark. `python -m benchmarks --help` lists its tables."""
