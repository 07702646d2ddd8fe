"""moecomm's stand-in for deep_ep, which runs on the CPU."""

import _moecomm_exec

_moecomm_exec.install()
_moecomm_exec.fall_through(__name__)
