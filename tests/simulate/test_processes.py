import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covtide import simulate

SIGMA = simulate.ar1(2, 0.6) * [[1, 2], [2, 4]]
TRANSITION = [[0.5, 0.2], [0, 0.3]]
COEFFICIENTS = np.random.default_rng(0).normal(size=(4, 2, 3))


def drifting(t):
    return np.array([[1 + t, 0.9 - 1.8 * t], [0.9 - 1.8 * t, 1]])


PROCESSES = {
    "var1": simulate.var1(TRANSITION, SIGMA),
    "var1, slow": simulate.var1(0.999 * np.eye(2)),
    "var1, heavy": simulate.var1(TRANSITION, df=7),
    "linear": simulate.linear(COEFFICIENTS),
    "polynomial": simulate.polynomial_memory(SIGMA, 0.125, lags=50, df=9),
    "arch": simulate.arch(SIGMA, 0.2),
    "folded": simulate.folded(SIGMA, 0.8),
    "modulated": simulate.modulated(drifting, simulate.polynomial_memory(np.eye(2), 1, lags=20)),
    "varying linear": simulate.varying_linear(lambda t: COEFFICIENTS * np.array([1, t, -t, t * t])[:, None, None]),
    "varying markov": simulate.varying_markov(drifting, lambda t: 0.8 - t, df=9),
}


def test_var1_covariance():
    assert simulate.var1(TRANSITION).covariance()[np.triu_indices(2)] == pytest.approx(
        [1.412627, 0.077569, 1.098901], abs=1e-6
    )


@pytest.mark.parametrize("name", PROCESSES)
def test_moments_match_the_truth_within_monte_carlo_error(name):
    process, runs, times = PROCESSES[name], 8000, np.array([0.2, 0.5, 1.0])
    noise = simulate.innovations(runs * (process.burn_in + 3), process.inputs, df=process.df, random_state=0)
    rows = process.respond(noise.reshape(runs, -1, process.inputs), times)
    assert (np.abs(rows.mean(axis=0)) < 4 * rows.std(axis=0) / np.sqrt(runs)).all()
    products = rows[..., None] * rows[..., None, :]
    error = products.mean(axis=0) - [process.covariance(t) for t in times]
    assert (np.abs(error) < 4 * products.std(axis=0) / np.sqrt(runs)).all()


@pytest.mark.parametrize("name", PROCESSES)
def test_samples_are_seeded(name):
    first, again, other = (PROCESSES[name].sample(7, seed) for seed in (0, 0, 1))
    assert first.shape == (7, 2)
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


@given(n=st.integers(1, 70), lags=st.integers(1, 70), alpha=st.floats(0.05, 3))
def test_fft_equals_direct_convolution(n, lags, alpha):
    process = simulate.polynomial_memory(SIGMA, alpha, lags)
    coefficients = np.array([process.coefficient(m, 0) for m in range(lags)])
    noise = simulate.innovations(n + lags - 1, 2, random_state=0)
    direct = np.array([sum(coefficients[m] @ noise[i + lags - 1 - m] for m in range(lags)) for i in range(n)])
    for twin in (process, simulate.linear(coefficients), simulate.varying_linear(lambda t: coefficients)):
        assert twin.sample(n, 0) == pytest.approx(direct)
        assert twin.covariance(0.3) == pytest.approx(SIGMA)


def test_arch_rows_are_uncorrelated_but_cluster():
    rows = simulate.arch([[1]], 0.3).sample(20_000, 0).ravel()
    assert np.corrcoef(rows[1:], rows[:-1])[0, 1] == pytest.approx(0, abs=0.03)
    assert np.corrcoef(rows[1:] ** 2, rows[:-1] ** 2)[0, 1] == pytest.approx(0.3, abs=0.06)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: simulate.var1([[1.0]]), "spectral radius"),
        (lambda: simulate.var1(TRANSITION, np.eye(3)), "agree"),
        (lambda: simulate.linear(np.eye(2)), "lags × p × inputs"),
        (lambda: simulate.polynomial_memory(SIGMA, 0), "alpha"),
        (lambda: simulate.iterated(lambda z, e: 100 * z + e, 1).sample(5), "diverged"),
        (lambda: simulate.iterated(lambda z, e: e, 1).covariance(), "closed-form"),
        (lambda: simulate.modulated(drifting).covariance(), "give a time"),
        (lambda: simulate.modulated(drifting, simulate.var1(TRANSITION)), "identity"),
        (lambda: simulate.varying_markov(drifting, lambda t: t), "phi"),
    ],
)
def test_bad_processes_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
