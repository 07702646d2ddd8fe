"""Summaries, drawn for people."""
