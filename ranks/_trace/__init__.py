"""Traces: what each rank did and when, as a file for Perfetto.

`recorder` notes a rank's calls on either backend. `simulated` and `inferred` work out the order in
which updates landed, `arrows` says which of them released each wait, and `chrome` writes the file.
"""
