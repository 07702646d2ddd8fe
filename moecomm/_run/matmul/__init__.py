"""A run of a fused matmul on seeded operands, verified against one process with no tiles."""
