"""Runs a program under many schedules: sampled, exhaustive, shrunk or replayed."""
