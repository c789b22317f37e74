"""Matplotlib figures of computed values. Each helper takes an optional Axes and returns it."""
