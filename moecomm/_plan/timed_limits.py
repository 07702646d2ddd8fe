"""Refuses a timed run that would take too long, or more memory than this machine has."""

from moecomm._errors import InputError
from moecomm._io.free_memory import free_memory
from moecomm._plan.round import Round
from moecomm._plan.settings import PlanSettings
from moecomm._protocols.lookup import is_built_in, protocol_name
from moecomm._scenario.scenario import Scenario
from moecomm._transport.wire import dispatch_wire, plain_wire
from moecomm._units import in_bytes
from moecomm._workload.workload import names_a_recording

_MOST_RANKS = 512
_MOST_ROWS = 1 << 20

# Measured, and held to real runs by tests/moecomm/plan/test_timeline_memory.py.
_BYTES_A_PAIR_OF_RANKS = 6_000  # their puts and signals in flight, and the pages that those touch
_BYTES_A_ROW = 1_300  # its signal
_COPIES_OF_BLOCKS = 1.4  # rows that arrive in blocks are copied out of them
_SUMMING_COPIES, _MOST_SUMMING_BYTES = 4, 4 << 20  # of a rank's results, a part at a time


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
    if (is_own or settings.timeline) and scenario.tokens and _sends_every_choice(scenario):
        terms = scenario.model.top_k + min(scenario.shared_ranks, 1)
        require_few_rows(scenario.ranks * scenario.tokens * terms)


def _sends_every_choice(scenario: Scenario) -> bool:
    """Ids that were recorded may be masked, and zero and copy experts get no row."""
    model, routing = scenario.model, scenario.routing
    is_made = isinstance(routing, str) and not names_a_recording(routing) and not scenario.input
    return is_made and not (model.zero_experts or model.copy_experts)


def require_few_rows(rows: int) -> None:
    if rows > _MOST_ROWS:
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
    spec, senders = traffic.spec, len(round.batches) * traffic.size
    tokens, row_bytes = senders * spec.max_tokens, plain_wire(spec).row_bytes
    needed: float = _BYTES_A_PAIR_OF_RANKS * senders * traffic.size + _BYTES_A_ROW * sum(rows)
    if spec.quant != "none":
        needed += tokens * dispatch_wire(spec).row_bytes
    if traffic.blocks_a_row:
        needed += _COPIES_OF_BLOCKS * round.dispatch.bytes
    is_plain = traffic.once_per == "expert" and spec.combine_quant == "none"
    if not (is_plain and sum(rows) == tokens * spec.terms):
        # Results are then read and not borrowed, so all ranks are summing at the same time.
        summing = _SUMMING_COPIES * spec.max_tokens * spec.terms * row_bytes
        needed += traffic.size * min(summing, _MOST_SUMMING_BYTES)
        needed += (tokens + max(rows)) * row_bytes
    # Only the pages that are written count. Rows may be in flight and in a window at once.
    return int(needed + 2 * min(own_kept_bytes, round.dispatch.bytes + round.combine.bytes))
