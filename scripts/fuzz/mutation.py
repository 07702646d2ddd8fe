"""Changes to whole words and lines, which changes to single bytes would take long to hit on."""

import random
import re

import atheris

LONGEST_INPUT = 1 << 15

_USUAL_BYTES = 1024
_WORD = re.compile(rb'"[^"\n]*"|[\w.+-]+|\[[^\[\]]*\]')
_AWKWARD = [
    *b'0 1 -1 2 3 -0 0.5 1,5 1.234 1,234,567 1e9 1e99 1e999 NaN -Infinity true null "" "3"'.split(),
    *b'4096 65536 4294967296 9223372036854775808 [] [[]] [0] [1,[2]] [null] {} {"a":1} ()'.split(),
    *rb'"\n" "\u001b" "\ud800" # sep= sep=; ``` " | ; ,'.split(),
    *(text.encode() for text in ("", "\r", "\n", "\t", "\0", "\x85", "\u2028", "\ufeff")),
    *(digit.encode() for digit in ("\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT THREE}")),
    b"9" * 400,
    b"9" * 5000,  # more digits than Python converts
    b"[" * 70 + b"0" + b"]" * 70,  # more axes than NumPy has
    b"[" * 900 + b"]" * 900,  # almost as deep as Python recurses
]


def mutated(data, most_bytes, seed, *, words):
    rng = random.Random(seed)
    if len(data) > _USUAL_BYTES and rng.random() < 0.99:  # or long inputs would take all the time
        data = data[: _USUAL_BYTES // 2] + data[-_USUAL_BYTES // 2 :]
    choice, found = rng.random(), list(_WORD.finditer(data, 0, _USUAL_BYTES))
    if choice < 0.4 or not found:
        return atheris.Mutate(data, min(most_bytes, len(data) + 64))
    start, end = rng.choice(found).span()
    if choice < 0.8:
        new = rng.choice(rng.choice([_AWKWARD, words or _AWKWARD]))
    elif choice < 0.999:
        lines = data.splitlines(keepends=True)
        line = _WORD.sub(rng.choice(words), rng.choice(lines), 1) if words else b""
        lines.insert(rng.randint(0, len(lines)), rng.choice([line, rng.choice(lines)]))
        return b"".join(lines)[:most_bytes]
    else:  # a long run of one piece shows work that grows as the square
        start = rng.randrange(len(data))
        end = min(len(data), start + rng.choice([1, 1, 2, 8]))
        new = data[start:end] * ((most_bytes - len(data)) // (end - start))
    return (data[:start] + new + data[end:])[:most_bytes]
