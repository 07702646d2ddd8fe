"""Changes torch, in this process, so that code for a device runs on the CPU."""

import functools
import os

import torch

from moecomm._clients.device import accelerators, collectives, groups, placement


def install() -> None:
    _install_once()
    placement.enter_in_this_thread()


@functools.cache
def _install_once() -> None:
    placement.install()
    accelerators.install()
    groups.install()
    collectives.install()
    # OpenMP's threads do not survive a fork. If the parent has used them, as it does to make a
    # test's data, a child would wait for them for ever in work that a device would have done.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
