"""Runs the `moecomm check` and `moecomm plan` commands whose output the manual shows.

After a change of wording, `python -m tests.examples.transcripts` pastes in the new output.
"""

import contextlib
import io
import re
import shlex
import tempfile
from pathlib import Path

from moecomm._cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *(ROOT / "docs" / name for name in ("tutorial.md", "porting.md", "planning.md")),
    ROOT / "docs" / "guides" / "check-a-kernel.md",
]
# The guide takes too long to be among the others.
DEPLOYMENT = ROOT / "docs" / "guides" / "plan-a-deployment.md"
_COMMAND = r"(?:check|plan) (?:.*\\\n)*.*?"
_TRANSCRIPT = re.compile(rf"(```console\n\$ moecomm ({_COMMAND})(?: \| grep (.*))?\n)[^`]*```")


def refreshed(page, folder):
    """The commands write their files to `folder`."""
    (folder / "examples").symlink_to(ROOT / "examples")
    with contextlib.chdir(folder):
        text, count = _TRANSCRIPT.subn(_run, page.read_text())
    assert count, f"{page.name} shows no command"
    return text


def _run(transcript):
    prompt, command, pattern = transcript.groups()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(shlex.split(command.replace("\\\n", " ")))
    assert status in (0, 1), f"moecomm {command} is refused: does it need a new token?"
    lines = output.getvalue().splitlines()
    kept = [f"{line}\n" for line in lines if re.search(shlex.split(pattern or "''")[0], line)]
    return f"{prompt}{''.join(kept)}```"


if __name__ == "__main__":
    for page in [*PAGES, DEPLOYMENT]:
        with tempfile.TemporaryDirectory() as folder:
            page.write_text(refreshed(page, Path(folder)))
