"""npu_moe_distribute_dispatch and npu_moe_distribute_combine, with and without _v2."""
