"""Facts about this machine and this process. Nothing here imports MPI or NumPy."""
