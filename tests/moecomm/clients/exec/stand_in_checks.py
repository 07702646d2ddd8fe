"""Tests that import the stand-ins as a client does. test_device.py runs them under `moecomm exec`.

Each imports its stand-in itself, since device_checks.py begins with torch alone.
"""

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from moecomm._clients.chips import A3, CHIP_VARIABLE
from tests.moecomm.clients.forking import fork_ranks


def test_a_client_finds_the_operators_and_type_codes_in_torch_npu():
    import torch_npu

    fp4, e8m0 = torch_npu.float4_e2m1fn_x2, torch_npu.float8_e8m0fnu
    x = torch_npu.npu_format_cast(torch.ones(1, 64, dtype=torch.bfloat16).npu(), 29)
    codes, scale = torch_npu.npu_dynamic_mx_quant(x, dst_type=fp4)
    product = torch_npu.npu_quant_matmul(
        codes,
        codes.repeat(2, 1).T,
        scale.repeat(2, 1, 1).transpose(0, 1),
        pertoken_scale=scale,
        x1_dtype=fp4,
        x2_dtype=fp4,
        scale_dtype=e8m0,
        pertoken_scale_dtype=e8m0,
        output_dtype=torch.float32,
    )
    assert product.tolist() == [[64, 64]]


def name_of(group, rank):
    return group._get_backend(torch.device("npu")).get_hccl_comm_name(rank)


def npu_layer(rank, size, torch_npu):
    pairs = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    ep = name_of(dist.group.WORLD, rank), size, rank, 8
    tp, position = name_of(pairs[rank // 2], rank), rank % 2

    # Expert e multiplies by e + 1. Small integers keep every step exact.
    torch.manual_seed(rank)
    x = torch.randint(-4, 5, (2 + rank, 1024)).half().npu()
    ids = torch.rand(len(x), 8).argsort()[:, :3].int().npu()
    weights = torch.randint(1, 4, ids.shape).float().npu()
    rows, _, assist, counts, cells, *_ = torch_npu.npu_moe_distribute_dispatch_v2(
        x, ids, *ep, global_bs=5 * size
    )
    factors = (2 * rank + torch.tensor([1, 2])).repeat_interleave(counts)
    rows[: len(factors)] *= factors[:, None]
    out = torch_npu.npu_moe_distribute_combine_v2(
        rows, ids, assist, cells, weights, *ep, global_bs=5 * size
    )
    assert torch.equal(out, (x * (weights * (ids + 1)).sum(1, keepdim=True)).half())

    a, b = torch.full((2, 256), rank + 1.0).half(), torch.ones(256, 4).half()
    product, _ = torch_npu.npu_all_gather_base_mm(a, b, tp, 2)
    first = 256 * (rank - position + 1)
    assert product[:, 0].tolist() == [first, first, first + 256, first + 256]
    summed = torch_npu.npu_mm_reduce_scatter_base(a, b, tp, 2)
    assert summed.tolist() == [[2 * first + 256] * 4]
    dist.barrier()


def test_torch_npus_operators_compute_a_layer_between_processes(monkeypatch):
    import torch_npu

    monkeypatch.setenv(CHIP_VARIABLE, A3)
    fork_ranks(npu_layer, 4, torch_npu)


def test_deep_eps_missing_submodules_come_from_a_namesake_and_see_the_stand_in():
    import deep_ep.utils.testing
    from deep_ep.utils import extra

    assert extra.Config is deep_ep.Config and deep_ep.topk_idx_t == torch.int64
    assert not hasattr(deep_ep, "HybridEPBuffer")


@pytest.mark.parametrize("way", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_deep_ep_layer_and_its_gradients_are_those_of_one_process(way, capfd):
    from tests.moecomm.clients.deepep import client

    mp.start_processes(client.main, (), client.RANKS, start_method=way)
    lines = capfd.readouterr().out.splitlines()
    assert sorted(lines) == [f"rank {rank} agrees with one process" for rank in range(2)]
