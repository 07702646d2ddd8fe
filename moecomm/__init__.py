"""A simulator for the communication in Mixture-of-Experts layers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from moecomm._shadowing import guard_import

if TYPE_CHECKING:
    from moecomm._errors import InputError as InputError
    from moecomm._exchange.exchange import Dispatched as Dispatched
    from moecomm._exchange.exchange import Exchange as Exchange
    from moecomm._layer.layer import Layer as Layer
    from moecomm._layer.layer import LayerOutput as LayerOutput
    from moecomm._model.loading import load_model as load_model
    from moecomm._model.loading import load_weights as load_weights
    from moecomm._model.model import Gating as Gating
    from moecomm._model.model import Model as Model
    from moecomm._model.seeded import SeededWeights as SeededWeights
    from moecomm._protocols.base import Protocol as Protocol
    from moecomm._transport.mailbox import Incoming as Incoming
    from moecomm._transport.mailbox import Mailbox as Mailbox
    from moecomm._transport.mailbox import Outgoing as Outgoing
    from moecomm._transport.mailbox import Results as Results
    from moecomm._transport.spec import ExchangeSpec as ExchangeSpec

__version__ = "0.1.0"

guard_import()

# Imported on first use, so that `moecomm --help` does not wait for NumPy.
_HOMES = {
    "Dispatched": "_exchange.exchange",
    "Exchange": "_exchange.exchange",
    "ExchangeSpec": "_transport.spec",
    "Gating": "_model.model",
    "Incoming": "_transport.mailbox",
    "InputError": "_errors",
    "Layer": "_layer.layer",
    "LayerOutput": "_layer.layer",
    "Mailbox": "_transport.mailbox",
    "Model": "_model.model",
    "Outgoing": "_transport.mailbox",
    "Protocol": "_protocols.base",
    "Results": "_transport.mailbox",
    "SeededWeights": "_model.seeded",
    "load_model": "_model.loading",
    "load_weights": "_model.loading",
}
__all__ = [*_HOMES]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'moecomm' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"moecomm.{_HOMES[name]}"), name)
    return globals()[name]
