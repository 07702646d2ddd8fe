"""`--report FILE.html`: one page with no script, which asks the network for nothing."""

from moecomm._report.html.page import write_report

__all__ = ["write_report"]
