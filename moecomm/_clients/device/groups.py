"""Process groups: gloo plays HCCL and NCCL, and the default group's ranks join a `Job`."""

import functools
import inspect
import multiprocessing.util
import os
import re
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup
from torch.distributed import distributed_c10d as c10d

from moecomm._clients.settings import JOB_PREFIX, exec_folder, wait_limit

if TYPE_CHECKING:
    from moecomm._clients.calls.job import Job
    from moecomm._clients.calls.lanes import Lane

_FOLDER_KEY = "moecomm/folder"
_PLAYED_BACKEND = re.compile(r"((\w+:)?(hccl|nccl|gloo),?)+", re.IGNORECASE)

_job: "Job | None" = None


def lane_of(group: ProcessGroup | None, user: str) -> "Lane":
    """The calls that `user` makes on a group. None is the default group."""
    if _job is None:
        raise RuntimeError(
            "this process has no process group: call torch.distributed.init_process_group in it "
            "first, with the backend 'hccl', 'nccl' or 'gloo'"
        )
    group = dist.group.WORLD if group is None else group
    if not is_joined(group):
        raise RuntimeError(
            f"the group is {group!r}, but rank {dist.get_rank()} is in no such group: "
            "pass one that lists this rank, and that has not been destroyed"
        )
    name = "the default group" if group is dist.group.WORLD else f"group {group.group_name}"
    return _job.post.lane(name, dist.get_process_group_ranks(group), user)


def lane_named(hccl_comm_name: str, user: str) -> "Lane":
    groups = {_comm_name(group): group for group in c10d._world.pg_names}
    if not isinstance(hccl_comm_name, str) or hccl_comm_name not in groups:
        raise RuntimeError(
            f"the group name is {hccl_comm_name!r}, but this rank is in "
            f"{', '.join(map(repr, groups)) or 'no group'}: after init_process_group, pass "
            "group._get_backend(torch.device('npu')).get_hccl_comm_name(rank)"
        )
    return lane_of(groups[hccl_comm_name], user)


def is_joined(group: object) -> bool:
    return _job is not None and isinstance(group, ProcessGroup) and group in c10d._world.pg_names


def install() -> None:
    for name, replacement in (
        ("init_process_group", _init_process_group),
        ("new_group", _new_group),
        ("destroy_process_group", _destroy_process_group),
    ):
        _replace(name, replacement)
    dist.is_hccl_available = lambda: True
    dist.ProcessGroupGloo.get_hccl_comm_name = _get_hccl_comm_name
    os.register_at_fork(after_in_child=_forget)


def _replace(name: str, replacement: Callable[[Callable[..., Any], dict[str, Any]], Any]) -> None:
    """The replacement is given torch's function, and the client's arguments by name."""
    original = getattr(c10d, name)

    @functools.wraps(original)
    def replaced(*arguments: Any, **keywords: Any) -> Any:
        named = inspect.signature(original).bind(*arguments, **keywords).arguments
        return replacement(original, dict(named))

    setattr(c10d, name, replaced)
    setattr(dist, name, replaced)


def _init_process_group(original: Callable[..., Any], arguments: dict[str, Any]) -> None:
    global _job
    if not _is_played(arguments):
        original(**arguments)
        return
    from moecomm._clients.calls.job import Job  # not before, to keep `import torch` quick

    parent = exec_folder()
    original(**_for_gloo(arguments))
    store, rank = c10d._get_default_store(), dist.get_rank()
    if rank == 0:
        store.set(_FOLDER_KEY, tempfile.mkdtemp(prefix=JOB_PREFIX, dir=parent))
    folder = Path(store.get(_FOLDER_KEY).decode())
    if not folder.is_dir():
        raise RuntimeError(
            f"rank {rank} cannot see rank 0's folder {folder}: "
            "start all ranks on one machine, with one moecomm exec"
        )
    _job = Job(folder, rank, dist.get_world_size(), timeout=wait_limit())
    if rank == 0:  # all have read it, and torchrun's store outlives the group
        store.delete_key(_FOLDER_KEY)
    # The children of multiprocessing skip atexit. This runs in them and in a main process.
    multiprocessing.util.Finalize(None, _job.leave, exitpriority=0)


def _new_group(original: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    if _job is None or not _is_played(arguments):
        return original(**arguments)
    everyone = range(dist.get_world_size())
    if arguments.get("ranks") is not None:
        arguments["ranks"] = [int(rank) for rank in arguments["ranks"]]
    members = sorted(set(everyone).intersection(arguments.get("ranks") or everyone))
    if dist.get_rank() in members:  # gloo would wait for them where nobody sees it
        _job.post.lane("a new group", members, str(members)).start("torch.distributed.new_group")()
    return original(**_for_gloo(arguments))


def _destroy_process_group(original: Callable[..., Any], arguments: dict[str, Any]) -> None:
    if _job is not None and arguments.get("group") in (None, dist.group.WORLD):
        _job.leave()
        _forget()
    original(**arguments)


def _forget() -> None:
    global _job
    _job = None


def _is_played(arguments: dict[str, Any]) -> bool:
    return bool(_PLAYED_BACKEND.fullmatch(arguments.get("backend") or "gloo"))


def _for_gloo(arguments: dict[str, Any]) -> dict[str, Any]:
    timeout = arguments.get("timeout") or timedelta(seconds=wait_limit())
    kept = {name: value for name, value in arguments.items() if name != "device_id"}
    return kept | {"backend": "gloo", "timeout": timeout}


def _comm_name(group: ProcessGroup) -> str:
    return f"group_name_{group.group_name}"


def _get_hccl_comm_name(backend: object, rankid: int, init_comm: bool = True) -> str:
    for group in c10d._world.pg_names:
        if group._get_backend(torch.device("cpu")) is backend:
            return _comm_name(group)
    raise RuntimeError("this backend's group has been destroyed: ask one that is still in use")
