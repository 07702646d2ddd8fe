"""Refuses a timed run that would take too long, or more memory than this machine has."""

from moecomm._errors import InputError
from moecomm._io.free_memory import free_memory
from moecomm._plan.round import Round
from moecomm._plan.settings import PlanSettings
from moecomm._protocols.lookup import is_built_in, protocol_name
from moecomm._scenario.scenario import Scenario
from moecomm._units import in_bytes

_MOST_RANKS = 512
_MOST_ROWS = 1 << 20

# Measured, and held to real runs by tests/moecomm/plan/test_timeline_memory.py.
_BYTES_A_PAIR_OF_RANKS = 12_000  # their puts and signals in flight, and the pages that those touch
_BYTES_A_ROW = 1_500  # its signal
_BYTES_A_BLOCK = 200  # its flag, and the wait for it
_COPIES_OF_A_RANKS_ROWS = 3  # while the busiest rank packs or sums them


def require_timeable(scenario: Scenario, settings: PlanSettings) -> None:
    """What can be told before any routing is made."""
    is_own = not is_built_in(scenario.protocol)
    if (is_own or settings.timeline) and scenario.ranks > _MOST_RANKS:
        raise InputError(
            f"-n is {scenario.ranks:,}, but the clock's limit is {_MOST_RANKS:,}: use fewer ranks, "
            "or a built-in protocol without --timeline and --trace"
        )
    if is_own and settings.all_layers and scenario.differs_by_layer:
        raise InputError(
            f"--layer is 'all', but protocol {protocol_name(scenario.protocol)!r} would need a "
            "timed run for each layer: give one layer, such as the slowest with a built-in protocol"
        )


def require_few_rows(round: Round) -> None:
    if (rows := sum(round.rank_load.rows)) > _MOST_ROWS:
        raise InputError(
            f"this round has {rows:,} rows on all ranks together, but the clock's limit is "
            f"{_MOST_ROWS:,}: use fewer --tokens or ranks, or a built-in protocol without "
            "--timeline and --trace"
        )


def require_memory(round: Round, own_kept_bytes: int) -> None:
    if (needed := timed_run_bytes(round, own_kept_bytes)) > (free := free_memory()):
        windows = ", or declare the protocol's payload windows opaque" if own_kept_bytes else ""
        raise InputError(
            f"the timed run needs about {needed:,} bytes ({in_bytes(needed)}), but {free:,} bytes "
            f"({in_bytes(free)}) are free: use fewer --tokens or ranks{windows}"
        )


def timed_run_bytes(round: Round, own_kept_bytes: int) -> int:
    """`own_kept_bytes` is what is not opaque in the windows of a user's protocol, or else 0."""
    traffic, rows = round.traffic, round.rank_load.rows
    spec, pairs = traffic.spec, len(round.batches) * traffic.size**2
    records = _BYTES_A_PAIR_OF_RANKS * pairs + _BYTES_A_ROW * sum(rows)
    records += _BYTES_A_BLOCK * traffic.blocks_a_row * sum(rows)
    busiest = max(*rows, spec.max_tokens * spec.terms) * spec.hidden * spec.dtype.itemsize
    # Only the pages that are written count. Rows may be in flight and in a window at once.
    written = 2 * min(own_kept_bytes, round.dispatch.bytes + round.combine.bytes)
    return int(records + _COPIES_OF_A_RANKS_ROWS * busiest + written)
