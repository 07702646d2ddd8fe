"""Runs the real command, in this process or as a user would."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from moecomm._cli.main import main
from tests.ranks.mpi_support import ROOT, under_mpiexec

BIN = Path(sys.executable).parent
EXAMPLES = ROOT / "examples"
SHARED_DATA = ROOT.parent / "shared" / "data"
TINY_CONFIG = {
    "model_type": "granitemoe",
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 3,
}


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refusal(self):
        """The one line that bad input gets."""
        assert (self.status, self.out) == (2, ""), self.err
        [line] = self.err.splitlines()
        return line


def in_process(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return Done(status, *capsys.readouterr())


def spawn(*command, **options):
    done = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, timeout=100, **options
    )
    return Done(done.returncode, done.stdout, done.stderr)


def launched(size, *python_arguments, **options):
    job = under_mpiexec(size, *python_arguments, **options)
    return Done(job.returncode, job.stdout, job.stderr)
