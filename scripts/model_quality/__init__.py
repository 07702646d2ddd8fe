"""What the wire formats cost a whole model. See docs/quality.md."""
