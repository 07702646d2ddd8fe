"""A client of deep_ep on two ranks, each of which runs `main`."""

import deep_ep
import torch
import torch.distributed as dist
from deep_ep.utils import EventHandle, EventOverlap

RANKS, EXPERTS, TOP_K, HIDDEN = 2, 4, 2, 2048


def beside_the_stream():
    previous = EventOverlap(EventHandle())
    return {"previous_event": previous, "async_finish": True, "allocate_on_comm_stream": True}


class Dispatch(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weights, ids, buffer, handles):
        *layout, in_rank, event = buffer.get_dispatch_layout(ids, EXPERTS, **beside_the_stream())
        per_rank, per_node, per_expert = layout
        options = beside_the_stream() | {"previous_event": event}
        rows, local_ids, local_weights, _, handle, event = buffer.dispatch(
            x, None, per_rank, per_node, in_rank, per_expert, ids, weights, **options
        )
        event.current_stream_wait()
        context.buffer, context.handle = buffer, handle
        handles.append(handle)
        return rows, local_weights, local_ids

    @staticmethod
    def backward(context, for_rows, for_weights, _):
        *gradients, event = context.buffer.combine(
            for_rows.contiguous(), context.handle, for_weights.contiguous(), **beside_the_stream()
        )
        event.current_stream_wait()
        return *gradients, None, None, None


class Combine(torch.autograd.Function):
    @staticmethod
    def forward(context, rows, buffer, handle):
        context.buffer, context.handle = buffer, handle
        return buffer.combine(rows, handle)[0]

    @staticmethod
    def backward(context, for_sums):
        return context.buffer.dispatch(for_sums.contiguous(), context.handle)[0], None, None


def inputs(rank):
    """Whole numbers so small that bfloat16 holds every sum, in whatever order it is made."""
    torch.manual_seed(rank)
    tokens = 3 + 2 * rank
    x, slope = torch.randint(-4, 5, (2, tokens, HIDDEN), device="cuda").bfloat16()
    ids = torch.rand(tokens, EXPERTS + 1).argsort()[:, :TOP_K].cuda() - 1
    return x, ids, torch.randint(1, 4, ids.shape, device="cuda").float(), slope


def experts(x, ids, weights, first=0):
    """Expert e multiplies by e + 1."""
    factors = (weights * (ids + first + 1) * (ids >= 0)).sum(dim=1, keepdim=True)
    return (x.float() * factors).bfloat16()


def training(rank, buffer):
    x, ids, weights, slope = inputs(rank)
    leaves, handles = (x.requires_grad_(), weights.requires_grad_()), []
    rows, local_weights, local_ids = Dispatch.apply(x, weights, ids, buffer, handles)
    results = experts(rows, local_ids, local_weights, first=rank * EXPERTS // RANKS)
    got, want = Combine.apply(results, buffer, *handles), experts(x, ids, weights)
    assert torch.equal(got, want)
    ours, theirs = (torch.autograd.grad(out, leaves, slope) for out in (got, want))
    assert all(map(torch.equal, ours, theirs)) and all(each.any() for each in ours)


def decoding(rank, buffer):
    x, ids, weights, _ = inputs(rank)
    buffer.clean_low_latency_buffer(6, HIDDEN, EXPERTS)
    (codes, scales), _, handle, _, hook = buffer.low_latency_dispatch(
        x, ids, 6, EXPERTS, round_scale=True, return_recv_hook=True
    )
    dist.barrier()
    torch.cuda.synchronize()
    assert scales.isnan().all()  # since neither of those calls a hook
    hook()
    rows = codes.float() * scales.repeat_interleave(128, dim=2)
    factors = torch.arange(1, EXPERTS + 1).view(RANKS, -1, 1, 1)[rank]
    results = (rows * factors).bfloat16().contiguous()
    out, _, _ = buffer.low_latency_combine(results, ids, weights, handle, async_finish=True)
    assert out.isnan().all()
    torch.cuda.synchronize()
    assert torch.equal(out, experts(x, ids, weights))


def main(rank):
    dist.init_process_group("nccl", rank=rank, world_size=RANKS)
    torch.cuda.set_device(rank)
    config = deep_ep.Buffer.get_dispatch_config(RANKS)
    buffer = deep_ep.Buffer(
        dist.new_group(list(range(RANKS))),
        config.get_nvl_buffer_size_hint(2 * HIDDEN, RANKS),
        deep_ep.Buffer.get_low_latency_rdma_size_hint(6, HIDDEN, RANKS, EXPERTS),
        low_latency_mode=True,
        explicitly_destroy=True,
    )
    training(rank, buffer)
    decoding(rank, buffer)
    print(f"rank {rank} agrees with one process\n", end="", flush=True)
    buffer.destroy()
    dist.destroy_process_group()
