import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import kernels

from covtide import simulate, theory
from covtide.simulate.problems import DESIGNS


def test_arrow_eigenvalues():
    assert np.linalg.eigvalsh(simulate.arrow(5, 0.4)) == pytest.approx([0.2, 1, 1, 1, 1.8])


@pytest.mark.parametrize(
    ("hurst", "row"),
    [(0.7, [0.319508, 0.188753, 0.146173]), (0.9, [0.741101, 0.630135, 0.579293]), (0.5, [0, 0, 0]), (1, [1, 1, 1])],
)
def test_fractional_gaussian_noise(hurst, row):
    assert simulate.fractional_gaussian_noise(4, hurst)[0] == pytest.approx([1, *row], abs=1e-6)


def test_spatial_models_agree_with_scikit_learn():
    sites = simulate.uniform_sites(30, random_state=0)
    sites[1] = sites[0]
    for smoothness in (0.5, 1.5, 3.2):
        assert simulate.matern(sites, 2, smoothness) == pytest.approx(kernels.Matern(2, nu=smoothness)(sites))
    assert simulate.rational_quadratic(sites, 2, 4) == pytest.approx(kernels.RationalQuadratic(2, alpha=2)(sites))
    assert simulate.gamma_exponential(sites, 2, 2) == pytest.approx(kernels.RBF(np.sqrt(2))(sites))


@given(p=st.integers(1, 40), seed=st.integers(0, 99), level=st.floats(0.05, 0.95))
def test_every_model_is_a_covariance(p, seed, level):
    sites = simulate.uniform_sites(p, 3, seed)
    for sigma in [
        simulate.rational_quadratic(sites, 3 * level),
        simulate.gamma_exponential(sites, 2, 2 * level),
        simulate.matern(sites, 2, 40 * level),
        simulate.ar1(p, -level),
        simulate.ma1(p, level / 2),
        simulate.fractional_gaussian_noise(p, level),
        simulate.spiked(p, 1 + level),
        simulate.factor(p, [level], random_state=seed),
        simulate.arrow(p, level / np.sqrt(p)),
        simulate.hilbert_schmidt(simulate.ar1(p, level), random_state=seed),
        *(simulate.design(name, p, seed) for name in DESIGNS),
    ]:
        assert sigma.shape == (p, p)
        assert np.array_equal(sigma, sigma.T)
        assert np.linalg.eigvalsh(sigma)[0] > -1e-10


def test_sparse_factors_have_the_stated_spectrum_and_support():
    values, vectors = np.linalg.eigh(simulate.factor(30, [5, 2], 0.5, support=4, random_state=0))
    assert values[-3:] == pytest.approx([0.5, 2.5, 5.5])
    assert (np.abs(vectors[:, -2:]) > 1e-9).sum(axis=0).tolist() == [4, 4]


def test_hilbert_schmidt_term_keeps_its_size_and_stays_bandable():
    base = simulate.ar1(400, 0.5)
    sigma = simulate.hilbert_schmidt(base, size=2, decay=2, random_state=0)
    assert np.linalg.norm(sigma - base) == pytest.approx(2)
    assert theory.bandable_radius(sigma, 0.5)[1] < 1.1 * theory.bandable_radius(sigma[:100, :100], 0.5)[1]


@pytest.mark.parametrize(("kind", "edges"), [("random", 80), ("hub", 32), ("band", 77), ("scale-free", 39)])
def test_graphs_have_their_edges_and_unit_variances(kind, edges):
    precision = simulate.sparse_graph(40, kind, degree=4, random_state=0)
    assert np.count_nonzero(np.triu(precision, 1)) == edges
    assert np.diag(np.linalg.inv(precision)) == pytest.approx(1)
    assert np.linalg.eigvalsh(precision)[0] > 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: simulate.arrow(5, 0.5), "epsilon"),
        (lambda: simulate.ar1(5, 1), "rho"),
        (lambda: simulate.ma1(5, 0.6), "rho"),
        (lambda: simulate.ar1(0, 0.5), "p must"),
        (lambda: simulate.fractional_gaussian_noise(5, 1.1), "hurst"),
        (lambda: simulate.gamma_exponential([0, 1], 1, 2.5), "gamma"),
        (lambda: simulate.matern([0, np.nan], 1), "sites"),
        (lambda: simulate.spiked(1, [2, 3]), "spikes"),
        (lambda: simulate.factor(5, [1, 1], support=3), "at least 6"),
        (lambda: simulate.sparse_graph(5, "ring"), "scale-free"),
    ],
)
def test_impossible_models_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
