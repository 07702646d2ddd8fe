"""The Ascend products that `--chip` names."""

import os

CHIP_VARIABLE = "MOECOMM_EXEC_CHIP"
A2, A3, A5 = CHIPS = "Ascend910B", "Ascend910_93", "Ascend950"


def current_chip() -> str:
    return os.environ.get(CHIP_VARIABLE, A3)
