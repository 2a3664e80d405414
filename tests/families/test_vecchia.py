"""Vecchia's regressions, orderings and matrix form, against slow plain versions."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

import covtide as ct
from covtide.families.factor import Factor
from covtide.families.restoration import restored
from covtide.families.vecchia import Vecchia
from covtide.matrices.base import Matrix
from covtide.matrices.triangular import SparseCholesky
from covtide.moments.rows import RowMoments
from covtide.selection.losses import likelihood
from covtide.solvers.vecchia.likeness import LikenessOrdering
from covtide.solvers.vecchia.places import PlaceOrdering


def field(rng, n, side, mode=1.0):
    """A smooth field with a little noise, and one mode that spans it."""
    smooth = gaussian_filter(rng.standard_normal((n, side, side)), (0, 2, 2), mode="wrap")
    pattern = np.sin(np.linspace(0, np.pi, side))[:, None]
    values = smooth / smooth.std() + 0.1 * rng.standard_normal(smooth.shape)
    return xr.DataArray(values + mode * rng.standard_normal((n, 1, 1)) * pattern, dims=("time", "y", "x"))


def assert_nearest_earlier(ordering, distances, count):
    p = len(distances)
    assert sorted(ordering.order) == list(range(p))
    found = ordering.neighbors(np.arange(p), count)
    for rank, j in enumerate(ordering.order):
        earlier, own = ordering.order[:rank], found[j, : min(rank, count)]
        assert set(own) <= set(earlier) and len(set(own)) == len(own) and (found[j, len(own) :] == -1).all()
        np.testing.assert_allclose(distances[j, own], np.sort(distances[j, earlier])[:count], atol=1e-6)


def assert_maximin(order, distances):
    gaps = np.minimum.accumulate(distances[np.ix_(order, order)])
    for rank in range(1, len(order)):
        assert gaps[rank - 1, rank] >= gaps[rank - 1, rank:].max() - 1e-6


@given(
    p=st.integers(1, 150), axes=st.integers(1, 4), count=st.integers(0, 9), ties=st.booleans(), seed=st.integers(0, 99)
)
def test_orderings_are_maximin_and_find_the_nearest_earlier_points(p, axes, count, ties, seed):
    points = np.random.default_rng(seed).uniform(0, 4, (p, axes)).round(0 if ties else 9)
    distances = cdist(points, points)
    by_tiles = LikenessOrdering(lambda i, j: -distances[np.ix_(i, j)].astype(np.float32), p, count)
    for ordering in (PlaceOrdering(points), by_tiles):
        assert_maximin(ordering.order, distances)
        assert_nearest_earlier(ordering, distances, count)


def test_neighbours_from_tiles_are_exact_over_many_batches(rng):
    distances = cdist(*[rng.random((1100, 2))] * 2)
    ordering = LikenessOrdering(lambda i, j: -distances[np.ix_(i, j)].astype(np.float32), 1100, 5)
    assert_nearest_earlier(ordering, distances, 5)


def test_groups_find_nearly_as_good_neighbours_as_all_pairs(rng, monkeypatch):
    X = field(rng, 80, 45).values.reshape(80, -1)
    X[:, -900:] = X[:, -1:]  # exact copies, which no centre can split
    exact = ct.VecchiaPrecision(10, alpha=3).fit(X[:60])
    monkeypatch.setattr("covtide.cutoffs.MOST_PAIRED", 800)
    grouped = ct.VecchiaPrecision(10, alpha=3).fit(X[:60])
    ranks, neighbors = np.argsort(grouped.matrix_.order), grouped.matrix_.neighbors
    assert ((ranks[neighbors] < ranks[:, None]) | (neighbors < 0)).all()
    assert (np.diff(np.sort(neighbors[ranks >= 10])) > 0).all()
    assert grouped.score(X[60:]) > exact.score(X[60:]) - 0.03 * 45**2


@pytest.mark.parametrize("most_gathered", [0, 1500])
@pytest.mark.parametrize("placed", [True, False])
def test_the_textbook_estimate_is_least_squares_on_the_neighbours(placed, most_gathered, rng, monkeypatch):
    monkeypatch.setattr("covtide.solvers.vecchia.neighborhoods.MOST_GATHERED", most_gathered)
    X = rng.standard_normal((50, 70)) @ rng.standard_normal((70, 70)) * rng.uniform(0.1, 10, 70)
    fitted = ct.VecchiaPrecision(4, alpha=0, coords=rng.random((70, 2)) if placed else None).fit(X)
    X, root = X - X.mean(axis=0), np.eye(70)
    for j, near in enumerate(fitted.matrix_.neighbors):
        root[j, near[near >= 0]] = -np.linalg.lstsq(X[:, near[near >= 0]], X[:, j])[0]
        root[j] /= (X @ root[j]).std()
    np.testing.assert_allclose(fitted.matrix_.factor().toarray(), root, rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(fitted.sparse_precision_.toarray(), root.T @ root, rtol=1e-4, atol=1e-8)


def test_with_every_neighbour_it_is_the_sample_covariance(rng):
    X = rng.standard_normal((60, 12)) @ (np.eye(12) + 0.2)
    np.testing.assert_allclose(ct.VecchiaPrecision(99, alpha=0).fit(X).covariance_, np.cov(X.T, bias=True), atol=1e-5)


@pytest.mark.parametrize("most_gathered", [0, 1500])
def test_a_path_is_scored_as_its_estimates_would_be(most_gathered, rng, monkeypatch):
    monkeypatch.setattr("covtide.solvers.vecchia.neighborhoods.MOST_GATHERED", most_gathered)
    X = field(rng, 60, 9).values.reshape(60, -1)
    train = RowMoments(X[:40], np.ones(40))
    test, scale = RowMoments(X[40:], np.ones(20), train.location), X.std(axis=0)
    path = [Vecchia(value=m, alpha=2.0, inflation=inflation) for m in (0, 3, 10) for inflation in (1.0, 3.0)]
    expected = [likelihood(recipe.estimate(train).matrix, test, scale) for recipe in path]
    np.testing.assert_allclose(path[0].path_losses(path, train, test, scale, "likelihood"), expected)


def test_a_field_keeps_its_variances_and_mode_with_no_dense_matrix(rng, monkeypatch):
    X = field(rng, 80, 48)
    monkeypatch.setattr(Matrix, "dense", None)
    fitted = ct.VecchiaPrecision().fit(X[:60])
    rows = (X[:60] - X[:60].mean("time")).values.reshape(60, -1)
    np.testing.assert_allclose(fitted.matrix_.diagonal(), rows.var(axis=0), rtol=0.05)
    _, values, vectors = np.linalg.svd(rows, full_matrices=False)
    assert vectors[0] @ fitted.matrix_.dot(vectors[0]) == pytest.approx(values[0] ** 2 / 60, rel=0.15)
    assert fitted.score(X[60:]) > ct.ShrinkageCovariance().fit(X[:60]).score(X[60:]) + 48**2


@pytest.mark.parametrize("smooth", [True, False])
def test_a_sample_of_a_huge_field_picks_the_same_winner(smooth, rng, monkeypatch):
    X = field(rng, 40, 46)
    if not smooth:
        X[:] = rng.normal(size=X.shape) + np.tensordot(rng.normal(size=(40, 3)), rng.normal(size=(3, 46, 46)), 1)
    whole = ct.BestCovariance().fit(X).ranking_.set_index("candidate").loss.dropna()
    monkeypatch.setattr("covtide.cutoffs.MOST_CONTESTED", 2000)
    thinned = ct.BestCovariance().fit(X).ranking_.set_index("candidate").loss.dropna()
    assert whole.index[0] == thinned.index[0] and (whole.index[0] == "vecchia") == smooth
    assert 0 < abs(thinned["factor"] - whole["factor"]) < 0.05


def test_weak_modes_are_restored_beside_the_factors_that_are_held(rng, monkeypatch):
    monkeypatch.setattr("covtide.cutoffs.MOST_CUBIC_PER_FOLD", 10)
    loadings = rng.normal(size=(8, 1200)) * np.exp(rng.normal(size=(8, 1200))) * np.c_[[4, 4, 3, 3, 2, 2, 2, 2]]
    X = rng.normal(size=(60, 8)) @ loadings + 3 * rng.normal(size=(60, 1200))
    family = Factor(value=2, residual=Vecchia(value=5, alpha=1e4))
    moments = RowMoments(X, np.ones(60))
    matrix = restored(family, family.estimate(moments), moments).matrix.scaled(1 / moments.scale)
    values, vectors = moments.standardized.spectrum
    np.testing.assert_allclose((vectors[:, :4] * matrix.dot(vectors[:, :4])).sum(axis=0), values[:4], rtol=0.3)


def test_variances_beyond_the_exact_size_are_close(rng, monkeypatch):
    matrix = ct.VecchiaPrecision(20, alpha=3).fit(field(rng, 60, 48)).matrix_
    exact = matrix.scaled(np.ones(matrix.size)).diagonal()
    np.testing.assert_allclose(exact[::99], matrix.dot(np.eye(matrix.size)[:, ::99])[::99].diagonal())
    monkeypatch.setattr("covtide.cutoffs.MOST_EXACT_VARIANCES", 0)
    assert 0 < np.abs(matrix.diagonal() / exact - 1).max() < 0.001


def test_cells_that_hardly_vary_do_not_spoil_the_rest(rng):
    X = field(rng, 90, 16)
    thawing = X.copy()
    thawing[:45, :3] = 1e-3 * X[:45, :1, :1].values
    scores = [ct.VecchiaPrecision(cv=2).fit(each[:75]).score(X[75:]) / 16**2 for each in (X, thawing)]
    assert scores[1] > scores[0] - 0.7


def test_a_globe_wraps_around_and_its_levels_lie_apart(rng):
    coords = {"level": [850, 500], "lat": np.arange(-20.0, 21, 10), "lon": np.arange(0.0, 360, 10)}
    X = xr.DataArray(rng.standard_normal((30, 2, 5, 36)), dims=("time", *coords), coords=coords)
    neighbors = ct.VecchiaPrecision(4, alpha=1).fit(X).matrix_.neighbors
    own, near = np.arange(360)[:, None], np.where(neighbors < 0, np.arange(360)[:, None], neighbors)
    assert (np.abs(own % 36 - near % 36) == 35).any()
    assert 0.1 < np.mean(own // 180 != near // 180) < 0.6


def test_distances_give_what_their_points_give(rng):
    points = rng.random((60, 2))
    X = rng.multivariate_normal(np.zeros(60), np.exp(-3 * cdist(points, points)), 300)
    given = ({"coords": points}, {"coords": cdist(points, points), "metric": "precomputed"})
    a, b = (ct.VecchiaPrecision(**each).fit(X[:100]).score(X[100:]) / 60 for each in given)
    assert a == pytest.approx(b, abs=0.02)


def test_it_serves_under_factors_and_in_windows(rng, tmp_path):
    X = field(rng, 150, 7, mode=2).values.reshape(150, -1)
    vecchia = ct.VecchiaPrecision(coords=np.indices((7, 7)).reshape(2, -1).T)
    baseline = ct.FactorCovariance(1).fit(X[:120]).score(X[120:])
    assert ct.FactorCovariance(residual=vecchia).fit(X[:120]).score(X[120:]) > baseline + 49 / 2
    moving = ct.TimeVarying(vecchia, bandwidth=60).fit(X[:120])
    assert moving.at(119).score(X[120:]) > baseline + 49 / 2
    ct.save(moving, tmp_path / "moving.covtide")
    np.testing.assert_allclose(ct.load(tmp_path / "moving.covtide").at(50).covariance_, moving.at(50).covariance_)


def test_missing_values_cost_little(rng):
    X = field(rng, 100, 12)
    gappy = X.where(rng.random(X.shape) > 0.1)
    complete, holed = (ct.VecchiaPrecision().fit(each[:70]).score(X[70:]) / 144 for each in (X, gappy))
    assert holed > complete - 0.1


def test_with_gaps_its_loss_is_that_of_the_observed_cells(rng):
    X = rng.standard_normal((80, 30))
    X[rng.random(X.shape) < 0.3] = np.nan
    losses = ct.BestCovariance([ct.VecchiaPrecision(0), ct.FactorCovariance(0)]).fit(X).ranking_.loss
    assert losses[1] - losses[0] < 0.02


def test_the_factor_is_saved_as_it_is(rng, tmp_path):
    fitted = ct.VecchiaPrecision(5, alpha=1).fit(field(rng, 30, 8))
    ct.save(fitted, tmp_path / "field.covtide")
    loaded = ct.load(tmp_path / "field.covtide")
    assert isinstance(loaded.matrix_, SparseCholesky)
    assert np.array_equal(loaded.covariance_, fitted.covariance_)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_neighbors": 2.5}, "n_neighbors must be"),
        ({"alpha": -1}, "alpha must be"),
        ({"metric": "sphere"}, "needs coords"),
        ({"metric": "correlation", "coords": range(5)}, "uses no coords"),
        ({"coords": range(4)}, "coords has 4 rows"),
    ],
)
def test_bad_parameters_are_named(parameters, message, rng):
    with pytest.raises(ValueError, match=message):
        ct.VecchiaPrecision(**parameters).fit(rng.standard_normal((20, 5)))
