import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

import covtide as ct
from covtide.families.taper import Taper
from covtide.families.tapering.geometry import DistanceMatrix, Points
from covtide.families.tapering.kernels import KERNELS
from covtide.moments.rows import RowMoments
from covtide.selection import losses

GASPARI_COHN = KERNELS["gaspari-cohn"]


def grid(*shape):
    return np.indices(shape).reshape(len(shape), -1).T.astype(float)


def test_gaspari_cohn_has_its_published_values():
    weights = GASPARI_COHN.weights(np.array([0, 0.5, 1, 1.5, 2, 3]), 2)
    np.testing.assert_allclose(weights, [1, 0.684896, 0.208333, 0.016493, 0, 0], atol=1e-6)


@pytest.mark.parametrize(("kernel", "least"), [("band", -0.727087), ("triangular", 0.136456)])
def test_least_eigenvalue_after_tapering_an_autoregression(kernel, least):
    line = Points.at(np.arange(10))
    tapered = line.taper(KERNELS[kernel], 1).matrix.toarray() * ct.simulate.ar1(10, 0.9)
    assert np.linalg.eigvalsh(tapered)[0] == pytest.approx(least, abs=1e-6)


@given(
    st.sampled_from(list(KERNELS)),
    st.integers(1, 4),
    st.floats(0.1, 12),
    st.sampled_from([None, 8]),
    st.integers(0, 99),
)
def test_a_taper_that_is_called_definite_is(kernel, dimensions, width, period, seed):
    points = Points.at(np.random.default_rng(seed).integers(8, size=(60, dimensions)), period)
    least = np.linalg.eigvalsh(points.taper(KERNELS[kernel], width).matrix.toarray())[0]
    assert least > -1e-10 or not points.is_definite(KERNELS[kernel], width)


@given(st.integers(1, 5), st.floats(0, 0.8), st.booleans(), st.sampled_from([1, 4]), st.integers(0, 99))
def test_cells_find_the_pairs_that_a_tree_finds(dimensions, radius, periodic, clustering, seed):
    coords = np.random.default_rng(seed).random((500, dimensions)) ** clustering
    coords[:10] = coords[10:20]
    tree = cKDTree(coords, boxsize=1 if periodic else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("covtide.cutoffs.MOST_CUBIC_PER_FOLD", 0)
        found = Points.at(coords, 1 if periodic else None).taper(KERNELS["band"], radius).matrix
    expected = tree.query_ball_point(coords, radius, return_sorted=True)
    assert [row.tolist() for row in np.split(found.indices, found.indptr[1:-1])] == expected.tolist()


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
def test_pieces_give_the_dense_product_exactly_symmetric(rng, shuffled, gaps):
    coords = rng.permutation(grid(110, 20)) if shuffled else grid(110, 20)
    rows, weights = rng.standard_normal((30, 2200)) + 5, rng.random(30)
    rows[rng.random(rows.shape) < 0.1 * gaps] = np.nan
    family = Taper(value=2.5, geometry=Points.at(coords, [np.inf, 20]), repair=None)
    with ct.config(threads=2, memory_limit="4MB"):
        values = family.estimate(RowMoments(rows, weights, gappy=gaps)).matrix.values
    distances = np.minimum.reduce([cdist(coords, coords + np.array([0, turn])) for turn in (-20, 0, 20)])
    expected = RowMoments(rows, weights, gappy=gaps).dense * GASPARI_COHN.weights(distances, 2.5)
    assert abs(values - sparse.csr_array(expected)).max() < 1e-13
    assert (values != values.T).nnz == 0


def test_a_variable_that_is_constant_in_a_fold_keeps_a_variance(rng):
    rows = rng.standard_normal((10, 500))
    rows[:, 7] = 3
    moments = RowMoments(rows, np.ones(10), floor=0.02)
    matrix = Taper(value=3, geometry=Points.at(np.arange(500))).estimate(moments).matrix
    np.testing.assert_allclose(matrix.diagonal(), np.maximum(rows.var(axis=0), 0.02))


def test_a_gappy_taper_is_definite(rng):
    rows = rng.standard_normal((12, 1)) + 0.1 * rng.standard_normal((12, 400))
    rows[rng.random(rows.shape) < 0.3] = np.nan
    moments = RowMoments(rows, np.ones(12), gappy=True)
    matrix = Taper(value=6, geometry=Points.at(np.arange(400))).estimate(moments).matrix
    assert np.linalg.eigvalsh(matrix.dense())[0] > 0
    np.testing.assert_allclose(matrix.diagonal(), np.nanvar(rows, axis=0))


@pytest.mark.parametrize(("kernel", "loss"), [*((kernel, "frobenius") for kernel in KERNELS), ("band", "l1")])
@pytest.mark.parametrize("scattered", [False, True])
def test_the_quick_curve_is_the_loss_of_each_estimate(rng, kernel, loss, scattered):
    coords = 5 * rng.random((25, 2)) if scattered else np.arange(25)
    train, test = (RowMoments(rng.standard_normal((20, 25)).cumsum(axis=1), np.ones(20)) for _ in range(2))
    family = Taper(geometry=Points.at(coords), kernel=kernel, repair=None)
    path = family.scorable_path(train, loss)
    slow = [losses.LOSSES[loss](recipe.estimate(train).matrix, test, train.scale) for recipe in path]
    np.testing.assert_allclose(
        family.path_losses(path, train, test, train.scale, loss), slow, rtol=1e-3 if scattered else 1e-9
    )


@pytest.mark.parametrize("kernel", ["gaspari-cohn", "exponential"])
@pytest.mark.parametrize("length", [1, 8])
def test_patches_give_about_the_curve_of_all_pairs(rng, monkeypatch, kernel, length):
    rows = ndimage.gaussian_filter(rng.standard_normal((60, 40, 40)), (0, length, length), mode="wrap").reshape(60, -1)
    train, test = RowMoments(rows[:40], np.ones(40)), RowMoments(rows[40:], np.ones(20))
    exact = Taper(geometry=Points.at(grid(40, 40), 40), kernel=kernel)
    path = exact.path(train)
    expected = exact.path_losses(path, train, test, train.scale, "frobenius")
    monkeypatch.setattr("covtide.cutoffs.MOST_CUBIC_PER_FOLD", 1000)
    sampled = Taper(geometry=Points.at(grid(40, 40), 40), kernel=kernel).path_losses(
        path, train, test, train.scale, "frobenius"
    )
    np.testing.assert_allclose(sampled, expected, rtol=0.15)
    assert expected[np.argmin(sampled)] < 1.01 * expected.min()


def test_remembered_tapers_cannot_be_changed_and_do_not_travel():
    line = Points.at(np.arange(50))
    bare = len(pickle.dumps(line))
    for _ in range(4):
        weights = line.taper(GASPARI_COHN, 5).matrix
        assert weights.diagonal().min() == 1
        weights.data[:] = 0
        weights.eliminate_zeros()
    assert len(pickle.dumps(line)) == bare


def test_infinite_distances_stay_apart_at_every_width(rng):
    distances = np.kron([[1, np.inf], [np.inf, 1]], np.ones((3, 3)))
    np.fill_diagonal(distances, 0)
    moments = RowMoments(rng.standard_normal((30, 6)), np.ones(30))
    for recipe in Taper(geometry=DistanceMatrix(distances)).path(moments):
        assert not recipe.estimate(moments).matrix.dense()[:3, 3:].any()
