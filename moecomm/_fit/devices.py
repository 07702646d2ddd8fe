"""Where a fit starts, and what it writes for the keys that no timing tells."""

import re
from typing import NamedTuple

from moecomm._plan.topology import Topology

# Kernels reach a little over half of a link's nominal rate, and nearly all of a NIC's.
_ACHIEVED = 0.55
_FIXED_US = 20.0


class _Device(NamedTuple):
    """Nominal figures. Rates are in GB/s, for one rank and each way."""

    link: float = 400.0
    nic: float = 50.0
    memory: float | None = None
    tflops: float | None = None
    mesh: bool = False
    gpu: bool = True


_DEVICES = {
    "h100": _Device(450.0, memory=3350.0, tflops=989.0),
    "h200": _Device(450.0, memory=4800.0, tflops=989.0),
    "h800": _Device(200.0, memory=3350.0, tflops=989.0),
    "hopper": _Device(450.0),
    "b200": _Device(900.0, nic=100.0, memory=7700.0, tflops=2250.0),
    "gb200": _Device(900.0, memory=8000.0, tflops=2500.0),
    "mi300x": _Device(448.0, memory=5300.0, tflops=1307.0, mesh=True),
    "mi355x": _Device(mesh=True),
    "ascend-a3": _Device(196.0, nic=25.0, memory=1600.0, tflops=376.0, gpu=False),
}


def starting_topology(series: str, ranks_per_node: int) -> Topology:
    """A series is known to be of a device if its name begins with the device's."""
    named = (each for name, each in _DEVICES.items() if re.match(rf"{name}(\W|_|$)", series, re.I))
    device = next(named, _Device(gpu=False))
    return Topology(
        name=series,
        ranks_per_node=ranks_per_node,
        within_node_gb_per_s=round(device.link * _ACHIEVED, 0),
        between_nodes_gb_per_s=device.nic,
        dispatch_fixed_us=_FIXED_US,
        combine_fixed_us=_FIXED_US,
        mesh=device.mesh,
        tflops=device.tflops,
        memory_gb_per_s=device.memory,
        gpu=device.gpu,
    )
