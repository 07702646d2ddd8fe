"""Runs the `moecomm check` commands that the manual shows.

After a change of wording, `python -m tests.examples.transcripts` pastes in the new output.
"""

import contextlib
import io
import re
import shlex
from pathlib import Path

from moecomm._cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *(ROOT / "docs" / name for name in ("tutorial.md", "porting.md"))]
_TRANSCRIPT = re.compile(r"(```console\n\$ moecomm (check .*?)(?: \| grep (.*))?\n)[^`]*```")


def refreshed(page):
    text, count = _TRANSCRIPT.subn(_run, page.read_text())
    assert count, f"{page.name} shows no command"
    return text


def _run(transcript):
    prompt, command, pattern = transcript.groups()
    with contextlib.chdir(ROOT), contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(shlex.split(command))
    assert status in (0, 1), f"moecomm {command} is refused: does it need a new token?"
    lines = output.getvalue().splitlines()
    kept = [f"{line}\n" for line in lines if re.search(shlex.split(pattern or "''")[0], line)]
    return f"{prompt}{''.join(kept)}```"


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page))
