"""One rank's part of an MoE layer: norm, router, experts, and the exchange between them."""
