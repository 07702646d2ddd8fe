"""What one rank's calls do in a real process, whichever way it reaches the others.

The mpi backend and `attach` build on this. Nothing here imports MPI.
"""
