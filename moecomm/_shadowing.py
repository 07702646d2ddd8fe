"""`quant` and `ranks` are common names, and a user's file of either name would hide ours."""

import sys
from importlib.util import find_spec
from pathlib import Path


class ShadowedError(ImportError):
    pass


def require_own_packages() -> None:
    """Raises without importing, and so without running, whatever has taken one of our names."""
    installed_in = Path(__file__).resolve().parent.parent
    for name in ("quant", "ranks"):
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != installed_in / name:
            raise ShadowedError(
                f"{spec.origin} hides moecomm's own package {name!r}, which must come first on "
                "Python's path: rename it, or work in another folder"
            )


def guard_import() -> None:
    """For `import moecomm`. The command checks later, when it can say so without a traceback."""
    if Path(sys.argv[0] if sys.argv else "").name not in ("moecomm", "-m"):
        require_own_packages()
