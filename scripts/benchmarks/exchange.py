"""Dispatch and combine against MPI's Alltoallv, torch.distributed on gloo, and two plain copies.

All four take turns inside one MPI job. A turn's time is from barrier to barrier, and the experts
do nothing. The gloo baseline needs the `bench` extra.
"""

import argparse
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import ml_dtypes
import numpy as np

import moecomm
import ranks
from scripts.benchmarks.timing import Comparison, show

TOKENS, HIDDEN, EXPERTS, TOP_K = 128, 7168, 256, 8
BF16 = ml_dtypes.bfloat16


def with_exchange(rank):
    spec = moecomm.ExchangeSpec(
        num_experts=EXPERTS, hidden=HIDDEN, top_k=TOP_K, max_tokens=TOKENS, rounding="rint"
    )
    exchange = moecomm.Exchange(rank, spec)

    def layer(x, ids, weights):
        got = exchange.dispatch(x, ids, weights)
        return got.x, exchange.combine(got.x, got)

    return layer


def by_slot(counts):
    """The order that turns rows sorted by (source, slot) into rows sorted by (slot, source)."""
    slots = np.broadcast_to(np.arange(counts.shape[1]), counts.shape)
    return np.argsort(np.repeat(slots.ravel(), counts.ravel()), kind="stable")


def with_alltoallv(rank):
    """As a careful author would write it: buffers made once, and a sum that stays in the cache."""
    from mpi4py import MPI

    comm, row = MPI.COMM_WORLD.Dup(), MPI.UINT16_T.Create_contiguous(HIDDEN).Commit()
    own = np.empty((TOKENS * TOP_K, HIDDEN), np.uint16)
    visiting = np.empty((rank.size * TOKENS * TOP_K, HIDDEN), np.uint16)

    def layer(x, ids, weights):
        order = np.argsort(ids.ravel(), kind="stable")
        sent = np.bincount(ids.ravel(), minlength=EXPERTS).reshape(rank.size, -1)
        received = np.empty_like(sent)
        comm.Alltoall(sent, received)
        outward, inward = [own, sent.sum(axis=1), row], [visiting, received.sum(axis=1), row]
        x.view(np.uint16).take(order // TOP_K, axis=0, out=own, mode="clip")
        comm.Alltoallv(outward, inward)
        grouping = by_slot(received)
        rows = visiting.take(grouping, axis=0)

        visiting[grouping] = rows
        comm.Alltoallv(inward, outward)
        places, out = np.argsort(order).reshape(TOKENS, TOP_K), np.empty_like(x)
        for start in range(0, TOKENS, 8):
            block, total = slice(start, start + 8), np.zeros((8, HIDDEN), np.float32)
            for k in range(TOP_K):
                term = own[places[block, k]].view(BF16).astype(np.float32)
                term *= weights[block, k, None]
                total += term
            out[block] = total
        return rows, out

    return layer


def with_gloo(rank, folder):
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = Path(folder, "store").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank.id, world_size=rank.size)

    def layer(x, ids, weights):
        x = torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
        flat, weights = torch.from_numpy(ids).ravel(), torch.from_numpy(weights)
        order = flat.argsort(stable=True)
        sent = flat.bincount(minlength=EXPERTS).reshape(rank.size, -1)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        outward, inward = sent.sum(1).tolist(), received.sum(1).tolist()
        own, visiting = x.index_select(0, order // TOP_K), x.new_empty((sum(inward), HIDDEN))
        dist.all_to_all_single(visiting, own, inward, outward)
        grouping = torch.from_numpy(by_slot(received.numpy()))
        rows = visiting.index_select(0, grouping)

        visiting.index_copy_(0, grouping, rows)
        dist.all_to_all_single(own, visiting, outward, inward)
        places, total = order.argsort().reshape(TOKENS, TOP_K), torch.zeros(TOKENS, HIDDEN)
        for k in range(TOP_K):
            total += own.index_select(0, places[:, k]).float().mul_(weights[:, k, None])
        return rows.view(torch.int16).numpy(), total.bfloat16().view(torch.int16).numpy()

    return layer


def two_copies():
    """The floor: each row goes out once and comes back once, and nothing is sorted or summed."""
    here, there = np.ones((2, TOKENS * TOP_K, HIDDEN), np.uint16)

    def copy(x, ids, weights):
        there[...] = here
        here[...] = there

    return copy


def contest(rank, folder, repeats, gloo):
    rng = np.random.default_rng(rank.id)
    inputs = (
        rng.standard_normal((TOKENS, HIDDEN), np.float32).astype(BF16),
        np.argsort(rng.random((TOKENS, EXPERTS)), axis=1)[:, :TOP_K].copy(),
        rng.random((TOKENS, TOP_K), np.float32),
    )
    layers = {"ours": with_exchange(rank), "Alltoallv and NumPy": with_alltoallv(rank)}
    if gloo:
        layers["torch.distributed, gloo"] = with_gloo(rank, folder)
    results = {tuple(part.tobytes() for part in layer(*inputs)) for layer in layers.values()}
    if len(results) > 1:
        raise AssertionError("the exchanges give different rows or sums")
    layers["copying the rows twice"] = two_copies()

    seconds = {name: [] for name in layers}
    for _ in range(repeats + 2):
        for name, layer in layers.items():
            rank.barrier()
            start = perf_counter()
            layer(*inputs)
            rank.barrier()
            seconds[name].append(perf_counter() - start)
    return {name: median(turns[2:]) for name, turns in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 8], choices=[1, 2, 4, 8, 16])
    parser.add_argument("--repeats", type=int, default=21, help="timed turns of each")
    parser.add_argument("--gloo", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    rows = []
    for size in options.ranks:
        with TemporaryDirectory() as folder:
            args = (folder, options.repeats, options.gloo)
            medians = ranks.run(contest, size, args=args, backend="mpi")[0]
        ours = medians.pop("ours")
        rows += [
            Comparison(
                name=f"{size} ranks", baseline_name=name, seconds=ours, baseline_seconds=time
            )
            for name, time in medians.items()
        ]
    show(f"{TOKENS} tokens a rank, hidden {HIDDEN}, top-{TOP_K} of {EXPERTS}, bfloat16", rows)


if __name__ == "__main__":
    main()
