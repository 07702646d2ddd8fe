"""Finds what is too long in a large text, in far less time than parsing it would take."""

from collections.abc import Iterator


def long_stretches(text: str, end_mark: str, length: int) -> Iterator[tuple[int, str]]:
    """The stretches of over `length` characters, such as lines, each with its start.

    A stretch includes the mark that ends it. The search leaps over the short ones.
    """
    start = 0
    while start + length < len(text):
        if (mark := text.rfind(end_mark, start, start + length)) >= 0:
            start = mark + len(end_mark)
            continue
        mark = text.find(end_mark, start)
        end = len(text) if mark < 0 else mark + len(end_mark)
        yield start, text[start:end]
        start = end
