"""Changes torch, in this process, so that code for a device runs on the CPU."""

import functools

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
