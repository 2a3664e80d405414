"""The compiled passes over lagged rows, against plain versions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from covtide.dynamics import regression
from covtide.dynamics.record import Record
from covtide.dynamics.regression import Rows, sparse_path
from covtide.dynamics.transition import Transition


def _transition(rng, p):
    links = sparse.csr_array(0.1 * rng.standard_normal((p, 2 * p)) * (rng.random((p, 2 * p)) < 0.3))
    factors = 0.2 * rng.standard_normal((p, 2)), 0.2 * rng.standard_normal((2, 2 * p))
    return Transition.of(0.2 * rng.standard_normal((3, p)), links, factors)


@pytest.mark.parametrize("depth", [1, 2, 7])
def test_own_products_are_those_of_the_lagged_rows(depth):
    rng = np.random.default_rng(depth)
    values, rows = rng.standard_normal((90, 3)), depth + np.flatnonzero(rng.random(90 - depth) < 0.8)
    stacked = np.array([values[rows - lag] for lag in range(depth + 1)])
    assert_allclose(Rows(values, rows, depth).own_products, np.einsum("atj,btj->jab", stacked, stacked), atol=1e-11)


@pytest.mark.parametrize("within_rows", [False, True])
def test_gaps_are_filled_by_their_conditional_means(within_rows):
    rng, p = np.random.default_rng(0), 5
    transition, covariance = _transition(rng, p), np.cov(rng.standard_normal((p, 20))) if within_rows else np.eye(p)
    values = np.where(rng.random((40, p)) < 0.4, np.nan, rng.standard_normal((40, p)))
    values[7] = np.nan
    expected = np.zeros((2, 23, p))  # two runs, each after three rows of zeros
    for run, given in zip(expected, np.split(values, 2), strict=True):
        for t, row in enumerate(given):
            mean, seen = transition.dense() @ run[t : t + 3][::-1].ravel(), ~np.isnan(row)
            run[t + 3] = mean + covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen], (row - mean)[seen])
    record = Record.of(values, None, np.arange(40) // 20)
    filled = record.filled(transition, np.linalg.inv(covariance) if within_rows else None)
    assert_allclose(filled, expected[:, 3:].reshape(40, p), atol=1e-10)


def test_lassos_are_the_same_in_blocks_of_targets(monkeypatch):
    values = np.random.default_rng(0).standard_normal((30, 20))

    def path():
        fits = sparse_path(Rows(values, np.arange(2, 30), 2), 2, 2, 0.3, refit=True)
        return np.array([fit().dense() for _, fit in fits])

    whole = path()
    monkeypatch.setattr(regression, "_BLOCK_CELLS", 100)
    assert np.count_nonzero(whole[-1]) > 200
    assert_allclose(path(), whole, atol=1e-9)


def test_parts_of_the_wrong_shape_never_reach_compiled_code():
    transition, values = _transition(np.random.default_rng(0), 4), np.full((9, 4), np.nan)
    for damaged in (replace(transition, own=transition.own[:1]), replace(transition, loadings=np.ones((3, 2)))):
        with pytest.raises(ValueError, match="do not fit 4 variables"):
            Record.of(values, None, np.zeros(9, int)).filled(damaged)
    with pytest.raises(ValueError, match="do not fit 5 variables"):
        transition.predict(np.ones((9, 5)), np.arange(3, 9))
