"""COCO and LVIS JSON, read in pieces and on several processes."""
