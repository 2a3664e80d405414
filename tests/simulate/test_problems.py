import numpy as np
import pytest
from scipy import stats

from covtide import simulate


def lag_one(rows):
    return (rows[1:] * rows[:-1]).sum(axis=0) / (rows**2).sum(axis=0)


def test_designs_have_their_structure():
    for name, edges in [("chain", 59), ("er", 180)]:
        assert (np.abs(np.triu(np.linalg.inv(simulate.design(name, 60, 0)), 1)) > 1e-9).sum() == edges
    assert simulate.design("spatial", 60)[0, [1, 25, 26]] == pytest.approx(np.exp(-np.sqrt([1, 1, 2]) / 5))
    assert np.linalg.eigvalsh(simulate.design("factor", 60, 0))[-1] > 15


@pytest.mark.parametrize(("phi", "df"), [(0.0, None), (0.7, None), ("mixed", None), (0.5, 9)])
def test_series_have_the_true_covariance(phi, df):
    sigma = simulate.design("er", 10, 0)
    rows = simulate.series(sigma, 40_000, phi, df=df, random_state=1)
    assert rows.T @ rows / len(rows) == pytest.approx(sigma, abs=0.05)
    memory = [0] * 9 + [0.9] if phi == "mixed" else phi
    assert lag_one(rows @ np.linalg.eigh(sigma)[1]) == pytest.approx(memory, abs=0.02)


def test_heavy_series_are_multivariate_t():
    rows = simulate.series(np.eye(4), 5000, df=5, random_state=0)
    assert stats.kstest((rows**2).mean(axis=1) * 5 / 3, stats.f(4, 5).cdf).pvalue > 0.01


@pytest.mark.parametrize("kind", ["drift", "jump"])
def test_changing_rows_are_whitened_by_their_truth(kind):
    rows, truth = simulate.changing(kind, 8, 3000, random_state=0)
    white = np.array([np.linalg.solve(np.linalg.cholesky(truth(t)), row) for t, row in enumerate(rows)])
    assert white.T @ white / len(white) == pytest.approx(np.eye(8), abs=0.08)
    assert truth(0) == pytest.approx(simulate.design("chain", 8))
    assert np.abs(truth(2999) - truth(0)).max() > 0.3


def test_wide_chain_links_neighbours_within_blocks():
    correlation = np.corrcoef(simulate.wide_chain(23, 5000, 5, 0).T)
    assert (np.abs(np.triu(correlation, 1) - 0.6) < 0.05).sum() == 4 * 4 + 2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: simulate.design("ring", 5), "chain"),
        (lambda: simulate.series(np.eye(2), 5, 1.0), "phi"),
        (lambda: simulate.series(np.eye(2), 5, df=2), "df"),
        (lambda: simulate.series([[1, 2], [2, 1]], 5), "negative eigenvalue"),
        (lambda: simulate.series([[1, 0.5], [0, 1]], 5), "symmetric"),
        (lambda: simulate.changing("wobble", 5, 5), "drift"),
    ],
)
def test_bad_problems_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
