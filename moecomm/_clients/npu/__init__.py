"""The operators of torch_npu, which translate arguments and layouts and compute nothing."""
