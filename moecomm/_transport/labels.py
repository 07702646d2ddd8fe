"""What travels beside a token that is sent once for several of its experts."""

import numpy as np

from moecomm._arrays import Array
from moecomm._transport.mailbox import INDEX, Outgoing
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import dispatch_wire


def label_type(spec: ExchangeSpec) -> np.dtype[np.void]:
    scale_bytes = dispatch_wire(spec).scale_bytes
    return np.dtype(
        [
            ("token", INDEX),
            ("experts", INDEX, (spec.top_k,)),
            ("weights", np.float32, (spec.top_k,)),
            ("scales", np.uint8, (scale_bytes,)),
        ]
    )


def labels_of(outgoing: Outgoing, label: np.dtype[np.void]) -> Array:
    """One for each token. Its weights must have come with dispatch."""
    assert outgoing.weights is not None
    labels = np.empty(len(outgoing.expert_ids), label)
    labels["token"], labels["experts"] = np.arange(len(labels)), outgoing.expert_ids
    labels["weights"], labels["scales"] = outgoing.weights, outgoing.scales
    return labels
