"""The simulator: one process, a greenlet for each rank, every landing a scheduling choice."""
