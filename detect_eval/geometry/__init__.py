"""Overlaps between shapes: arrays in, arrays out. Knows no files and no protocols."""
