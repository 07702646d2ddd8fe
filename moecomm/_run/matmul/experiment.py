"""What a run of a fused matmul is asked to do, and its seeded operands."""

from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Array
from moecomm._defaults import BACKENDS
from moecomm._errors import InputError, require_choice, require_count
from moecomm._fused.names import ALL_GATHER, OPERAND_FORMATS, OPERATORS
from moecomm._fused.tiling import Tiling, plan
from moecomm._io.free_memory import free_memory
from moecomm._run.starting import PROCESS_BYTES
from moecomm._transport.formats import FORMATS
from moecomm._transport.wire import Rows, quantize
from moecomm._units import in_bytes

_MOST_STEPS = 200_000  # tiles, slices and cores over all ranks, in one round


@dataclass(frozen=True, kw_only=True)
class MatmulExperiment:
    """The flags of `moecomm matmul`, checked. `rows` is each rank's, of A or of the sum."""

    operator: str
    backend: str
    ranks: int
    ranks_per_node: int | None
    rows: int
    depth: int
    columns: int
    quant: str
    dtype: str
    rounds: int
    seed: int
    tiling: Tiling

    def __post_init__(self) -> None:
        require_choice("the operator", self.operator, OPERATORS)
        require_choice("--backend", self.backend, BACKENDS)
        if self.quant in FORMATS and (other := FORMATS[self.quant].experts):
            raise InputError(
                f"--quant is {self.quant!r}, but the matmuls take no offsets: use {other}"
            )
        require_choice("--quant", self.quant, OPERAND_FORMATS)
        require_choice("--dtype", self.dtype, ("bfloat16", "float16"))
        for name in ("ranks", "rows", "depth", "columns", "rounds"):
            require_count(f"--{name}", getattr(self, name))
        require_count("--seed", self.seed, least=0)
        if self.ranks_per_node is not None:
            require_count("--ranks-per-node", self.ranks_per_node)
        if not FORMATS[self.quant].can_pack(self.depth):
            raise InputError(
                f"--depth is {self.depth}, but {self.quant} packs two elements into a byte: "
                "use an even number"
            )
        if self.steps > _MOST_STEPS:
            raise InputError(
                f"a round has up to {self.steps:,} tiles and sends, but the most is "
                f"{_MOST_STEPS:,}: use a larger --tile, or fewer ranks, cores or slices"
            )
        plan(self.tiling, self.rows, 0)  # the slices must fit the rows

    @property
    def steps(self) -> int:
        """At least as many as the tiles, the sends and the cores' turns at slices, in a round."""
        tiling = self.tiling
        slices = tiling.head_slices + tiling.tail_slices
        down, across = self.rows // tiling.tile[0] + slices, -(-self.columns // tiling.tile[1])
        return self.ranks * (self.ranks * (down * across + slices) + tiling.cores * slices)

    def a_of(self, rank: int, round: int) -> Array:
        """New in each round, so that a stale slice cannot pass for a fresh one."""
        height = self.rows * (1 if self.operator == ALL_GATHER else self.ranks)
        return self._normal((rank, 1 + round), height, spread=1.0)

    def b_of(self, rank: int) -> Rows:
        """[N, K], as checkpoints store it."""
        return quantize(self._normal((rank, 0), self.columns, spread=self.depth**-0.5), self.quant)

    def _normal(self, key: tuple[int, int], height: int, spread: float) -> Array:
        random = np.random.default_rng([*key, self.seed])
        values = random.standard_normal((height, self.depth), np.float32) * spread
        return values.astype(self.dtype)


def require_memory(experiment: MatmulExperiment) -> None:
    """By a rough bound, which counts 4 bytes an element and several copies of each array."""
    size, depth, columns = experiment.ranks, experiment.depth, experiment.columns
    height = size * experiment.rows
    a_rank = 4 * (3 * height * depth + 2 * columns * depth + 4 * height * columns)
    needed = size * (a_rank + (PROCESS_BYTES if experiment.backend == "mpi" else 0))
    if needed > (free := free_memory()):
        raise InputError(
            f"this run may need {in_bytes(needed)}, but {in_bytes(free)} are free: "
            "use fewer ranks, or smaller --rows, --depth or --columns"
        )
