"""npu_all_gather_base_mm and npu_mm_reduce_scatter_base."""

from functools import reduce

import numpy as np
import torch

import quant
from moecomm._arrays import Array
from moecomm._clients.arguments import (
    FLOAT16S,
    OperatorError,
    TypeCode,
    check_absent,
    check_choice,
    check_range,
    check_tensor,
    operator,
    or_default,
    type_name,
)
from moecomm._clients.calls.lanes import Term
from moecomm._clients.chips import A2, current_chip
from moecomm._clients.npu.communicators import checked_lane
from moecomm._clients.npu.operands import optional_array
from moecomm._clients.tensors import as_array, as_tensor

_A2_WORLD_SIZES = (2, 4, 8)
_WORLD_SIZES = (*_A2_WORLD_SIZES, 16, 32)
_LEAST_DEPTH, _MOST_DEPTH = 256, 65534


@operator
def npu_all_gather_base_mm(
    self: torch.Tensor,
    x2: torch.Tensor,
    hcom: str,
    world_size: int,
    *,
    bias: torch.Tensor | None = None,
    x1_scale: torch.Tensor | None = None,
    x2_scale: torch.Tensor | None = None,
    gather_index: int = 0,
    gather_output: bool = True,
    comm_turn: int = 0,
    output_dtype: TypeCode | None = None,
    comm_mode: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns all ranks' rows times this rank's `x2`; and those rows, or an empty tensor."""
    mode = _checked_mode(world_size, comm_turn, comm_mode)
    check_choice("gather_index", gather_index, (0,))
    wanted = (True,) if mode == "aiv" else (True, False)
    check_choice("gather_output", gather_output, wanted, f" with comm_mode {mode!r}")
    _check_operands(self, x2, bias)
    a_scale, b_scale = _checked_scales(self, x2, x1_scale, x2_scale, mode)
    dtype = _result_dtype(self, x2_scale, output_dtype)
    lane = checked_lane(hcom, "world_size", world_size)
    terms = {
        "x1 of shape": Term(tuple(self.shape), "pad x1 to one shape on every rank"),
        "x1 of": Term(self.dtype),
        "x1_scale": Term("None" if a_scale is None else "given"),
        "comm_mode": Term(mode),
    }

    parcels = lane.start("npu_all_gather_base_mm", [(as_array(self), a_scale)] * lane.size, terms)()
    rows, scales = zip(*parcels, strict=True)
    a = np.concatenate(rows)
    gathered = as_tensor(a)
    if b_scale is None:
        # Clients hold this to torch.matmul with no room for another order of additions.
        product = torch.matmul(gathered, x2.detach())
    else:
        a_scale = None if a_scale is None else np.concatenate(scales)
        product = as_tensor(
            quant.quant_matmul(a, as_array(x2), a_scale=a_scale, b_scale=b_scale, dtype=dtype)
        )
    return product, gathered if gather_output else gathered.new_empty(0)


@operator
def npu_mm_reduce_scatter_base(
    self: torch.Tensor,
    x2: torch.Tensor,
    hcom: str,
    world_size: int,
    *,
    reduce_op: str = "sum",
    bias: torch.Tensor | None = None,
    x1_scale: torch.Tensor | None = None,
    x2_scale: torch.Tensor | None = None,
    comm_turn: int = 0,
    output_dtype: TypeCode | None = None,
    comm_mode: str | None = None,
) -> torch.Tensor:
    """Returns this rank's rows of the sum of all ranks' products, added in float32 in order."""
    mode = _checked_mode(world_size, comm_turn, comm_mode)
    check_choice("reduce_op", reduce_op, ("sum",))
    _check_operands(self, x2, bias)
    if leftover := len(self) % world_size:
        raise OperatorError(
            f"x1 has {len(self)} rows, but each of the {world_size} ranks must get equally many; "
            f"pad it with {world_size - leftover} more"
        )
    a_scale, b_scale = _checked_scales(self, x2, x1_scale, x2_scale, mode)
    dtype = _result_dtype(self, x2_scale, output_dtype)
    lane = checked_lane(hcom, "world_size", world_size)
    terms = {
        "a product of shape": Term((len(self), x2.shape[1]), "use one m and n on every rank"),
        "a result of": Term(dtype),
        "comm_mode": Term(mode),
    }

    a, b = as_array(self), as_array(x2)
    product = quant.quant_matmul(a, b, a_scale=a_scale, b_scale=b_scale, dtype=np.float32)
    parts = lane.start("npu_mm_reduce_scatter_base", np.split(product, lane.size), terms)()
    with np.errstate(all="ignore"):
        return as_tensor(reduce(np.add, parts).astype(dtype))


def _checked_mode(world_size: int, comm_turn: int, comm_mode: str | None) -> str:
    sizes = _A2_WORLD_SIZES if current_chip() == A2 else _WORLD_SIZES
    check_choice("world_size", world_size, sizes, f" on {current_chip()}")
    check_choice("comm_turn", comm_turn, (0,))
    mode = or_default(comm_mode, "ai_cpu")
    check_choice("comm_mode", mode, ("ai_cpu", "aiv"))
    return mode


def _check_operands(x1: torch.Tensor, x2: torch.Tensor, bias: torch.Tensor | None) -> None:
    check_tensor("x1", x1, (*FLOAT16S, torch.int8), ("m", "k"))
    check_tensor("x2", x2, [x1.dtype], (x1.shape[1], "n"), when=", to match x1")
    check_range("k", x1.shape[1], _LEAST_DEPTH, _MOST_DEPTH)
    if not x1.is_contiguous() and x1.T.is_contiguous():
        raise OperatorError("x1 is transposed, but only x2 may be; call x1.contiguous()")
    if bias is not None:
        dtypes = FLOAT16S if x1.dtype == torch.int8 else [x1.dtype]
        check_tensor("bias", bias, dtypes, (x2.shape[1],))
        if bias.any():
            raise OperatorError("bias is not zero, which no device supports; add it to the result")


def _checked_scales(
    x1: torch.Tensor,
    x2: torch.Tensor,
    x1_scale: torch.Tensor | None,
    x2_scale: torch.Tensor | None,
    mode: str,
) -> tuple[Array | None, Array | None]:
    """As `quant_matmul` takes them."""
    if x1.dtype != torch.int8:
        check_absent(" with 16-bit operands", x1_scale=x1_scale, x2_scale=x2_scale)
        return None, None
    when = " with int8 operands"
    check_choice("comm_mode", mode, ("aiv",), when)
    check_tensor("x2_scale", x2_scale, [torch.float32, torch.int64], (1, x2.shape[1]), when=when)
    assert x2_scale is not None
    b_scale = optional_array(x2_scale[0])
    if x1_scale is None:
        return None, b_scale
    check_tensor("x1_scale", x1_scale, [torch.float32], (len(x1), 1))
    return as_array(x1_scale)[:, 0], b_scale


def _result_dtype(x1: torch.Tensor, x2_scale: torch.Tensor | None, asked: TypeCode | None) -> str:
    """The first of those that the operands allow is the default."""
    if x2_scale is None:
        allowed, when = [type_name("x1", x1.dtype)], ", as x1 is"
    elif x2_scale.dtype == torch.int64:
        allowed, when = ["float16"], " with a packed x2_scale"
    else:
        allowed, when = ["bfloat16", "float16"], ""
    name = allowed[0] if asked is None else type_name("output_dtype", asked)
    check_choice("output_dtype", name, allowed, when)
    return name
