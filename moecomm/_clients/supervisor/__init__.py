"""Runs a client's command, and watches it from outside. Nothing here imports torch."""
