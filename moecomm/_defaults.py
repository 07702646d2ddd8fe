"""The defaults that a flag and the keyword of the same name share. `--help` imports this."""

SCHEMA_VERSION = 1  # of all that --json prints and to_json returns

MODEL = "granite-1b"
QUANT = "int8"
COMBINE_QUANT = "none"
MICRO_BATCHES = 1
SHARED_RANKS = 0
PROTOCOL = "counter"
DTYPE = "bfloat16"
SEED = 0
TOKENS_A_RANK = 64  # so that the default run fits the 64 MB of shared memory in Docker

RUN_RANKS = 4  # unless a launcher has started some
RUN_ROUTING = "model"
BACKENDS = ("mpi", "sim")
BACKEND = BACKENDS[0]
ROUNDS = 1
ROUNDING = "round"

PLAN_RANKS = 8
PLAN_ROUTING = "uniform"
TOPOLOGY = "h800-cx7"
LIBRARIES = ("cann-a3", "cann-a2", "deepep-low-latency", "deepep-normal")
LIBRARY = LIBRARIES[0]
FLOPS_EFFICIENCY = 0.6
MEMORY_EFFICIENCY = 0.8
ATTENTION_US = 0

CHECK_RANKS = 4
CHECK_ROUNDS = 4  # of a protocol

EXEC_TIMEOUT_SECONDS = 300
