"""Conversion and validation of arrays, frames, options and weights."""
