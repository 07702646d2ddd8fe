"""torch_npu's communicating operators between real processes, as a client calls them."""

import pytest

from tests.moecomm.clients.support import needs_torch, run_client

pytestmark = [needs_torch, pytest.mark.slow]

CLIENT = """\
import torch
import torch.distributed as dist
import torch_npu

from tests.moecomm.clients.forking import fork_ranks


def name_of(group, rank):
    return group._get_backend(torch.device("npu")).get_hccl_comm_name(rank)


def program(rank, size):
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
    print("right", flush=True)

    dist.barrier()
    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, *ep)


fork_ranks(program, 4)
"""


def test_a_job_computes_its_layer_and_then_its_misuse_is_reported(tmp_path):
    script = tmp_path / "layer.py"
    script.write_text(CLIENT)
    done = run_client(script)
    assert done.out.count("right") == 4, done.err
    line = (
        CLIENT.splitlines().index("    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, *ep)") + 1
    )
    call = f"npu_moe_distribute_dispatch_v2 (layer.py:{line}) with global_bs 0 and 2 tokens"
    assert done.status == 1 and done.err.count(f"mismatch: rank 0 calls {call}") == 1
