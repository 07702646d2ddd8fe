"""A simulator for the communication in Mixture-of-Experts layers."""

import lazy_loader

from moecomm._shadowing import guard_import

__version__ = "0.1.0"

guard_import()

# The stub beside this file lists the public names. Each is imported on first use, so that
# `moecomm --help` does not wait for NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
