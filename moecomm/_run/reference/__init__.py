"""The layer once more, in one process and with plain loops, for runs to be held against.

It imports none of the ranks' router, norm, expert or exchange code, and import-linter sees to that.
What looks like a repetition of that code is the point.
"""
