"""Compilation, batching, devices and memory."""
