"""Runs Python with this version of the project, or with another that is unpacked in a folder."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

THIS_VERSION = Path(__file__).resolve().parents[2]


def add_against(parser):
    parser.add_argument(
        "--against", type=_source, metavar="FOLDER", help="another version's source"
    )


def python(version, *arguments, variables=None, **options):
    """`-P` keeps the working folder off the path, so that `version` comes first."""
    command = [sys.executable, "-P", *map(str, arguments)]
    variables = os.environ | (variables or {}) | {"PYTHONPATH": str(version)}
    return subprocess.Popen(command, env=variables, **options)


def _source(text):
    if not Path(text, "ranks").is_dir():
        raise argparse.ArgumentTypeError(
            f"{text} has no folder 'ranks': give the top of an unpacked version"
        )
    return Path(text).resolve()
