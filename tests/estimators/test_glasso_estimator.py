import numpy as np
import pytest
from sklearn.covariance import graphical_lasso

import covtide as ct
from covtide.norms import stein_loss


def rows_with(covariance):
    """Return rows whose sample covariance is exactly the given one."""
    root = np.linalg.cholesky(covariance).T * np.sqrt(len(covariance))
    return np.vstack([root, -root])


@pytest.fixture
def chain(rng):
    sigma = ct.simulate.design("chain", 30)
    return ct.simulate.series(sigma, 300, random_state=rng), sigma


def test_reference_values():
    rows = rows_with(0.5 ** np.abs(np.subtract.outer(range(3), range(3))))
    cells = [0, 0, 0, 1], [0, 1, 2, 1]
    full = ct.GraphicalLasso(0.1, penalize_diagonal=True, standardize=False).fit(rows).precision_
    np.testing.assert_allclose(full[cells], [1.047643, -0.379147, -0.004989, 1.184834], atol=2e-6)
    off_diagonal = ct.GraphicalLasso(0.1, standardize=False).fit(rows).precision_
    np.testing.assert_allclose(off_diagonal[cells], [1.190476, -0.476190, 0, 1.380952], atol=2e-6)
    scaled_back = ct.GraphicalLasso(0.1).fit(rows_with(np.array([[4.0, 3], [3, 9]]))).precision_
    np.testing.assert_allclose(scaled_back, [[0.297619, -0.079365], [-0.079365, 0.132275]], atol=2e-6)


def test_a_given_alpha_matches_scikit_learn_even_on_dependent_rows(rng):
    rows = 3 * ct.simulate.series(ct.simulate.design("er", 12, rng), 200, 0.7, df=4, random_state=rng)
    expected = graphical_lasso(np.cov(rows.T, bias=True), 0.9, tol=1e-10, enet_tol=1e-12, max_iter=1000)[1]
    np.testing.assert_allclose(ct.GraphicalLasso(0.9, standardize=False).fit(rows).precision_, expected, atol=1e-4)


def test_a_penalty_matrix_forces_zeros(chain):
    alpha = np.full((31, 31), 0.05)
    alpha[1, 2] = alpha[2, 1] = np.inf
    precision = ct.GraphicalLasso(alpha).fit(np.c_[np.ones(300), chain[0]]).precision_
    assert precision[1, 2] == 0 and precision[2, 3] < 0


@pytest.mark.parametrize("count", [0, 1, 29, 120])
def test_n_edges(chain, count):
    fitted = ct.GraphicalLasso(n_edges=count).fit(chain[0])
    assert len(fitted.edges()) == count == len(ct.GraphicalLasso(fitted.alpha_).fit(chain[0]).edges())


def test_refit_keeps_the_graph_and_undoes_shrinkage(chain):
    rows, sigma = chain
    plain, refitted = (ct.GraphicalLasso(0.25, refit=refit).fit(rows).precision_ for refit in (False, True))
    assert not refitted[plain == 0].any()
    assert stein_loss(refitted, sigma) < stein_loss(plain, sigma) / 3


@pytest.mark.parametrize("phi", [0, 0.8, "mixed"])
def test_defaults_recover_a_chain(phi, rng):
    sigma = ct.simulate.design("chain", 40)
    fitted = ct.GraphicalLasso().fit(ct.simulate.series(sigma, 400, phi, random_state=rng))
    steps = fitted.edges().target - fitted.edges().source
    assert (steps == 1).sum() == 39 and len(steps) <= 42
    assert stein_loss(fitted.precision_, sigma) < 0.5
    assert fitted.settings_["prewhiten"] == (phi == 0.8)
    assert fitted.selection_.set_index("loss").sort_index().alpha.iloc[0] == fitted.alpha_


def test_the_search_goes_as_far_as_it_gains(rng):
    rows = rng.standard_normal((2000, 2)) @ rng.standard_normal((2, 8)) + 0.03 * rng.standard_normal((2000, 8))
    fitted = ct.GraphicalLasso(refit=False).fit(rows)
    assert fitted.alpha_ < 1e-4
    assert fitted.score(rows) > ct.SampleCovariance().fit(rows).score(rows) - 0.02


def test_stocks(data):
    prices = ct.read(data / "huge_stockdata_prices.csv").iloc[:, :60]
    fitted = ct.GraphicalLasso().fit(ct.transform(prices, "log-returns"))
    assert len(fitted.edges()) > 100 and fitted.outliers_.value.min() < -0.6


@pytest.mark.parametrize("options", [{}, {"penalize_diagonal": True}, {"refit": True}])
def test_components_from_tiles_give_the_dense_answer(options, rng):
    rows = np.c_[ct.simulate.wide_chain(900, 300, 150, rng), rng.standard_normal((300, 20))]
    dense = ct.GraphicalLasso(0.3, **options).fit(rows)
    with ct.config(memory_limit=20_000_000):
        tiled = ct.GraphicalLasso(0.3, **options).fit(rows)
    assert tiled.settings_["largest_component"] == 150
    np.testing.assert_allclose(tiled.precision_, dense.precision_, atol=1e-3)
    assert tiled.score(rows) == pytest.approx(dense.score(rows))
