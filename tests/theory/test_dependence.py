import numpy as np
import pytest
from scipy.signal import lfilter

from covtide import simulate, theory

VAR = simulate.var1([[0.5, 0.2], [0, 0.3]])
DRIFT = simulate.varying_markov(lambda t: np.diag([1 + t, 2 - t]), lambda t: 0.7 * t)


def test_exact_reference_values():
    scalar = theory.linear_dependence(simulate.var1([[0.5]]), order=8)
    assert (scalar.theta[2, 0], scalar.tail[0]) == pytest.approx((0.632563, 5.060503), abs=1e-6)
    assert theory.linear_dependence(VAR).theta[2] == pytest.approx([0.419762, 0.127279], abs=1e-6)


@pytest.mark.parametrize(
    ("process", "order"),
    [
        (VAR, 2),
        (VAR, 4),
        (simulate.polynomial_memory(simulate.ar1(2, 0.5), 0.3, lags=20, df=9), 2),
        (simulate.varying_linear(lambda t: [np.eye(2), t * np.ones((2, 2))]), 2),
        (DRIFT, 2),
    ],
)
def test_coupling_agrees_with_the_exact_measure(process, order):
    times = [0, 0.5, 1]
    coupled = theory.coupled_dependence(process, order, 6, times, replicates=4000)
    assert coupled.theta == pytest.approx(theory.linear_dependence(process, order, 6, times).theta, rel=0.05, abs=1e-9)


def test_coupling_takes_any_function_and_the_worst_frozen_time():
    def simulator(noise, t):
        return lfilter([1], [1, -0.5 * t], noise[:, 0])

    measure = theory.coupled_dependence(simulator, lags=4, times=[0, 1], burn_in=20)
    assert measure.theta.ravel() == pytest.approx(np.sqrt(2) * 0.5 ** np.arange(5), rel=0.05)


def test_tail_sums_before_it_takes_the_maximum():
    assert theory.Dependence(np.array([[3.0, 0], [0, 2]]), 2).tail.tolist() == [3, 2]


@pytest.mark.parametrize("alpha", [0.125, 1.0])
def test_polynomial_memory_is_recovered(alpha):
    process = simulate.polynomial_memory(np.eye(2), alpha, lags=64)
    assert theory.coupled_dependence(process, replicates=100).alpha == pytest.approx(alpha, abs=0.01)


def test_contractions_decay_geometrically():
    measure = theory.coupled_dependence(simulate.iterated(lambda z, e: 0.8 * np.tanh(z) + e, 2, burn_in=30), lags=12)
    assert (measure.theta.max(axis=1) <= 1.05 * np.sqrt(2) * 0.8 ** np.arange(13)).all()
    assert measure.alpha == theory.linear_dependence(VAR, lags=20).alpha == np.inf
    assert theory.linear_dependence([np.eye(2)]).alpha == np.inf


def test_measures_that_do_not_exist_are_refused():
    heavy = simulate.var1([[0.5]], df=5)
    with pytest.raises(ValueError, match="moment to exist"):
        theory.coupled_dependence(heavy, order=8)
    for process in (heavy, simulate.arch([[1]])):
        with pytest.raises(ValueError, match="coupled_dependence"):
            theory.linear_dependence(process, order=4)
    with pytest.raises(ValueError, match="one row for each"):
        theory.coupled_dependence(lambda noise: noise[1:], replicates=2)
