"""Runs every case alone or as one rank of a launcher's job: `SETUP FOLDER`. Logs each one."""

import json
import sys
import traceback
from pathlib import Path

from ranks._host.launcher import launcher
from tests.ranks.conformance import CASES
from tests.ranks.conformance.setups import SETUPS

rank = job.rank if (job := launcher()) else 0
with Path(sys.argv[2], f"{rank}.jsonl").open("w", buffering=1) as log:
    for name, case in CASES.items():
        try:
            case(SETUPS[sys.argv[1]])
            failure = ""
        except BaseException:  # pytest's own failures are no Exceptions
            failure = traceback.format_exc()
        print(json.dumps([name, failure]), file=log)
