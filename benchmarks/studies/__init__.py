"""Coverage, size, power and robustness by simulation: `python -m benchmarks.studies`."""
