"""What `moecomm matmul` can run. This module imports nothing heavy, since `--help` lists these."""

from moecomm._transport.formats import FORMATS

ALL_GATHER, REDUCE_SCATTER = OPERATORS = "all-gather", "reduce-scatter"
# A format that names another for the experts is one that the matmuls refuse.
OPERAND_FORMATS = [name for name, format in FORMATS.items() if format.experts is None]
