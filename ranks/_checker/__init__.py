"""Listens to one simulated run, and finds what the memory model forbids."""
