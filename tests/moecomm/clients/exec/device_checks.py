"""Tests that need the fake devices. test_device.py runs them under `moecomm exec pytest`."""

import io
import multiprocessing
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed import all_reduce

from moecomm._clients.device import streams
from moecomm._clients.device.groups import lane_named, lane_of
from moecomm._clients.device.install import install
from tests.moecomm.clients.exec import launched
from tests.moecomm.clients.forking import fork_ranks
from tests.moecomm.clients.support import free_port

CPU = torch.device("cpu")


def test_the_devices_come_with_torch_alone():
    assert not {"torch_npu", "deep_ep"} & sys.modules.keys()
    assert torch.ones(1).npu().cuda(3, non_blocking=True).device == CPU


@pytest.mark.parametrize("device", ["npu", "npu:3", "cuda", "cuda:1", 2, np.int64(2)], ids=repr)
def test_every_way_to_name_a_device_gives_the_cpu(device):
    x = torch.arange(3.0)
    made = [
        torch.tensor([0.0, 1, 2], device=device),
        torch.arange(3.0, device=torch.device(device)),
        x.to(device),
        x.to(device, torch.float16, non_blocking=True),
        x.to(device=device),
        x + torch.zeros_like(x, device=device),
        x + x.new_zeros(3, device=device),
    ]
    assert [(each.device, each.tolist()) for each in made] == [(CPU, [0, 1, 2])] * len(made)
    assert torch.nn.Linear(2, 2, device=device).to(device).npu().cuda().weight.device == CPU


def test_other_devices_and_arguments_keep_their_meaning():
    assert torch.device("npu", 3) == torch.device(type="cuda", index=1) == CPU
    assert torch.ones(1).to("meta").is_meta and torch.ones(1, device="meta").is_meta
    assert torch.ones(1).to(torch.int8).dtype == torch.int8
    with pytest.raises(RuntimeError, match="device string: npuu"):
        torch.ones(1, device="npuu")


def test_the_default_device():
    torch.set_default_device("cuda")
    try:
        assert torch.ones(1).device == torch.ones(1, device="npu").device == CPU
    finally:
        torch.set_default_device(None)
    with torch.device("npu:1"):
        assert torch.ones(1).device == CPU
    assert torch.ones(1, device="npu").device == CPU


def test_pinned_memory_and_loading():
    assert torch.ones(1, pin_memory=True).pin_memory().item() == 1
    torch.save(torch.arange(3), file := io.BytesIO())
    file.seek(0)
    assert torch.load(file, map_location="npu:0", weights_only=True).tolist() == [0, 1, 2]


def test_new_threads_have_the_devices():
    class Worker(threading.Thread):
        def run(self):
            self.made = torch.ones(1, device="npu")

    (worker := Worker()).start()
    worker.join()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.ones, 1, device="cuda").result() == worker.made == 1


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * torch.tensor(2.0, device="npu")

    @staticmethod
    def backward(context, gradient):
        return gradient.to("cuda") * torch.tensor(2.0, device="npu")


def test_a_backward_pass_has_the_devices():
    x = torch.ones(1, device="npu", requires_grad=True)
    Doubled.apply(x).backward()
    torch.autograd.backward(Doubled.apply(x))
    assert x.grad == 4 and torch.autograd.grad(Doubled.apply(x), x)[0] == 2


def test_generators_and_seeds():
    wanted = torch.rand(4, generator=torch.Generator().manual_seed(5))
    generator = torch.Generator(device="npu").manual_seed(5)
    assert isinstance(generator, torch.Generator) and not isinstance(5, torch.Generator)
    copy = pickle.loads(pickle.dumps(generator))
    for each in (generator, copy):
        assert torch.rand(4, device="npu", generator=each).equal(wanted)
    for module in (torch.npu, torch.cuda):
        module.manual_seed(5)
        assert torch.rand(4, device="npu").equal(wanted)


@pytest.mark.parametrize("name", ["npu", "cuda"])
def test_the_current_device(name):
    module = getattr(torch, name)
    module.set_device(2)
    with module.device(f"{name}:3"):
        assert module.current_device() == 3
    assert module.current_device() == 2 < module.device_count()
    with pytest.raises(ValueError, match="the device is 'tpu'"):
        module.set_device("tpu")


