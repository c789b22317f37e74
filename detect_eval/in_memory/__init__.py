"""What a program holds for each image, as columns: dicts of arrays, and the objects of other libraries."""
