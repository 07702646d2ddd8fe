"""Many rounds of everything that communicates, on real MPI processes."""
