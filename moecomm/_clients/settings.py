"""What `moecomm exec` tells the command's processes, through their environment."""

import os
from pathlib import Path

from moecomm._defaults import EXEC_TIMEOUT_SECONDS

FOLDER_VARIABLE = "MOECOMM_EXEC_FOLDER"
TIMEOUT_VARIABLE = "MOECOMM_EXEC_TIMEOUT"
JOB_PREFIX = "job-"  # of each job's folder within that one


def exec_folder() -> Path:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        raise RuntimeError(
            f"{FOLDER_VARIABLE} is not set: start the command with moecomm exec, "
            "and pass its environment on to every rank"
        )
    return Path(folder)


def wait_limit() -> float:
    """How many seconds a rank waits while no other makes a call."""
    return float(os.environ.get(TIMEOUT_VARIABLE, EXEC_TIMEOUT_SECONDS))
