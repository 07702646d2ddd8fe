"""The work of `combine.py` as a Pallas kernel, under JAX's TPU interpreter with race detection on.

It runs on four CPU devices. `checker.py` starts it, with the variables that XLA needs for those.
"""

import jax
import numpy as np
from jax._src.pallas.mosaic.interpret import interpret_pallas_call  # has the only verdict on races
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu

from scripts.benchmarks.combine import HIDDEN, ROWS, SIZE, TOKENS, TOP_K, receiver, serve

AXIS = "rank"


def kernel(rows, sums, inbox, departed, arrived):
    rank = jax.lax.axis_index(AXIS)

    def transfer(row):
        one, peer = pl.ds(row, 1), {AXIS: receiver(rank, row)}
        counter = arrived.at[row // TOP_K]
        return tpu.make_async_remote_copy(rows.at[one], inbox.at[one], departed, counter, peer)

    def send(row, _):
        transfer(row).start()

    def add_up(token, _):
        for k in range(TOP_K):
            transfer(token * TOP_K + k).wait_recv()
        sums[pl.ds(token, 1)] = inbox[pl.ds(token * TOP_K, TOP_K)].sum(axis=0, keepdims=True)

    def release(row, _):
        transfer(row).wait_send()

    meet(rank)
    for step, count in ((send, ROWS), (add_up, TOKENS), (release, ROWS)):
        jax.lax.fori_loop(0, count, step, None)


def meet(rank):
    """A device has no inbox until it is in the kernel. In `ranks`, the allocation waits for all."""
    barrier = tpu.get_barrier_semaphore()
    for other in range(SIZE - 1):
        pl.semaphore_signal(barrier, device_id={AXIS: receiver(rank, other)})
    pl.semaphore_wait(barrier, SIZE - 1)


def main():
    on_one_device = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((TOKENS, HIDDEN), np.float32),
        in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
        scratch_shapes=[
            tpu.VMEM((ROWS, HIDDEN), np.float32),
            tpu.SemaphoreType.DMA,
            tpu.SemaphoreType.DMA((TOKENS,)),
        ],
        compiler_params=tpu.CompilerParams(collective_id=0),
        interpret=tpu.InterpretParams(detect_races=True),
    )
    mesh, by_rank = jax.make_mesh((SIZE,), (AXIS,)), jax.P(AXIS)
    on_all = jax.jit(
        jax.shard_map(
            on_one_device, mesh=mesh, in_specs=by_rank, out_specs=by_rank, check_vma=False
        )
    )

    def run(rows, _seed):
        shards = jax.device_put(rows.reshape(-1, HIDDEN), jax.NamedSharding(mesh, by_rank))
        sums = np.asarray(on_all(shards))
        if interpret_pallas_call.races.races_found:
            raise SystemExit("the Pallas interpreter has found a race")
        return sums.reshape(SIZE, TOKENS, HIDDEN)

    serve(run)


if __name__ == "__main__":
    main()
