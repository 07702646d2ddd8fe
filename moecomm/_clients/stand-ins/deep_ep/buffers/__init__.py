import _moecomm_exec

_moecomm_exec.fall_through(__name__)
