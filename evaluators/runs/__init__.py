"""Offline evaluation: datasets, runs over them, the gate, and comparisons. The modules here are internal."""
