"""Results, their formatting, and the numerical helpers that every method shares."""
