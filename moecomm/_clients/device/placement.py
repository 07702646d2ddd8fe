"""Whatever a client puts on a device stays on the CPU."""

import functools
import re
import threading
from collections.abc import Callable
from numbers import Integral
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

_DEVICE_NAME = re.compile(r"(npu|cuda)(:\d+)?")
# Where a device may stand among the positional arguments.
_DEVICE_POSITIONS = {torch.Tensor.to: 1, torch._C._nn._parse_to: 0}
_CPU_GENERATOR = torch.Generator
_BEFORE_TORCHS_OWN = 5  # the lowest priority among deserialisers is tried first


def is_device(value: object) -> bool:
    """Whether it names an NPU or a GPU. A bare number does."""
    if isinstance(value, str | torch.device):
        return bool(_DEVICE_NAME.fullmatch(str(value)))
    return isinstance(value, Integral) and not isinstance(value, bool)


class _OnCpu(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: object, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is torch.device and is_device((*arguments, keywords.get("type"))[0]):
            return function("cpu")
        at = _DEVICE_POSITIONS.get(function)
        if at is not None and len(arguments) > at and is_device(arguments[at]):
            arguments = (*arguments[:at], "cpu", *arguments[at + 1 :])
        if keywords:
            if is_device(keywords.get("device")):
                keywords = keywords | {"device": "cpu"}
            if keywords.get("pin_memory"):
                keywords = keywords | {"pin_memory": False}
        return function(*arguments, **keywords)


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _CPU_GENERATOR)

    def __getattr__(cls, name: str) -> Any:
        return getattr(_CPU_GENERATOR, name)


class Generator(metaclass=_AnyGenerator):
    """torch's own does not ask the function modes about its device."""

    def __new__(cls, device: object = "cpu") -> Any:
        return _CPU_GENERATOR("cpu" if is_device(device) else device)


def install() -> None:
    # A mode belongs to one thread, and is off while it handles a call such as `backward`.
    thread: Any = threading.Thread
    thread._bootstrap_inner = _on_cpu(thread._bootstrap_inner)
    torch.autograd._engine_run_backward = _on_cpu(torch.autograd._engine_run_backward)

    for name in ("npu", "cuda"):
        setattr(torch.Tensor, name, _moved())
        setattr(torch.nn.Module, name, lambda module, device=None: module)
    torch.Tensor.pin_memory = lambda tensor, device=None: tensor
    torch.Tensor.record_stream = lambda tensor, stream: None
    torch.Generator = Generator
    torch.compile = _uncompiled
    torch.serialization.register_package(
        _BEFORE_TORCHS_OWN,
        lambda storage: None,
        lambda storage, location: storage if is_device(location) else None,
    )


def enter_in_this_thread() -> None:
    if not any(isinstance(mode, _OnCpu) for mode in _get_current_function_mode_stack()):
        _OnCpu().__enter__()


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def within_the_mode(*arguments: Any, **keywords: Any) -> Any:
        with _OnCpu():
            return function(*arguments, **keywords)

    return within_the_mode


def _moved() -> Callable[..., torch.Tensor]:
    """A new function for each name, since torch._dynamo refuses two names for one."""

    def move(
        tensor: torch.Tensor, device: object = None, non_blocking: bool = False, **layout: Any
    ) -> torch.Tensor:
        return tensor.to("cpu", **layout)

    return move


def _uncompiled(model: Any = None, **options: Any) -> Any:
    return _uncompiled if model is None else model
