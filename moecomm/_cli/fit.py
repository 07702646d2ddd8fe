"""`moecomm fit`"""

from argparse import Namespace
from functools import partial

from moecomm._api.fits import fit_series
from moecomm._cli.output import console, print_json
from moecomm._cli.progress import progress
from moecomm._cli.status import FINE
from moecomm._io.rank_zero import only_on_rank_zero
from moecomm._report.fit import print_fit


def main(options: Namespace) -> int:
    return only_on_rank_zero(partial(_fit, options))


def _fit(options: Namespace) -> int:
    result = fit_series(options.timings, options.series, options.output, options.predict, progress)
    if options.json:
        print_json(result.to_json())
    else:
        print_fit(console(), result, options.output)
    return FINE
