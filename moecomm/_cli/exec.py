"""`moecomm exec`"""

import sys
from argparse import Namespace

from moecomm._cli.status import FAULT
from moecomm._cli.streams import visible
from moecomm._clients.supervisor.supervise import supervise


def main(options: Namespace) -> int:
    words = options.words[1:] if options.words[:1] == ["--"] else options.words
    status, findings = supervise(words, options.chip, options.timeout)
    for finding in findings:  # last of all, below the ranks' tracebacks
        print(f"\n{visible(finding)}", file=sys.stderr)
    return FAULT if findings else status
