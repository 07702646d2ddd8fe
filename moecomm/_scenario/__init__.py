"""What `run` and `plan` both describe, so that the two cannot drift apart."""
