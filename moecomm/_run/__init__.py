"""A layer on many ranks, checked against one process, and summed up."""
