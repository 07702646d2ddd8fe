"""What users' programs and stored files rely on. promises.json may only grow.

`python -m tests.test_promises` adds to it whatever is new.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
from pathlib import Path

import numpy as np
import pytest

import moecomm
import quant
import ranks
from moecomm._cli.main import main
from moecomm._cli.parser import build_parser

PROMISES = Path(__file__).with_name("promises.json")
GALLERY = Path(__file__).parents[1] / "examples" / "gallery"
SMALL = "-n", "2", "--tokens", "2", "--routing", "uniform", "--balance"
COMMANDS = {
    "run": ("run", "--backend", "sim", "--exchange-only", *SMALL),
    "run with lists": ("run", "--backend", "sim", "--exchange-only", *SMALL, "--quant", "none,fp8"),
    "plan": ("plan", *SMALL),
    "plan with lists": ("plan", *SMALL, "--quant", "none,fp8"),
    "check": ("check", f"{GALLERY / 'missing_fence.py'}:broken", "--schedules", "1"),
    "doctor": ("doctor",),
}
# One for each of the four policies, and a shrunk one.
TOKENS = [
    "1qyjlj7x5axaiipiaaaaa",
    "1qyjlbsvzapaiipiaaeaa",
    "1qyjopk7baxaiipiaaiaa",
    "1qyjk5pmsa3aiipiaamaa",
    "1qyjmlg7samaacbacaiaqeayoaebacaidceaqsaybba",
]
TOPOLOGY = """version = 1
name = "two small nodes"
ranks_per_node = 1
within_node_gb_per_s = 100
between_nodes_gb_per_s = 25
dispatch_fixed_us = 20
combine_fixed_us = 30
"""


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
    made_by_a_rank = (ranks.Rank, ranks.Window, ranks.Signal)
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
            callable_by_users = key == "__call__" or (
                key == "__init__" and value not in made_by_a_rank
            )
            if inspect.isfunction(member) and (key in members or callable_by_users):
                yield f"{path}.{key}", list(parameters_of(member))


def keys_in(value, prefix=""):
    if isinstance(value, list):
        yield from keys_in(value[0], prefix) if value else ()
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from keys_in(item, f"{prefix}{key}.") if key not in ("runs", "plans") else ()


def offered():
    found = dict(entry for package in (moecomm, quant, ranks) for entry in surface_of(package))
    found |= {f"flags of {name}": flags_of(name) for name in ("run", "plan", "check", "doctor")}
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


def stored(rank):
    """Uses most operations, and races. TOKENS were made from exactly these steps."""
    window, signal = rank.window("w", (3, 2), np.int32, fill=0), rank.signal("s", 3)
    row = signal.fetch_add(0, 2, 1)
    window.put(0, row, 1)
    window.put_signal(1, row, 2, signal, 1, queue=1)
    rank.fence(1)
    signal.add(0, [0, 1])
    while rank.id == 0 and signal.read(0) < 3:
        pass
    signal.wait([0, 1], ">=", [0, 3 * (rank.id < 2)])
    window.read(slice(None))
    rank.barrier()


@pytest.mark.parametrize("token", TOKENS)
def test_version_1_tokens_replay(token):
    assert [finding.kind for finding in ranks.replay(stored, 3, token).findings] == ["race"]


def test_version_1_files_open(tmp_path, capsys):
    devices = [{"device_id": n, "device_expert": list(range(n, 32, 2))} for n in (0, 1)]
    layers = [{"layer_id": 0, "device_count": 2, "device_list": devices}]
    (tmp_path / "map.json").write_text(json.dumps({"moe_layer_count": 1, "layer_list": layers}))
    (tmp_path / "links.toml").write_text(TOPOLOGY)
    files = "--placement", tmp_path / "map.json", "--topology", tmp_path / "links.toml"
    assert main(["plan", "-n", "2", "--json", *map(str, files)]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["rank_load"]["rows"][0] == sum(plan["expert_load"]["rows"][::2])
    assert (plan["nodes"], plan["topology"]["between_nodes_gb_per_s"]) == (2, 25)


if __name__ == "__main__":
    promises = json.loads(PROMISES.read_text()) if PROMISES.exists() else {}
    for name, items in offered().items():
        promises[name] = list(dict.fromkeys([*promises.get(name, []), *items]))
    lines = [f"  {json.dumps(name)}: {json.dumps(items)}" for name, items in promises.items()]
    PROMISES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
