"""Finds the parameters, and tells which of them the rows leave open."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from moecomm._arrays import Array
from moecomm._fit import forms
from moecomm._fit.model import Work
from moecomm._plan.topology import Topology

_LOSS_SCALE = 0.1
_PULL = 0.03  # a factor of e from its start costs a parameter as much as a row that is 3% off
# The rates start from the device's.
_STARTS = {
    **dict.fromkeys((forms.SHARED_FIXED, *forms.BOTH_FIXED), 20.0),
    "between_nodes_latency_us": 5.0,
    "row_us": 0.002,
    "peer_us": 0.1,
    "dispatch_expert_us": 0.01,
    "combine_expert_us": 0.01,
    "combine_us_per_row_kb": 0.5,
}
_LEAST_RATE, _LEAST_COST, _MOST = 1e-3, 1e-9, 1e6  # all within what a topology file may hold
# Another form replaces the plain one if its mean error is lower by this share and by this much.
_CLEAR_SHARE, _CLEAR_GAIN = 0.15, 0.005
_NOISE = 0.05  # about what two runs of one benchmark differ by


class Solution(NamedTuple):
    """`error` is the mean of the rows' |log(predicted / measured)|."""

    topology: Topology
    parameters: dict[str, float]
    error: float


def solve(work: Work, times_us: Array, start: Topology) -> Solution:
    """The plain form, unless another fits clearly better."""
    plain_form = forms.plain_form(work)
    starts = [start, replace(start, mesh=not start.mesh)] if forms.tells_a_mesh(work) else [start]
    plain, *others = (
        _solve_form(form, work, times_us, each)
        for each in starts
        for form in (plain_form, *forms.other_forms(work))
    )
    to_beat = plain.error - max(_CLEAR_SHARE * plain.error, _CLEAR_GAIN)
    better = [other for other in others if other.error < to_beat]
    return min(better, key=lambda solution: solution.error, default=plain)


def open_parameters(solution: Solution, work: Work) -> list[str]:
    """Those that noise in the rows could move by half, and by a tenth of some row's time."""
    values, step = solution.parameters, 1e-3
    base = np.log(work.times_us(solution.topology))
    nudged = (
        forms.with_values(solution.topology, {name: value * (1 + step)})
        for name, value in values.items()
    )
    # The share of each row's time that each parameter accounts for.
    shares = np.column_stack([np.log(work.times_us(each)) - base for each in nudged]) / step
    largest = np.abs(shares).max(axis=0)
    scaled = shares / np.where(largest > 0, largest, 1)
    doubt = _NOISE * np.sqrt(np.diag(np.linalg.inv(scaled.T @ scaled + 1e-6 * np.eye(len(values)))))
    is_open = (doubt > 0.5 * largest) & (doubt > 0.1)
    return [name for name, left in zip(values, is_open, strict=True) if left]


def _solve_form(form: forms.Form, work: Work, times_us: Array, start: Topology) -> Solution:
    from scipy.optimize import least_squares  # slow to import, and only a fit needs it

    # In logarithms, every parameter stays above zero and all have one scale.
    origin = np.log([_STARTS.get(name) or getattr(start, name) for name in form])
    is_cost = np.array([name in _STARTS for name in form])
    least = np.log(np.where(is_cost, _LEAST_COST, _LEAST_RATE))

    def errors(values: Array) -> Array:
        topology = forms.with_values(start, dict(zip(form, values, strict=True)))
        return np.asarray(np.log(work.times_us(topology) / times_us))

    def residuals(logs: Array) -> Array:
        return np.concatenate([errors(np.exp(logs)), _PULL * (logs - origin)])

    # The search begins at the table's own level, however much slower its machine is.
    slower = -np.median(errors(np.exp(origin))) * np.where(is_cost, 1, -1)
    bounds = least, np.log(_MOST)
    first = np.clip(origin + slower, *bounds)
    found = least_squares(residuals, first, bounds=bounds, loss="soft_l1", f_scale=_LOSS_SCALE)
    # Rounded here, so that the file that is written predicts the very same times.
    parameters = {name: float(f"{x:.4g}") for name, x in zip(form, np.exp(found.x), strict=True)}
    error = float(np.abs(errors(np.array([*parameters.values()]))).mean())
    return Solution(forms.with_values(start, parameters), parameters, error)
