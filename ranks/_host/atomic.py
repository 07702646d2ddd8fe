"""Replaces a file whole, so that a reader never finds half of one."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path, *, keep_failed_draft: bool = False) -> Iterator[Path]:
    """Yields the path of a draft, which takes the place of `path` if the block succeeds."""
    draft = path.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        yield draft
        draft.replace(path)
    finally:
        if not keep_failed_draft:
            draft.unlink(missing_ok=True)
