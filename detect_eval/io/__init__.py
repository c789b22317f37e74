"""Bytes to checked columns: a module for each file format."""
