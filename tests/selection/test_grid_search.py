import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from covtide.selection.folds import stratified_splits
from covtide.selection.search import grid_search


def test_pooled_scores_match_scikit_learn(rng):
    X, y, alphas = rng.normal(size=(41, 6)), rng.normal(size=41), (0.1, 10, 1000)
    splits = stratified_splits((y > 0).astype(int), 4)

    def predict(train, test):
        return np.array([Ridge(alpha).fit(X[train], y[train]).predict(X[test]) for alpha in alphas])

    expected = [np.mean((y - cross_val_predict(Ridge(alpha), X, y, cv=splits)) ** 2) for alpha in alphas]
    np.testing.assert_allclose(grid_search(predict, splits, lambda z, rows: np.mean((y[rows] - z) ** 2)), expected)


@pytest.mark.parametrize("seed", range(5))
def test_stratified_folds_share_each_class_evenly_and_never_hold_out_a_tiny_one(seed):
    rng = np.random.default_rng(seed)
    sizes = [3, *rng.integers(4, 30, 3)]
    classes = rng.permutation(np.repeat(np.arange(4), sizes))
    splits = stratified_splits(classes, 4)
    counts = np.array([np.bincount(classes[test], minlength=4) for _, test in splits])
    assert counts.sum(axis=0).tolist() == [0, *sizes[1:]] and np.ptp(counts, axis=0).max() <= 1
    assert all(sorted([*train, *test]) == list(range(len(classes))) for train, test in splits)
