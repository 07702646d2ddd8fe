"""Fits the link model to a table of measured times."""
