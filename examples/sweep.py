"""Sweeps a parameter with each of the two Python calls: python examples/sweep.py"""

import moecomm

print("The formats of a small layer, run on 4 simulated ranks")
print(f"{'format':>8} {'verified':>9} {'dispatched bytes':>17} {'error':>7}")
model = moecomm.Model(name="small", hidden=256, num_experts=8, top_k=2, width=64, layers=1)
for quant in ("none", "int8", "fp8", "mxfp4"):
    run = moecomm.run(model=model, ranks=4, tokens=16, quant=quant, backend="sim")
    error = run.relative_error.float32
    print(f"{quant:>8} {run.verified!s:>9} {run.dispatch.bytes:>17} {error:>7.4f}")

print()
print("The tokens on each of DeepSeek-V3's 64 ranks, planned")
print(f"{'tokens':>8} {'window MiB':>11} {'estimated us':>13}")
for tokens in (16, 32, 64, 128):
    plan = moecomm.plan(model="deepseek-v3", ranks=64, tokens=tokens)
    time_us = plan.dispatch.time_us + plan.combine.time_us
    print(f"{tokens:>8} {plan.hccl_buffsize_mib:>11} {time_us:>13.0f}")
