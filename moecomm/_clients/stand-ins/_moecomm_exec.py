"""What the stand-ins share. torch calls `install` too, for clients that import them late or never.

This runs in whichever Python the command starts, so it assumes nothing about that.
"""

import sys
from importlib.util import find_spec
from pkgutil import extend_path


def install():
    for package in ("moecomm", "torch"):
        if not find_spec(package):
            raise ImportError(
                f"moecomm exec runs {sys.executable}, which has no {package}: install moecomm "
                "with its extra 'torch' there, or run the Python that moecomm is installed in"
            )
    from moecomm._clients.device.install import install

    install()


def fall_through(name):
    """Lets the package take the submodules that it lacks from its namesakes on the path.

    Each package of a stand-in calls it, so that it holds at any depth.
    """
    package = sys.modules[name]
    package.__path__ = extend_path(package.__path__, name)
