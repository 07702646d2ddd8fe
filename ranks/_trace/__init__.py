"""Traces: what each rank, core and pipe did and when, as a file for Perfetto.

`recorder` and `handles` note a rank's calls on either backend, in a `notebook` that has a `log` for
each thread. `folding` shortens its polling loops, and `pipes` follows its copies and flags.
`simulated` and `inferred` work out the order in which updates landed, and `arrows` says which of
them released each wait. `layout` puts the spans on tracks, and `chrome` writes the file.
"""
