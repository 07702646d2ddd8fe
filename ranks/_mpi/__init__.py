"""The mpi backend: a real process for each rank.

`session`, `backend`, `link`, `memory` and `counters` run inside a rank and import MPI, which
initialises it. The other modules are safe to import anywhere.
"""
