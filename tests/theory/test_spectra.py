import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from covtide import simulate, theory


def test_reference_values():
    law = theory.MarchenkoPastur(0.25)
    assert (*law.edges, law.density(1), law.cdf(1)) == pytest.approx((0.25, 2.25, 0.616404, 0.553390), abs=1e-6)
    assert theory.spike_limits(3, 0.25) == pytest.approx((3.375, 0.833333), abs=1e-6)


@pytest.mark.parametrize("ratio", [0.25, 1, 2])
def test_law_matches_its_density_and_a_sample(ratio, rng):
    law, n = theory.MarchenkoPastur(ratio), 200
    assert law.cdf(1.5) == pytest.approx(law.atom + quad(law.density, law.edges[0], 1.5)[0])
    assert law.cdf([-1, 0, 10]) == pytest.approx([0, law.atom, 1])
    rows = rng.standard_normal((n, int(ratio * n)))
    points = np.linspace(0.01, 6, 30)
    observed = (np.linalg.eigvalsh(rows.T @ rows / n)[:, None] <= points).mean(axis=0)
    assert observed == pytest.approx(law.cdf(points), abs=0.04)


@pytest.mark.parametrize("spike", [1.1, 3])
def test_spike_limits_match_a_sample(spike):
    rows = simulate.series(simulate.spiked(400, spike), 1600, random_state=0)
    values, vectors = np.linalg.eigh(rows.T @ rows / 1600)
    assert (values[-1], vectors[0, -1] ** 2) == pytest.approx(theory.spike_limits(spike, 0.25), rel=0.07, abs=0.04)


@given(seed=st.integers(0, 99), size=st.floats(1e-4, 0.3))
def test_perturbation_bounds_hold(seed, size):
    sigma = simulate.design("factor", 6, seed)
    error = size * simulate.design("er", 6, seed) - size * np.eye(6)
    bounds = theory.perturbation_bounds(sigma, np.linalg.norm(error, 2))
    (values, vectors), (moved_values, moved_vectors) = np.linalg.eigh(sigma), np.linalg.eigh(sigma + error)
    cosine = np.minimum(np.abs((vectors * moved_vectors).sum(axis=0)), 1)[::-1]
    assert np.abs(values - moved_values).max() <= bounds.eigenvalue
    assert (np.sqrt(1 - cosine**2) <= bounds.sine).all()
    assert (np.sqrt(2 - 2 * cosine) <= bounds.distance).all()
