"""Checks, benchmarks and profiles on a GPU: `python -m benchmarks.accelerator`."""
