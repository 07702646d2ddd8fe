"""A simulator for the communication in Mixture-of-Experts layers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from moecomm._shadowing import guard_import

if TYPE_CHECKING:
    from moecomm._errors import InputError as InputError
    from moecomm._exchange.exchange import Dispatched as Dispatched
    from moecomm._exchange.exchange import Exchange as Exchange
    from moecomm._exchange.mailbox import Incoming as Incoming
    from moecomm._exchange.mailbox import Mailbox as Mailbox
    from moecomm._exchange.mailbox import Outgoing as Outgoing
    from moecomm._exchange.mailbox import Results as Results
    from moecomm._exchange.spec import ExchangeSpec as ExchangeSpec
    from moecomm._files.models import load_model as load_model
    from moecomm._files.models import load_weights as load_weights
    from moecomm._layer.layer import Layer as Layer
    from moecomm._layer.layer import LayerOutput as LayerOutput
    from moecomm._layer.model import Gating as Gating
    from moecomm._layer.model import Model as Model
    from moecomm._layer.seeded import SeededWeights as SeededWeights
    from moecomm._protocols.base import Protocol as Protocol

__version__ = "0.1.0"

guard_import()

# Imported on first use, so that `moecomm --help` does not wait for NumPy.
_HOMES = {
    "Dispatched": "_exchange.exchange",
    "Exchange": "_exchange.exchange",
    "ExchangeSpec": "_exchange.spec",
    "Gating": "_layer.model",
    "Incoming": "_exchange.mailbox",
    "InputError": "_errors",
    "Layer": "_layer.layer",
    "LayerOutput": "_layer.layer",
    "Mailbox": "_exchange.mailbox",
    "Model": "_layer.model",
    "Outgoing": "_exchange.mailbox",
    "Protocol": "_protocols.base",
    "Results": "_exchange.mailbox",
    "SeededWeights": "_layer.seeded",
    "load_model": "_files.models",
    "load_weights": "_files.models",
}
__all__ = [*_HOMES]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'moecomm' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"moecomm.{_HOMES[name]}"), name)
    return globals()[name]
