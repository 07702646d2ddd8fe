"""After their label, all notes read as an error's line does.

At their source some are whole sentences, which programs read from the JSON as they were released.
"""

import re

_PLAIN_WORD = re.compile(r"[A-Z][a-z]+ ")  # and not a name, such as "Ascend's" or "DeepEP"


def after_a_label(remark: str) -> str:
    """With no capital and no full stop."""
    if _PLAIN_WORD.match(remark):
        remark = remark[0].lower() + remark[1:]
    return remark.removesuffix(".")
