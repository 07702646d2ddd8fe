"""Leaves out each point of order of a clean program in turn, and says which are needed."""
