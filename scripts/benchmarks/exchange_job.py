"""The MPI job of the `exchange` benchmark, which does what that asks for over a socket.

Another version of the project may run this file, so its top imports only public names.
"""

import hashlib
import json
import os
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter, thread_time
from unittest.mock import patch

import ml_dtypes
import numpy as np

import moecomm
import ranks

TOKENS, HIDDEN, EXPERTS, TOP_K = 128, 7168, 256, 8
BF16 = ml_dtypes.bfloat16
SHAPE = f"{TOKENS} tokens a rank, hidden {HIDDEN}, top-{TOP_K} of {EXPERTS}, bfloat16"
PROTOCOLS = "counter", "dedup"
ALLTOALLV, GLOO, COPIES = "Alltoallv and NumPy", "torch.distributed, gloo", "copying the rows twice"


def with_exchange(rank, protocol):
    sizes = {"num_experts": EXPERTS, "hidden": HIDDEN, "top_k": TOP_K, "max_tokens": TOKENS}
    spec = moecomm.ExchangeSpec(**sizes, rounding="rint", protocol=protocol)
    exchange = moecomm.Exchange(rank, spec, name=protocol)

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


def expected_sums(x, ids, weights, parts):
    """The experts lie in `parts` blocks, and each block's share of a sum is rounded on its own."""
    wide, total = x.astype(np.float32), np.zeros(x.shape, np.float32)
    for part in range(parts):
        share = np.zeros_like(total)
        for k in range(TOP_K):
            here = ids[:, k] * parts // EXPERTS == part
            share[here] += wide[here] * weights[here, k, None]
        total += share.astype(BF16).astype(np.float32)
    return total.astype(BF16)


def steps():
    """Each step of a round, with the functions that do it."""
    from moecomm._protocols import dedup
    from moecomm._transport import mailbox, parts, token_mailbox

    mailboxes = mailbox.Mailbox, token_mailbox.TokenMailbox
    return {
        "gather rows into the peers' windows": [(each, "put") for each in mailboxes],
        "copy them out, sorted by expert": [(each, "collect") for each in mailboxes],
        "sum this rank's part of each token": [(parts.Parts, "sum")],
        "scatter the results to their sources": [(ranks.Window, "scatter")],
        "sum what came back": [(mailbox, "sum_rows"), (dedup, "sum_rows")],
    }


class Contestants:
    """One rank's part of each. Every public method is collective, and answers one request."""

    def __init__(self, rank, folder):
        self._rank, self._layers = rank, {}
        self._makers = {
            **{name: lambda name=name: with_exchange(rank, name) for name in PROTOCOLS},
            ALLTOALLV: lambda: with_alltoallv(rank),
            GLOO: lambda: with_gloo(rank, folder),
            COPIES: two_copies,
        }
        rng = np.random.default_rng(rank.id)
        self._inputs = (
            rng.standard_normal((TOKENS, HIDDEN), np.float32).astype(BF16),
            np.argsort(rng.random((TOKENS, EXPERTS)), axis=1)[:, :TOP_K].copy(),
            rng.random((TOKENS, TOP_K), np.float32),
        )

    def prepare(self, name):
        """Makes it and checks its sums. Returns a digest of the rows that it delivered, if any."""
        self._layers[name] = self._makers[name]()
        if (result := self._layers[name](*self._inputs)) is None:
            return None
        rows, sums = result
        parts = self._rank.size if name == "dedup" else 1
        if sums.tobytes() != expected_sums(*self._inputs, parts).tobytes():
            raise AssertionError(f"{name} gives wrong sums")
        return f"rank {self._rank.id}: {hashlib.sha256(rows.tobytes()).hexdigest()}"

    def time(self, name):
        self._rank.barrier()
        start = perf_counter()
        self._layers[name](*self._inputs)
        self._rank.barrier()
        return perf_counter() - start

    def profile(self, name):
        """This rank's seconds of processor time in each step of one round."""
        seconds = dict.fromkeys(steps(), 0.0)

        def timed(step, function):
            def call(*args, **options):
                start = thread_time()
                result = function(*args, **options)
                seconds[step] += thread_time() - start
                return result

            return call

        with ExitStack() as patches:
            for step, places in steps().items():
                for owner, member in places:
                    function = timed(step, getattr(owner, member))
                    patches.enter_context(patch.object(owner, member, function))
            self._rank.barrier()
            start = thread_time()
            self._layers[name](*self._inputs)
            whole = thread_time() - start
        self._rank.barrier()
        return seconds | {"routing, signals, waiting and the rest": whole - sum(seconds.values())}


def serve(rank, address, version):
    """A rank that waits for a request is asleep, and so leaves the processors to another job."""
    if not all(Path(each.__file__).is_relative_to(version) for each in (moecomm, ranks)):
        raise AssertionError(f"this is {moecomm.__file__}, and not the version in {version}")
    contestants = Contestants(rank, Path(address).parent)
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(address)
        for line in link.makefile():
            request, name = json.loads(line)
            link.sendall(f"{json.dumps(getattr(contestants, request)(name))}\n".encode())


if __name__ == "__main__":
    size, *args = sys.argv[1:]
    ranks.run(serve, int(size), args=tuple(args), backend="mpi")
