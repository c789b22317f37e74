"""Timings against the peers. Run them all with ``python -m benchmarks``."""
