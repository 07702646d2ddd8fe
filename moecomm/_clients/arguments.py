"""Checks that both stand-ins' operators share. Each error gives the value, the rule and the fix."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import ParamSpec, TypeAlias, TypeVar

import torch

from moecomm._clients.chips import current_chip

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

# What a `dst_type` or `*_dtype` argument may hold, and the name of each number.
TypeCode: TypeAlias = int | torch.dtype
TYPE_CODES = {
    "uint8": 0,
    "int8": 1,
    "int16": 2,
    "int32": 3,
    "int64": 4,
    "float16": 5,
    "float32": 6,
    "bfloat16": 15,
    "int4": 285,
    "hifloat8": 290,
    "float8_e5m2": 291,
    "float8_e4m3fn": 292,
    "float8_e8m0fnu": 293,
    "float4_e2m1fn_x2": 296,
    "float4_e1m2fn_x2": 297,
}
_TYPE_NAMES = {
    16: "int4",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    **{code: name for name, code in TYPE_CODES.items()},
}
FLOAT16S = (torch.float16, torch.bfloat16)
FLOATS = (*FLOAT16S, torch.float32)


class OperatorError(RuntimeError):
    """An argument that a device would refuse, or that the stand-in does not support."""


def operator(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Names the operator in its errors, and makes the ValueErrors of `quant` RuntimeErrors too.

    A keyword-only argument that is None gets its default, as in torch_npu.
    """
    defaults = function.__kwdefaults__ or {}

    @functools.wraps(function)
    def named(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        keywords.update({n: d for n, d in defaults.items() if keywords.get(n) is None})
        try:
            return function(*arguments, **keywords)
        except (OperatorError, ValueError) as error:
            name = function.__qualname__.removesuffix(".__init__")
            raise OperatorError(f"{name}: {error}") from None

    return named


def or_default(value: Value | None, default: Value) -> Value:
    """For a None that `operator` leaves: a positional one, or one that is itself the default."""
    return default if value is None else value


def either(choices: Iterable[object]) -> str:
    """Such as "int8, float16 or bfloat16"."""
    *others, last = (str(choice).removeprefix("torch.") for choice in choices)
    return f"{', '.join(others)} or {last}" if others else last


def type_name(name: str, code: TypeCode) -> str:
    """Such as "int8", for a torch dtype or one of torch_npu's type codes."""
    if isinstance(code, torch.dtype):
        return "int4" if code == torch.quint4x2 else str(code).removeprefix("torch.")
    if not isinstance(code, int) or code not in _TYPE_NAMES:
        raise OperatorError(
            f"{name} is {code!r}, which is no known type; pass a dtype such as torch.int8"
        )
    return _TYPE_NAMES[code]


def check_choice(name: str, value: object, choices: Collection[object], when: str = "") -> None:
    """`when` ends the rule, as in " on Ascend910B"."""
    if value not in choices:
        raise OperatorError(f"{name} is {value!r}, but must be {either(map(repr, choices))}{when}")


def check_range(name: str, value: int, least: int, most: int, fix: str = "") -> None:
    if not hasattr(value, "__index__"):
        raise OperatorError(f"{name} is {value!r}, but must be a whole number; pass an int")
    if not least <= value <= most:
        rule = f"{name} is {value}, but {current_chip()} takes {least} to {most}"
        raise OperatorError(f"{rule}; {fix}" if fix else rule)


def check_tensor(
    name: str,
    tensor: object,
    dtypes: Collection[torch.dtype],
    *shapes: Sequence[int | str],
    when: str = "",
) -> None:
    """The tensor must have one of the dtypes and, if any are given, one of the shapes.

    A string in a shape, such as "H", names an axis of any length.
    """
    if not isinstance(tensor, torch.Tensor):
        given = "None" if tensor is None else f"a {type(tensor).__name__}"
        raise OperatorError(f"{name} is {given}, but must be a tensor of {either(dtypes)}{when}")
    if tensor.dtype not in dtypes:
        raise OperatorError(
            f"{name} is {either([tensor.dtype])}, but must be {either(dtypes)}{when}; convert it"
        )
    if shapes and not any(_fits(tensor.shape, shape) for shape in shapes):
        wanted = either(dict.fromkeys(str(tuple(shape)).replace("'", "") for shape in shapes))
        raise OperatorError(f"{name} has shape {tuple(tensor.shape)}, but must be {wanted}{when}")


def _fits(actual: Sequence[int], wanted: Sequence[int | str]) -> bool:
    return len(actual) == len(wanted) and all(
        isinstance(want, str) or length == want for length, want in zip(actual, wanted, strict=True)
    )


def check_nonempty_and_contiguous(name: str, tensor: torch.Tensor) -> None:
    """For the operators that take neither empty tensors nor strides."""
    if not tensor.numel():
        raise OperatorError(
            f"{name} has shape {tuple(tensor.shape)}, but must not be empty; skip the call"
        )
    check_contiguous(name, tensor)


def check_contiguous(name: str, tensor: torch.Tensor) -> None:
    if not tensor.is_contiguous():
        raise OperatorError(
            f"{name} has strides {tensor.stride()}, but must be contiguous; pass .contiguous()"
        )


def check_chip(what: str, *chips: str) -> None:
    if current_chip() not in chips:
        raise OperatorError(
            f"{what} needs {either(chips)}, but the chip is {current_chip()}; "
            f"run with --chip {chips[0]} if that is your device"
        )


def unsupported(what: str, fix: str) -> OperatorError:
    """For what a device may well do, and the stand-in does not."""
    return OperatorError(f"{what} is not supported by moecomm's stand-in; {fix}")


def refuse_unsupported(**arguments: object) -> None:
    """Refuses each of these arguments that is not None, so that none is ever ignored."""
    for name, value in arguments.items():
        if value is not None:
            raise unsupported(name, "leave it out")


def check_absent(when: str, **arguments: object) -> None:
    """Refuses each argument that is not None, where a device has no use for it."""
    for name, value in arguments.items():
        if value is not None:
            raise OperatorError(f"{name} is given, but must be None{when}; leave it out")