@pytest.mark.parametrize("name", ["npu", "cuda"])
def test_outstanding_work_ends_in_order_when_its_stream_is_waited_for(name):
    module, ended = getattr(torch, name), []
    side = module.Stream()
    for wait in (
        module.synchronize,
        side.synchronize,
        lambda: module.current_stream().wait_stream(side),
        lambda: module.current_stream().wait_event(side.record_event()),
    ):
        streams.outstanding.extend([lambda: ended.append(1), lambda: ended.append(2)])
        module.current_stream().synchronize()
        assert not ended
        wait()
        assert (ended, streams.outstanding) == ([1, 2], [])
        ended.clear()
    with module.stream(side):
        assert module.current_stream() is side
    assert module.current_stream() is module.default_stream()


def test_events():
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    with pytest.raises(RuntimeError, match="two recorded events"):
        start.elapsed_time(end)
    start.record()
    end.record()
    assert start.elapsed_time(end) > 0


def test_the_stand_in():
    import torch_npu.npu
    from torch_npu.utils._path_manager import PathManager  # noqa: F401

    assert torch_npu.npu is torch.npu and torch.npu.is_available()
    assert torch.npu.get_device_name(0) == "Ascend950"
    assert torch.ops.npu.npu_swiglu is torch_npu.npu_swiglu
    assert (torch_npu.int8, torch_npu.bfloat16, torch_npu.int4) == (1, 15, 285)
    assert not hasattr(torch_npu, "npu_fusion_attention")
    with pytest.raises(AttributeError, match="npu_fusion_attention is not supported by moecomm"):
        torch_npu.npu_fusion_attention()


def test_missing_submodules_come_from_a_namesake():
    from torch_npu.testing.deeper import helper
    from torch_npu.utils import extra

    assert (helper.NAME, extra.NAME) == ("helper", "extra")
    with pytest.raises(ModuleNotFoundError):
        import torch_npu.utils.absent  # noqa: F401


def test_installing_again_changes_nothing():
    before = dist.init_process_group, torch.npu, torch._C._len_torch_function_stack()
    install()
    assert (dist.init_process_group, torch.npu, torch._C._len_torch_function_stack()) == before


def test_a_call_with_no_group_says_what_to_do():
    with pytest.raises(RuntimeError, match=r"call torch\.distributed\.init_process_group"):
        lane_of(None, "test")


def in_a_job(size, backend="hccl"):
    def as_a_test(program):
        def test():
            fork_ranks(program, size, backend=backend)

        return test

    return as_a_test


@in_a_job(3, "nccl")
def test_collectives(rank, size):
    own, everyone = torch.tensor([rank, rank], device="cuda"), [[r, r] for r in range(size)]
    all_reduce(total := own.clone(), async_op=True).wait()
    assert total.tolist() == [3, 3]
    for dtype in (torch.int64, torch.int16, torch.bfloat16, torch.float8_e4m3fn):
        stacked = torch.empty(size, 2, dtype=dtype)
        dist.all_gather_into_tensor(stacked, own.to(dtype))
        assert stacked.float().tolist() == everyone
        dist.all_gather(listed := list(torch.empty_like(stacked)), own.to(dtype))
        assert [each.float().tolist() for each in listed] == everyone
        dist.all_to_all_single(stacked, own.repeat(size, 1).to(dtype))
        assert stacked.float().tolist() == everyone
        dist.all_to_all(listed := list(torch.empty_like(stacked)), [own.to(dtype)] * size)
        assert [each.float().tolist() for each in listed] == everyone
        dist.broadcast(first := own.to(dtype, copy=True), 1)
        assert first.float().tolist() == [1, 1]
    uneven = [torch.empty(source, 2) for source in range(size)]
    dist.all_to_all(uneven, [torch.full((rank, 2), 10.0 * rank + peer) for peer in range(size)])
    assert [each.tolist() for each in uneven] == [[], [[10 + rank] * 2], [[20 + rank] * 2] * 2]
    dist.reduce_scatter_tensor(total, torch.tensor(everyone))
    assert total.tolist() == [size * rank] * 2
    if not torch.__version__.startswith("2.6."):  # whose gloo cannot average
        dist.all_reduce(mean := own.float(), dist.ReduceOp.AVG)
        assert mean.tolist() == [1, 1]
    dist.all_gather_object(objects := [None] * size, str(rank))
    assert objects == ["0", "1", "2"]
    dist.barrier(device_ids=[rank])
    dist.group.WORLD.barrier().wait()
    dist.monitored_barrier()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(dist.barrier).result()


