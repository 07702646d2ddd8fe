"""Matmuls that are fused with their communication. See docs/matmul.md."""
