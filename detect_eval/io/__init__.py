"""Bytes to checked columns, once; and the files that detect-eval writes."""
