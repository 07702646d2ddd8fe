"""Collective calls between processes that a client started, on NumPy arrays."""
