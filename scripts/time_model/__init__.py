"""Fits the presets, and draws them beside the measurements."""
