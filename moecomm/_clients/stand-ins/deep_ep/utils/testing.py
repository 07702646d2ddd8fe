from moecomm._clients.deepep.testing import bench, bench_kineto

__all__ = ["bench", "bench_kineto"]
