"""`torch.npu`, and the same functions in `torch.cuda`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from moecomm._clients.chips import current_chip
from moecomm._clients.device import streams
from moecomm._clients.device.placement import is_device

_NPUS, _GPUS = 16, 8  # of the largest common servers
_OF_STREAMS = "Event", "Stream", "current_stream", "default_stream", "set_stream", "stream"


class _Accelerator:
    """Each method is a function of the module. The devices share the CPU's one generator."""

    def __init__(self, count: int, name: Callable[[], str]) -> None:
        self.__count, self.__name, self.__index = count, name, 0

    def device_count(self) -> int:
        return self.__count

    def get_device_name(self, device: object = None) -> str:
        return self.__name()

    def current_device(self) -> int:
        return self.__index

    def set_device(self, device: object) -> None:
        """A `torch.device` has become "cpu" and lost its number, so it changes nothing."""
        if not (is_device(device) or isinstance(device, torch.device)):
            raise ValueError(f"the device is {device!r}: give a number, or a name such as 'npu:3'")
        if (number := str(device).rpartition(":")[2]).isdecimal():
            self.__index = int(number)

    @contextmanager
    def device(self, device: object) -> Iterator[None]:
        before = self.__index
        self.set_device(before if device is None else device)
        try:
            yield
        finally:
            self.__index = before

    def synchronize(self, device: object = None) -> None:
        streams.synchronize()

    def is_current_stream_capturing(self) -> bool:
        return False

    def manual_seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(int(seed))

    def manual_seed_all(self, seed: int) -> None:
        self.manual_seed(seed)

    def initial_seed(self) -> int:
        return int(torch.initial_seed())

    def get_rng_state(self, device: object = None) -> torch.Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, new_state: torch.Tensor, device: object = None) -> None:
        torch.set_rng_state(new_state)

    def empty_cache(self) -> None:
        """The CPU's allocator keeps none."""

    def _sleep(self, cycles: int) -> None:
        """It delays a device's queue and not the caller, and here no work is queued."""


def unsupported(name: str) -> AttributeError:
    """An AttributeError, so that clients that choose their path with `hasattr` can."""
    return AttributeError(
        f"{name} is not supported by moecomm exec: docs/clients.md lists what is, "
        "and a test can patch in the rest"
    )


def install() -> None:
    npu: Any = ModuleType("torch.npu")
    _furnish(npu, _Accelerator(_NPUS, current_chip))
    npu.is_available = lambda: True
    npu.set_compile_mode = lambda jit_compile=False: None  # it picks kernels, not results
    npu.config = SimpleNamespace(allow_internal_format=False)
    npu.__getattr__ = _missing_from_npu
    torch.npu = sys.modules["torch.npu"] = npu
    # `torch.cuda.is_available` stays false, or torch itself would reach for a driver.
    _furnish(torch.cuda, _Accelerator(_GPUS, lambda: "moecomm exec (CPU)"))


def _furnish(module: ModuleType, accelerator: _Accelerator) -> None:
    methods = [name for name in vars(_Accelerator) if not name.startswith("__")]
    for source, names in ((accelerator, methods), (streams, _OF_STREAMS)):
        vars(module).update({name: getattr(source, name) for name in names})


def _missing_from_npu(name: str) -> Any:
    raise unsupported(f"torch.npu.{name}")
