import numpy as np
import pytest

import covtide as ct
from covtide import simulate
from covtide.studies import banding, convergence, spatial, spreading, validation


def test_figure_2_has_the_published_orderings_and_the_reference_optima():
    table = spatial.optima(10)
    assert table["weak_threshold"].tolist() == pytest.approx([0.1, 0.1067, 0.1221], abs=0.0015)
    assert table["strong_threshold"].tolist() == pytest.approx([0.1, 0.1144, 0.1286], abs=0.0015)
    assert table["D(0.3)"].tolist() == pytest.approx([0.0829, 0.0313, 0.0197], rel=0.04)
    for regime in spatial.ALPHAS:
        assert table[f"{regime}_risk"].is_monotonic_decreasing
    assert (table["strong_risk"] >= table["weak_risk"]).all()


def test_sample_eigenvalues_reach_the_edge_of_the_law():
    table = spreading.study(quick=True)[1]
    assert table["largest"].to_numpy() == pytest.approx(table["upper_edge"].to_numpy(), rel=0.15)


def test_banding_risk_is_that_of_plain_banding():
    table, curves = banding.risks(4, sizes=(10,))
    sigma, distance = simulate.ma1(10, 0.5), np.abs(np.subtract.outer(range(10), range(10)))
    samples = [np.cov(rows.T, bias=True) for rows in np.split(simulate.series(sigma, 400, random_state=0), 4)]
    plain = [np.mean([np.linalg.norm(S * (distance <= k) - sigma, 1) for S in samples]) for k in range(10)]
    assert curves.loc[curves["model"] == "MA 0.5", "true"].tolist() == pytest.approx(plain)
    assert table.set_index("model").loc[["MA 0.5", "FGN 0.5", "AR 0.9"], "chosen_band"].tolist() == [1, 0, 9]


def test_banding_mends_the_first_component():
    means = banding.first_component(5).groupby("estimate").mean()
    assert means.loc["sample", "cosine"] < 0.93 < 0.99 < means.loc["k = 2", "cosine"]
    assert means.loc["sample", "eigenvalue_error"] > means.loc["k = 2", "eigenvalue_error"] + 1


def test_error_falls_with_n_and_rises_with_memory():
    _, errors, slopes = convergence.study(quick=True)
    by_memory = errors.pivot(index=["method", "n"], columns="alpha", values="measured")
    assert (by_memory[1 / 8] > by_memory[1]).all()
    assert slopes["measured"].between(-1.2, -0.5).all()


@pytest.mark.parametrize("setup", validation.SETUPS)
def test_the_oracle_is_as_good_as_a_search_by_refitting(setup):
    sigma = simulate.ar1(20, 0.5)
    rows = simulate.series(sigma, 200, random_state=0)
    fitted = ct.ThresholdedCovariance(**validation.SETUPS[setup]).fit(rows)
    refits = [ct.ThresholdedCovariance(u, **validation.SETUPS[setup]).fit(rows) for u in np.linspace(0, 0.5, 60)]
    least = min(ct.norms.frobenius_loss(each, sigma) for each in [fitted, *refits])
    assert 0.85 * least < validation.oracle(fitted, rows, sigma)[1] < 1.02 * least  # it keeps the validated repair
