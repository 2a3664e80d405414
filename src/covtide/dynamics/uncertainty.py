"""The variance of a forecast: from later innovations, and from values that are missing in the last rows."""

from itertools import islice

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.dynamics.transition import Transition

_LONGEST_GAP = 256  # rows over which a filling's error builds up; at a radius of 0.99, that is 99% of its variance


def last_gaps(missing: Array, lags: int) -> Array | None:
    """Return which cells of a run are missing, from before the start of each gap that reaches its last `lags` rows."""
    reaching = missing[-lags:].any(axis=0)
    if not reaching.any():
        return None
    earlier = missing[:-lags, reaching][::-1][:_LONGEST_GAP]
    return missing[-(2 * lags + np.logical_and.accumulate(earlier).sum(axis=0).max(initial=0)) :]


def filling_errors(transition: Transition, shocks: Array, missing: Array, precision: Array | None) -> Array:
    """Return states whose products are the covariance of the error that `Record.filled` leaves in the last rows.

    The products of the `shocks` are the covariance of the innovations.
    """
    is_large, signs = transition.size > cutoffs.MOST_CUBIC_PER_FOLD, np.random.default_rng(0)
    impulses = _impulses(transition, shocks)
    states = np.zeros_like(impulses)
    for gaps in missing:
        checkpoint()
        states = transition.advance(states)
        if is_large:  # random signs leave the rows' innovations uncorrelated, with no more states
            states[:, 0] += shocks * signs.choice([-1, 1], (len(shocks), 1))
        else:
            states = np.concatenate([states, impulses])
        errors = states[:, 0]
        if precision is not None and gaps.any():
            errors[:, gaps] = np.linalg.solve(precision[np.ix_(gaps, gaps)], precision[gaps] @ errors.T).T
        errors[:, ~gaps] = 0
        if not is_large and (cells := states.any(axis=0)).any():  # one state for each uncertain cell is enough
            root = np.linalg.qr(states[:, cells], mode="r")
            states = np.zeros((len(root), *cells.shape))
            states[:, cells] = root
    return states


def _impulses(transition: Transition, shocks: Array) -> Array:
    return np.pad(shocks[:, None], ((0, 0), (0, transition.lags - 1), (0, 0)))


def _squares(transition: Transition, states: Array, steps: int) -> Array:
    return np.array([np.square(rows).sum(axis=0) for rows in islice(transition.responses(states), steps)])


def forecast_variances(transition: Transition, shocks: Array, errors: Array | None, steps: int) -> Array:
    """Return the variance of each series at each step ahead, with any `filling_errors` carried forward."""
    variances = np.cumsum(_squares(transition, _impulses(transition, shocks), steps), axis=0)
    return variances if errors is None else variances + _squares(transition, transition.advance(errors), steps)
