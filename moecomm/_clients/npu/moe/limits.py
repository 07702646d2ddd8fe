"""The algorithm that a chip runs for a `comm_alg`, and the sizes and window that it takes."""

import os

from moecomm._clients.arguments import OperatorError, check_choice
from moecomm._clients.chips import A2, A3, A5, current_chip
from moecomm._plan.libraries.ascend import a2_window, a3_window, hccl_buffsize_mib
from moecomm._protocols.lookup import traffic_of
from moecomm._transport.spec import ExchangeSpec
from moecomm._units import MIB

HIERARCHY = "hierarchy"
RANKS_A_SERVER = {A2: 8, A3: 16, A5: 16}
_DISPATCH_ALGORITHMS = {
    A2: ("", "fullmesh", HIERARCHY),
    A3: ("", "fullmesh_v1", "fullmesh_v2", HIERARCHY),
    A5: ("", "fullmesh_v1", "fullmesh_v2"),
}
_COMBINE_ALGORITHMS = {A2: _DISPATCH_ALGORITHMS[A2], A3: ("", HIERARCHY), A5: ("",)}
_PROTOCOLS = {"fullmesh_v2": "payload", HIERARCHY: "hierarchical"}
_DEFAULT_BUFFSIZE = "200"


def chosen_algorithm(comm_alg: str, *, is_combine: bool) -> str:
    chip = current_chip()
    offered = _COMBINE_ALGORITHMS if is_combine else _DISPATCH_ALGORITHMS
    check_choice("comm_alg", comm_alg, offered[chip], f" on {chip}")
    if comm_alg or chip != A2:
        return comm_alg or "fullmesh_v1"
    links = os.environ.get("HCCL_INTRA_PCIE_ENABLE"), os.environ.get("HCCL_INTRA_ROCE_ENABLE")
    return HIERARCHY if links == ("1", "0") else "fullmesh"


def protocol_of(algorithm: str) -> str:
    """The protocol of an `Exchange` whose plan has this algorithm's window and limits."""
    return _PROTOCOLS.get(algorithm, "counter")


def check_sizes_and_window(spec: ExchangeSpec, size: int) -> None:
    """The Ascend950 has the limits and formulas of the A3."""
    chip = current_chip()
    traffic = traffic_of(spec, [rank // RANKS_A_SERVER[chip] for rank in range(size)])
    window = a2_window(traffic) if chip == A2 else a3_window(traffic)
    if window.limits:
        raise OperatorError(f"{'; '.join(window.limits)}; use sizes that {chip} takes")
    if window.bytes > (given := _buffsize_mib()) * MIB:
        raise OperatorError(
            f"HCCL_BUFFSIZE is {given} MiB, but {window.formula} on {chip} needs a window of "
            f"{window.bytes:,} bytes ({window.bytes / MIB:.1f} MiB) for {spec.max_tokens} tokens "
            f"a rank; set HCCL_BUFFSIZE={hccl_buffsize_mib(window)} on every rank"
        )


def _buffsize_mib() -> int:
    text = os.environ.get("HCCL_BUFFSIZE", "").strip() or _DEFAULT_BUFFSIZE
    if not text.isdecimal():
        raise OperatorError(
            f"HCCL_BUFFSIZE is {text!r}, but must be a whole number of MiB, such as 200"
        )
    return int(text)
