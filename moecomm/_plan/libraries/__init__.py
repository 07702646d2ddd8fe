"""The buffers that each communication library needs, and the sizes that it accepts."""
