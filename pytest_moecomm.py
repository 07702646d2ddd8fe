"""`pytest --moecomm-exec`.

Every pytest run loads this module. It lies outside `moecomm`, since importing that takes time, and
fails in a project with a `quant` of its own.
"""

import os
import sys
from collections.abc import Generator
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("moecomm", "torch_npu and DeepEP code on the CPU").addoption
    add("--moecomm-exec", action="store_true", help="run the tests as moecomm exec pytest does")
    add("--moecomm-chip", metavar="NAME", help="Ascend910B, Ascend910_93 (default) or Ascend950")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Before output is captured, and before a conftest can import torch."""
    options = early_config.known_args_namespace
    if options.moecomm_exec or options.moecomm_chip is not None:
        _supervise(early_config, options.moecomm_exec, options.moecomm_chip)
    return (yield)


def _supervise(config: pytest.Config, is_asked_for: bool, chip: str | None) -> None:
    """Returns only in a run that is supervised. Any other starts again as one, and then exits."""
    from moecomm._cli.main import main
    from moecomm._clients.chips import CHIP_VARIABLE, CHIPS
    from moecomm._clients.settings import FOLDER_VARIABLE

    if chip is not None and chip not in CHIPS:
        raise pytest.UsageError(f"--moecomm-chip is {chip!r}: use one of {', '.join(CHIPS)}")
    if FOLDER_VARIABLE in os.environ:
        os.environ.update({CHIP_VARIABLE: chip} if chip else {})
    elif is_asked_for:
        # `python -m pytest` imports from the working folder, and `pytest` does not.
        safe_path = [] if sys.path[0] in ("", str(Path.cwd())) else ["-P"]
        command = [sys.executable, *safe_path, "-m", "pytest", *config.invocation_params.args]
        sys.exit(main(["exec", *map(os.fspath, command)]))
    else:
        raise pytest.UsageError("--moecomm-chip needs --moecomm-exec: add that option")
