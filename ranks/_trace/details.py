"""The arguments of calls, as a trace gives them."""

from typing import Any

from ranks._backend import Array, Team
from ranks._region import Region
from ranks._threads import Flag, Queue

_MOST_LISTED = 16


def brief(values: Array) -> int | str:
    """One integer as it is. Several are text, and so is all that Perfetto's int64 cannot hold."""
    flat = values.ravel()
    if len(flat) == 1 and flat.dtype.kind in "iuO" and -(2**63) <= int(flat[0]) < 2**63:
        return int(flat[0])
    rest = f", ... ({len(flat)} in all)" if len(flat) > _MOST_LISTED else ""
    return ", ".join(map(str, flat[:_MOST_LISTED])) + rest


def of_wait(cmp: str, values: Array, timeout: float | None) -> dict[str, Any]:
    flat = values.ravel()
    condition = f"{cmp} {brief(flat[:1] if (flat == flat[0]).all() else flat)}"
    return {"condition": condition} | ({} if timeout is None else {"timeout": timeout})


def of_team(team: Team) -> dict[str, Any]:
    """Nothing for the job itself."""
    if not team.number:
        return {}
    which = f" (team {team.number} of these)" if team.number > 1 else ""
    return {"team": ", ".join(map(str, team.members)) + which}


def of_flag(flag: Flag) -> dict[str, Any]:
    src, dst = flag.ends
    return {"src": src, "dst": dst} | ({} if flag.id is None else {"id": flag.id})


def queue_name(queue: Queue) -> int | str:
    return queue if isinstance(queue, int) else queue.name


def index(region: Region, shape: tuple[int, ...]) -> str:
    """As in `[3, 0:8]`. Last axes that are taken whole are left out."""
    axes = [
        _slice(part, extent) if isinstance(part, slice) else f"[{brief(part)}]"
        for part, extent in zip(region.key, shape, strict=True)
    ]
    while len(axes) > 1 and axes[-1] == ":":
        axes.pop()
    return f"[{', '.join(axes)}]"


def _slice(part: slice, extent: int) -> str:
    chosen = range(part.start, part.stop, part.step or 1)
    if chosen == range(extent):
        return ":"
    if len(chosen) == 1:
        return str(chosen[0])
    return f"{chosen.start}:{chosen.stop}" + (f":{chosen.step}" if chosen.step != 1 else "")
