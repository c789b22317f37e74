"""Exact, fast evaluation of object detectors and classifiers."""

__version__ = "0.1.0"
