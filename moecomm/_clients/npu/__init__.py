"""The operators of torch_npu, which check arguments and layouts, and compute with `quant`."""
