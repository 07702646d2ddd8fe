"""Protocols whose rank 2 comes to grief in the second round, in the way that $FAILURE names."""

import os
import signal
import sys
import time
from pathlib import Path

from moecomm._protocols.counter import Counter

WAYS = {
    "raises": lambda: 1 / 0,
    "exits": sys.exit,
    "vanishes": lambda: os._exit(0),
    "is_killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "lingers": lambda: time.sleep(60),
}


class Failing(Counter):
    def __init__(self, rank, spec, name):
        super().__init__(rank, spec, name)
        way, half, folder = os.environ["FAILURE"].split(",")
        Path(folder, f"{os.getpid()}.pid").touch()
        original = getattr(self, half)

        def failing(*arguments):
            if (rank.id, self.round) == (2, 1):
                Path(folder, "failed").touch()
                WAYS[way]()
            return original(*arguments)

        setattr(self, half, failing)
