from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from covtide import simulate, theory

close = partial(pytest.approx, rel=6e-6)
SIGMA = simulate.ar1(200, 0.5)


@pytest.mark.parametrize(
    ("alpha", "name", "values"),
    [
        (1, "weak", [1.11111e-5, 1.23410e-5, 1.23410e-5, 0.302206, 0.0316228, 0.1]),
        (1 / 4, "boundary", [0.0230137, 0.197611, 0.00111111, 1.230595, 0.213333, 0.460517]),
        (1 / 8, "strong", [1.11111e-4, 0.00319952, 0.00111111, 0.463329, 0.0562341, 0.158489]),
    ],
)
def test_rate_functions(alpha, name, values):
    regime = theory.Regime(100, 4, alpha)
    terms = [regime.heavy_term(0.3), regime.gaussian_term(0.3), regime.capped_gaussian_term(0.3)]
    assert regime.name == name
    assert [*terms, regime.crossover(), regime.heavy_scale, regime.gaussian_scale] == close(values)


def test_crossover_is_the_larger_root_or_missing():
    assert theory.Regime(100, 3, 1 / 6).crossover() == close(0.724239)  # 1/6 and 1/2 − 1/3 differ by rounding
    assert np.isnan(theory.Regime(100, 2.1).crossover())


def test_tail_probability():
    chances = theory.Regime(100, 4).tail_probability([0, 0.3])
    assert chances == close([1, 1e-6 / 0.3**4 + np.exp(-9)])


@pytest.mark.parametrize(
    ("alpha", "rates", "optimum"),
    [(1, (0.00219256, 4.908591), (0.193202, 0.00113244)), (1 / 8, (0.00328022, 11.971865), (0.243820, 0.00168214))],
)
def test_risk_rates_and_optimal_threshold(alpha, rates, optimum):
    assert [rate(SIGMA, 0.3, 100, 4, alpha) for rate in (theory.frobenius_rate, theory.spectral_rate)] == close(rates)
    best = theory.optimal_threshold(SIGMA, 100, 4, alpha)
    assert (best.threshold, best.risk) == close(optimum)


def test_precision_optimum():
    precision = np.linalg.inv(SIGMA)
    best = theory.optimal_precision_threshold(precision, 100, 4, 1)
    assert (best.threshold, best.risk) == close((0.209941, 0.000658925))
    assert 2 * best.risk < theory.precision_rate(precision, best.threshold, 100, 4) < 3 * best.risk


def test_all_four_cases_occur():
    problems = [(sparse.eye_array(10**5), 10), (sparse.eye_array(10**5), 100), (SIGMA, 100), (np.ones((5, 5)), 100)]
    assert [theory.optimal_threshold(sigma, n, 4).case for sigma, n in problems] == ["i", "ii", "iii", "iv"]
    assert theory.frobenius_rate(SIGMA, 0, 100, 4) == 0.01


@pytest.mark.filterwarnings("error")
@given(n=st.floats(3, 1e12), q=st.floats(2.01, 500), alpha=st.floats(0.001, 2))
def test_optimum_is_within_a_constant_of_the_least_rate(n, q, alpha):
    sigma = simulate.ar1(30, 0.3)
    best = theory.optimal_threshold(sigma, n, q, alpha)
    least = min(theory.frobenius_rate(sigma, u, n, q, alpha) for u in np.geomspace(n**-0.5, 2, 25))
    assert best.threshold >= n**-0.5
    assert 0 < best.risk <= 1.37 * least


def test_time_varying_rate_is_that_of_the_window_plus_bias():
    matrices = [np.eye(200), SIGMA]
    assert theory.time_varying_rate(matrices, 0.3, 1000, 4, 0.1) == close(0.00219256 + 1e-4)
    best = theory.optimal_time_varying_threshold([np.linalg.inv(SIGMA)], 1000, 4, 0.1, precision=True)
    assert (best.threshold, best.risk) == close((0.209941, 0.000658925 + 1e-4))


