"""A micro-batch as one prefix tree, so that each prompt is computed once. Nothing here imports verl."""
