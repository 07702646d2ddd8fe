"""What users' programs rely on. promises.json may only grow.

`python -m tests.test_promises` adds to it whatever is new.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import moecomm
import quant
import ranks
from moecomm._cli.main import main
from moecomm._cli.parser import build_parser

PROMISES = Path(__file__).with_name("promises.json")
EXAMPLES = Path(__file__).parents[1] / "examples"
GALLERY = EXAMPLES / "gallery"
Pull = runpy.run_path(str(EXAMPLES / "pull_protocol.py"))["Pull"]
SMALL = "-n", "2", "--tokens", "2", "--routing", "uniform", "--balance"
COMMANDS = {
    "run": ("run", "--backend", "sim", "--exchange-only", *SMALL),
    "run with lists": ("run", "--backend", "sim", "--exchange-only", *SMALL, "--quant", "none,fp8"),
    "plan": ("plan", *SMALL),
    "plan with a timeline": ("plan", *SMALL, "--timeline"),
    "plan with lists": ("plan", *SMALL, "--quant", "none,fp8"),
    "check": ("check", f"{GALLERY / 'missing_fence.py'}:broken", "--schedules", "1"),
    "matmul": ("matmul", "all-gather", "--backend", "sim", "-n", "2", "--rows", "2"),
    "doctor": ("doctor",),
}


def flags_of(command):
    [commands] = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    flags = [
        flag for action in commands.choices[command]._actions for flag in action.option_strings
    ]
    return [flag for flag in flags if flag not in ("-h", "--help")]


def parameters_of(function):
    """A positional parameter is promised with its place, and a default with its value."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        prefix = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}:"
        plain = isinstance(parameter.default, int | float | str | None)
        if parameter.name != "self" and not parameter.name.startswith("_"):
            yield prefix + parameter.name + (f"={parameter.default!r}" if plain else "")


def surface_of(package):
    made_by_us = ranks.Rank, ranks.Window, ranks.Signal
    made_by_us += moecomm.Fit, moecomm.Pending, moecomm.Plan, moecomm.Route, moecomm.RunResult
    for name in package.__all__:
        value, path = getattr(package, name), f"{package.__name__}.{name}"
        if not inspect.isclass(value):
            yield path, list(parameters_of(value))
            continue
        members = {key: member for key, member in vars(value).items() if key[0] != "_"}
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        yield (
            path,
            [*members, *(f.name for f in fields if f.name[0] != "_" and f.name not in members)],
        )
        for key, member in vars(value).items():
            callable_by_users = key == "__call__" or (key == "__init__" and value not in made_by_us)
            if inspect.isfunction(member) and (key in members or callable_by_users):
                yield f"{path}.{key}", list(parameters_of(member))


def live_objects(rank):
    """What a program or a protocol gets hold of, whose attributes no class lists."""
    seen = {}

    class Spy(Pull):
        def send_dispatch(self, outgoing):
            bare = object.__new__(Spy)
            moecomm.Protocol.__init__(bare, rank, self.spec, "bare")
            seen["moecomm.Protocol"], seen["moecomm.Results"] = bare, self.results
            seen["moecomm.Outgoing.route"] = outgoing.route
            super().send_dispatch(outgoing)

    sizes = {"num_experts": 2, "hidden": 2, "top_k": 1}
    model = moecomm.Model(name="tiny", width=2, layers=1, **sizes)
    spec = moecomm.ExchangeSpec(max_tokens=1, protocol=Spy, **sizes)
    layer = moecomm.Layer(rank, spec, model=model, weights=moecomm.SeededWeights(model))
    layer(np.ones((1, 2), spec.dtype))
    return seen | {
        "moecomm.Layer": layer,
        "moecomm.Exchange": layer.exchange,
        "ranks.Rank": rank,
        "ranks.Window": rank.window("w", 1, np.int32),
        "ranks.Signal": rank.signal("s", 1),
        "ranks.ProtocolError": ranks.ProtocolError([]),
    }


def attributes():
    [objects] = ranks.run(live_objects, 1)
    route = objects.pop("moecomm.Outgoing.route")
    yield "members of moecomm.Outgoing.route", [name for name in dir(route) if name[0] != "_"]
    yield "moecomm.Outgoing.route.to", list(parameters_of(type(route).to))
    for path, value in objects.items():
        yield f"attributes of {path}", [name for name in vars(value) if name[0] != "_"]


def keys_in(value, prefix=""):
    if isinstance(value, list):
        yield from keys_in(value[0], prefix) if value else ()
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from keys_in(item, f"{prefix}{key}.") if key not in ("runs", "plans") else ()


def offered():
    found = dict(entry for package in (moecomm, quant, ranks) for entry in surface_of(package))
    found |= attributes()
    found |= {
        f"flags of {name}": flags_of(name)
        for name in ("run", "plan", "fit", "check", "matmul", "doctor", "exec")
    }
    for name, arguments in COMMANDS.items():
        with contextlib.redirect_stdout(io.StringIO()) as output:
            main([*arguments, "--json"])
        found[f"JSON of {name}"] = list(keys_in(json.loads(output.getvalue())))
    return found


@pytest.mark.mpi
def test_names_flags_and_keys_are_those_promised():
    promised = json.loads(PROMISES.read_text())
    assert {name: set(items) for name, items in offered().items()} == {
        name: set(items) for name, items in promised.items()
    }


if __name__ == "__main__":
    promises = json.loads(PROMISES.read_text()) if PROMISES.exists() else {}
    for name, items in offered().items():
        promises[name] = list(dict.fromkeys([*promises.get(name, []), *items]))
    lines = [f"  {json.dumps(name)}: {json.dumps(items)}" for name, items in promises.items()]
    PROMISES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