@in_a_job(4)
def test_subgroups(rank, size):
    rows = [dist.new_group(np.array(ranks), backend="hccl") for ranks in ([0, 1], [2, 3])]
    columns = [dist.new_group(backend="hccl", ranks=ranks) for ranks in ([0, 2], [1, 3])]
    row, column, world = rows[rank // 2], columns[rank % 2], dist.group.WORLD
    names = [
        group._get_backend(torch.device("npu")).get_hccl_comm_name(rank)
        for group in (row, column, world)
    ]
    assert len(set(names)) == 3
    for name, group in zip(names, (row, column, None), strict=True):
        lane, members = lane_named(name, "test"), dist.get_process_group_ranks(group or world)
        assert lane is lane_of(group, "test") and lane.id == dist.get_rank(group)
        assert lane.start("greet", [rank] * lane.size)() == members
        dist.all_reduce(total := torch.tensor(rank), group=group)
        assert total == sum(members)
    with pytest.raises(RuntimeError, match=f"rank {rank} is in no such group"):
        lane_of(rows[1 - rank // 2], "test")
    dist.barrier()
    dist.destroy_process_group(row)
    with pytest.raises(RuntimeError, match=f"is '{names[0]}', but this rank is in .*{names[1]}"):
        lane_named(names[0], "test")
    dist.barrier(column)


@in_a_job(2)
def test_a_second_job_and_a_child_that_is_no_rank(rank, size):
    child = multiprocessing.get_context("fork").Process(
        target=test_a_call_with_no_group_says_what_to_do
    )
    child.start()
    child.join()
    assert child.exitcode == 0
    dist.broadcast_object_list(port := [free_port()])
    dist.destroy_process_group()
    test_a_call_with_no_group_says_what_to_do()
    address, device = f"tcp://127.0.0.1:{port[0]}", torch.device("cuda", rank)
    dist.init_process_group(
        "cpu:gloo,cuda:nccl", address, rank=rank, world_size=2, device_id=device
    )
    assert lane_of(None, "test").start("greet", [rank] * 2)() == [0, 1]
    assert os.environ["GLOO_SOCKET_IFNAME"] == "lo"


def test_a_forked_child_computes_after_its_parent_has_used_threads():
    def compute():
        x = torch.ones(512, 512, device="npu")
        assert (x @ x + x).eq(513).all() and (x.bfloat16() @ x.bfloat16()).eq(512).all()

    torch.set_num_threads(2)
    compute()
    (child := multiprocessing.get_context("fork").Process(target=compute)).start()
    child.join(20)
    status = child.exitcode
    child.kill()
    assert status == 0


@pytest.mark.slow
@pytest.mark.parametrize("way", ["spawn", "forkserver"])
def test_ranks_meet_however_they_start(way, capfd):
    mp.set_forkserver_preload([launched.__name__])  # as it would a script's __main__
    mp.start_processes(launched.main, ("none",), 2, start_method=way)
    assert sorted(capfd.readouterr().out.splitlines()) == ["rank 0 has 3", "rank 1 has 3"]


@pytest.mark.slow
def test_compile_is_the_identity_and_dynamo_still_imports():
    import torch._dynamo
    from torch.utils.checkpoint import checkpoint

    assert torch.compile(len) is torch.compile(dynamic=True)(len) is len
    weight = torch.ones(1, device="npu", requires_grad=True)
    checkpoint(Doubled.apply, weight, use_reentrant=False).backward()
    torch.optim.SGD([weight], lr=0.25).step()
    assert weight == 0.5
