"""Most of the tests' time goes to starting processes, so these settings make that cheaper."""

import os

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # idle threads sleep, and do not spin
