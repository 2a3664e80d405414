from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import covtide as ct
from covtide.data.table import ingest
from covtide.families.base import Estimate, Family
from covtide.families.factor import Factor
from covtide.families.glasso import Glasso
from covtide.matrices.explicit import Explicit
from covtide.preprocess.dependence import with_dependence
from covtide.selection.folds import blocked_splits, make_folds, shared_noise
from covtide.selection.losses import LOSSES, likelihood
from covtide.selection.search import Search
from covtide.solvers.errors import ConvergenceError


@given(n=st.integers(8, 200), lag=st.integers(0, 30), run_length=st.integers(5, 200))
def test_folds_are_contiguous_cover_all_rows_and_keep_their_distance(n, lag, run_length):
    rows = np.random.default_rng(0).standard_normal((n, 2))
    series = replace(ingest(rows, groups=np.arange(n) // run_length).series, decorrelation_lag=lag)
    splits, n = blocked_splits(series), series.shape[0]  # a run of one row is dropped
    np.testing.assert_array_equal(np.concatenate([test for _, test in splits]), np.arange(n))
    for train, test in splits:
        same_run = series.runs[train][:, None] == series.runs[test]
        assert np.abs(train[:, None] - test)[same_run].min(initial=n) > min(lag, n // 12)
        assert len(train) >= n // 2


@pytest.mark.parametrize(
    ("dynamics", "interleaved"), [("white", True), ("own_ar", True), ("garch", True), ("long_memory", False)]
)
def test_folds_for_a_graph_share_no_low_frequencies(dynamics, interleaved, rng):
    series = with_dependence(ingest(ct.simulate.cell("gaussian", dynamics, 30_000, 8, rng).rows).series)
    assert (shared_noise(series, 6) == 0) == interleaved
    for for_graph, expected in ((False, True), (True, interleaved)):
        assert all((np.ptp(test) > len(test)) == expected for _, test in blocked_splits(series, for_graph=for_graph))


def test_the_gap_follows_the_dependence(rng):
    fits = [
        ct.GraphicalLasso(prewhiten=False).fit(ct.simulate.series(np.eye(8), 900, phi, random_state=rng))
        for phi in (0, 0.9)
    ]
    assert fits[0].settings_["fold_gap"] == 0 and 10 < fits[1].settings_["fold_gap"] < 30


@dataclass(frozen=True, eq=False, kw_only=True)
class Diverging(Glasso):
    def _estimate(self, moments, start):
        if self.value < 0.2:
            raise ConvergenceError
        return super()._estimate(moments, start)


def test_a_fit_that_does_not_converge_is_recorded_and_cannot_win(rng):
    series = ingest(ct.simulate.series(ct.simulate.design("chain", 10), 300, random_state=rng)).series
    whole = series.moments()
    search = Search(whole, make_folds(series, blocked_splits(series), whole), likelihood, match_share=False)
    assert search.tune(Diverging()).family.value >= 0.2
    failed = [row for row in search.curve if row["alpha"] < 0.2]
    assert failed and all(row["loss"] == np.inf and row["note"] == "did not converge" for row in failed)


@pytest.mark.parametrize("n", [12, 90])
def test_losses_equal_their_definitions(n, rng):
    sigma, rows, scale = ct.simulate.design("chain", 6), rng.standard_normal((n, 6)), rng.uniform(1, 2, 6)
    sample = np.cov(rows.T, bias=True)
    error, weights = (sigma - sample) / np.outer(scale, scale), np.linalg.solve(sigma, np.ones(6))
    expected = {
        "likelihood": (np.trace(np.linalg.solve(sigma, sample)) + np.linalg.slogdet(sigma / scale**2)[1]) / 12,
        "frobenius": np.linalg.norm(error) ** 2 / 6,
        "spectral": np.linalg.norm(error, 2),
        "l1": np.linalg.norm(error, 1),
        "portfolio": np.log(np.std(rows @ weights / weights.sum())),
    }
    test = ingest(rows).series.moments()
    assert {name: loss(Explicit(sigma), test, scale) for name, loss in LOSSES.items()} == pytest.approx(expected)


def test_splitters_get_the_groups_only_if_they_use_them(rng, recwarn):
    rows, groups = rng.standard_normal((90, 5)), np.arange(90) // 30
    for cv in (GroupKFold(3), TimeSeriesSplit(3)):
        assert ct.GraphicalLasso(cv=cv).fit(rows, groups=groups).settings_["folds"] == 3
    assert not recwarn.list


def test_unrelated_persistent_series_rarely_get_any_edge(rng):
    fits = [ct.GraphicalLasso().fit(ct.simulate.series(np.eye(20), 200, 0.9, random_state=rng)) for _ in range(40)]
    assert sum(len(fitted.edges()) > 0 for fitted in fits) <= 1


@dataclass(frozen=True, eq=False, kw_only=True)
class RoundingOnly(Family):
    name, setting = "rounding", "step"

    def grid(self, moments):
        return range(4)

    def _estimate(self, moments, start):
        return Estimate(Explicit(np.eye(moments.size) * (1 - 1e-14 * self.value)))


def test_a_gain_at_the_level_of_rounding_keeps_the_simpler_setting(rng):
    series = ingest(rng.standard_normal((60, 3))).series
    whole = series.moments()
    search = Search(whole, make_folds(series, blocked_splits(series), whole), lambda matrix, *_: matrix.diagonal()[0])
    assert search.tune(RoundingOnly()).family.value == 0
    assert search.curve[-1]["loss"] < search.curve[0]["loss"]


@pytest.mark.parametrize("count", [7, 8])
def test_a_quick_search_strides_while_behind_and_still_finds_the_best_step(count, rng):
    class FromNone(Factor):
        def likely_step(self, path, moments):
            return 0

    rows = rng.standard_normal((400, count)) @ rng.standard_normal((count, 40)) + rng.standard_normal((400, 40))
    series = ingest(rows).series
    whole = series.moments()
    full, quick = (
        Search(whole, make_folds(series, blocked_splits(series), whole), likelihood, quick=True) for _ in "ab"
    )
    best = full.tune(FromNone())
    assert quick.tune(FromNone(), best.loss + 0.05).family.value == best.family.value == count
    assert len(quick.curve) < len(full.curve)
