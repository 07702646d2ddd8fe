"""The "npu" and "cuda" devices and their process groups, played by the CPU and gloo."""

# Under `moecomm exec`, importing torch installs this package, so none of it may be half imported.
import torch  # noqa: F401
