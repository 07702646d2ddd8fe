"""The names of the built-in protocols, apart from their code, which is written against the spec.

This module imports nothing heavy, since `--help` lists them.
"""

BUILT_IN_PROTOCOLS = ("counter", "flags", "hierarchical", "payload", "dedup")
