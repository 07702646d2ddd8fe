"""Says the same thing to a call and to its command."""

import argparse
import json

import moecomm
from moecomm._cli.parser import build_parser

TINY = moecomm.Model(name="tiny", hidden=64, num_experts=6, top_k=2, width=32, layers=3)
SMALL = {
    "run": {"backend": "sim", "ranks": 2, "tokens": 4},
    "plan": {"ranks": 2, "tokens": 4},
}


def actions_of(command):
    """The parser's flags, by the keyword that stands for each."""
    [commands] = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    actions = commands.choices[command]._actions
    return {action.dest: action for action in actions if action.dest not in ("help", "json")}


def as_flags(keywords):
    for name, value in keywords.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif value is not None:
            yield f"--{flag}={value}"


def call(name, /, **keywords):
    """A small run or plan."""
    return getattr(moecomm, name)(**{"model": TINY, **SMALL[name], **keywords})


def untimed(result):
    """A result's JSON as text, in which 1 is not 1.0. Of measured times, only the counts stay."""
    phases = {phase: len(times) for phase, times in result.get("host_seconds", {}).items()}
    return json.dumps(result | {"host_seconds": phases}, indent=1)
