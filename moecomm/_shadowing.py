"""`quant` and `ranks` are common names, and a user's file of either name would hide ours."""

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
