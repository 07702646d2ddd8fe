"""The error that bad input raises."""


class InputError(ValueError):
    """A value, file or flag breaks a rule. The message is one line: value, rule and fix."""
