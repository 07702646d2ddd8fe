"""Cheap twins of DeepEP's benchmark helpers, so that its tests end. No time here is a device's."""

import math
import time
import warnings
from collections.abc import Callable

from moecomm._clients.arguments import operator, refuse_unsupported
from moecomm._clients.device.streams import synchronize


def bench(
    fn: Callable[[], object],
    num_warmups: int = 50,
    num_tests: int = 50,
    post_fn: Callable[[], object] | None = None,
    flush_l2: bool = True,
) -> tuple[float, float, float]:
    """The mean, least and most seconds of a single run on this CPU, whatever counts are asked."""
    _warn("bench runs its function once on this CPU, so its times are not a device's")
    start = time.perf_counter()
    fn()
    synchronize()
    seconds = time.perf_counter() - start
    if post_fn is not None:
        post_fn()
    return seconds, seconds, seconds


@operator
def bench_kineto(
    fn: Callable[[], object],
    kernel_names: str | tuple[str, ...],
    num_tests: int = 30,
    suppress_kineto_output: bool = False,
    trace_path: str | None = None,
    flush_l2: bool = True,
    barrier_comm_profiling: bool = False,
    num_kernels_per_period: int = 1,
    barrier: Callable[[], object] | None = None,
) -> object:
    """NaN for each kernel. `fn` is not run: DeepEP's own holds matmuls that take a CPU minutes."""
    refuse_unsupported(trace_path=trace_path)
    _warn("bench_kineto has no device's kernels to time, so it runs nothing and gives NaN")

    def times() -> object:
        return [math.nan] * num_kernels_per_period if num_kernels_per_period > 1 else math.nan

    return times() if isinstance(kernel_names, str) else [times() for _ in kernel_names]


def _warn(text: str) -> None:
    warnings.warn(f"moecomm: {text}", stacklevel=1)  # one place, so once in a process
