"""Benchmarks: their files, their metrics, and the results of a run. Nothing here needs torch."""
