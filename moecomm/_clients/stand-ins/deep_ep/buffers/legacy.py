from moecomm._clients.deepep.buffer import Buffer

__all__ = ["Buffer"]
