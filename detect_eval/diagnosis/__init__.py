"""Telling a misread file from a bad model, and saying when a number misleads."""
