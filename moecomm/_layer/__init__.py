"""One MoE layer: router, experts, and the plain reference that checks them."""
