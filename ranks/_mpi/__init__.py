"""The mpi backend: what one rank's calls do in a real process.

Importing most of these modules initialises MPI, so only `_launch.session` imports them.
"""
