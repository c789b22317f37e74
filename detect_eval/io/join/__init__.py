"""Records to checked tables, with the detections joined to the ground truth's images and classes."""
