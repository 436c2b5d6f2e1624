"""Benchmarks of arrowslit and its peers. The entry point is benchmarks/run."""
