"""Starts the processes of an MPI job, or joins a launcher's, and ends them.

`launch` chooses between the two. `spawn` starts mpiexec, which starts a `keeper` for each rank,
which starts a `worker`. They talk to the caller through a `folder`. Either way, each rank runs a
`session` and reports an `outcome`. Only `session` initialises MPI when it is imported.
"""