def test_weak_class_closed_forms():
    found = [theory.weak_class_optimum(size, 1, 100, 4, solve=solve) for size in (100, 1e5) for solve in (False, True)]
    assert [best.threshold for best in found] == close([0.157636, 0.177544, 0.464159, 0.464159])
    assert [best.case for best in found] == ["iii", "iii", "ii", "ii"]


@pytest.mark.parametrize("optimum", [theory.weak_class_optimum, theory.log_class_optimum])
@pytest.mark.parametrize(("dimension", "case"), [(2e12, "i"), (1e10, "ii"), (1e4, "iii"), (1, "iv")])
def test_closed_forms_are_near_the_solved_balance(optimum, dimension, case):
    closed, solved = (optimum(dimension, 1, 10_000, 4, solve=solve) for solve in (False, True))
    assert closed.case == solved.case == case
    assert closed.threshold == pytest.approx(solved.threshold, rel=0.3)
    assert 1 / 3 < closed.risk / solved.risk < 3


def test_log_class_is_real_where_log_eta_is_negative():
    best = theory.log_class_optimum(0.75 * np.log(100), 1, 100, 4)
    assert (best.case, best.threshold) == ("iii", close(np.sqrt(np.log(2.75) / 100)))


def test_strong_class():
    best = theory.strong_class_optimum(3, 0.5, 100, 200, 4)
    assert best.candidates == close((0.192324, 0.230181, 0.164414))
    assert best.risk == close(3 * 0.230181**0.5)
    assert best.risk < theory.thresholding_rate(100, 200, 0.5, 3, q=4).risk == close(3 * 2**0.25)
    wide = theory.strong_class_optimum(1e3, 0.5, 1e6, 1e12, 4)
    assert 1e6 ** np.array(theory.strong_class_exponents(0.25, 2, 0.5, 4)) == close([wide.threshold, wide.risk])


@pytest.mark.parametrize(("dimension", "case"), [(None, "iv"), (1e14, "ii")])
def test_bandwidth_balances_bias_against_the_risk_in_its_window(dimension, case):
    bandwidth, risk = theory.bandwidth_rate(1e9, 4, dimension, r=1)
    window = theory.weak_class_optimum(dimension or 1, 1, 1e9 * bandwidth, 4)
    assert (window.case, window.risk / risk) == (case, close(1))


def test_spatial_class_gives_the_order_of_the_radius():
    for p, scale in [(200, 1), (800, 1), (800, 0.5)]:
        r, radius = theory.spatial_class(p, scale, decay=4)
        sigma = simulate.rational_quadratic(simulate.uniform_sites(p, 2, 0), scale)
        assert 6 < theory.weak_radius(sigma, r) / radius < 4 * np.pi


def test_rates_for_independent_rows():
    n, p = 400, np.exp(4)  # log p/n = 0.01
    assert theory.banding_rate(n, p, 1) == close((10**0.5, 0.1**0.5))
    assert theory.thresholding_rate(n, p, 0.5) == close((0.1, 0.1**0.5))
    assert theory.spice_rate(n, p, 25) == close((0.1, 0.5))
    assert theory.spice_rate(100, 1e4, 1e4, q=4) == close((0.1**0.5, 1000**0.5))
    assert theory.clime_rate(n, p, 0, 3, 2) == close((0.2, 0.48))
    assert theory.ravikumar_rate(100, 100, 300, 4, tau=3) == close(0.4)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: theory.optimal_threshold(SIGMA, 100, 2, 1), "q must"),
        (lambda: theory.optimal_threshold(SIGMA, 1, 4, 1), "n must"),
        (lambda: theory.optimal_threshold(SIGMA, 100, 4, 0), "alpha must"),
        (lambda: theory.optimal_threshold(np.zeros((2, 2)), 100, 4), "zero"),
        (lambda: theory.time_varying_rate([SIGMA], 0.1, 100, 4, 20), "share of the sample"),
        (lambda: theory.weak_class_optimum(10, 2, 100, 4), "r must"),
        (lambda: theory.banding_rate(100, 1, 1), "p must"),
    ],
)
def test_input_outside_the_theory_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
