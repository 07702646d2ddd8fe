"""Run one function on many ranks that share windows and signals, on MPI or in a simulator."""

import lazy_loader

# The stub beside this file lists the public names. Each is imported on first use, because every
# pytest run loads this package for its plugin.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
