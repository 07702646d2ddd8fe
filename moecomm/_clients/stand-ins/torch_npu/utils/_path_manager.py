class PathManager:
    """The real torch_npu.testing imports this, and needs it only to record timings."""
