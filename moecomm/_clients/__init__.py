"""Runs users' own torch_npu and DeepEP code on CPU. Nothing else in moecomm imports torch."""
