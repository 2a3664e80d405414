import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import covtide as ct
from covtide.norms import stein_loss
from covtide.time_varying import history
from covtide.time_varying.kernels import KERNELS

SAMPLE = ct.SampleCovariance()


def weighted(X, weights):
    weights = weights / weights.sum()
    deviations = X - weights @ X
    return deviations.T * weights @ deviations


def epanechnikov(offsets):
    return np.maximum(1 - np.asarray(offsets) ** 2, 0)


def mean_loss(model, truth, times):
    return np.mean([stein_loss(each.precision_, truth(t)) for t, each in zip(times, model.path(times), strict=True)])


def dated(X):
    return pd.DataFrame(X, pd.date_range("2020", periods=len(X)), [f"v{j}" for j in range(X.shape[1])])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("t", [5, 100, 199])
def test_given_settings_give_the_textbook_estimate(rng, t, causal):
    X, own = rng.standard_normal((200, 4)) + np.arange(200)[:, None] / 10, rng.uniform(0, 2, 200)
    own[[5, 50]] = 0
    weights = own * epanechnikov((np.arange(200) - t) / 40) * (np.arange(200) <= t if causal else 1)
    estimate = ct.TimeVarying(SAMPLE, bandwidth=40, causal=causal).fit(X, sample_weight=own).at(t)
    np.testing.assert_allclose(estimate.covariance_, weighted(X, weights), atol=1e-10)
    np.testing.assert_allclose(estimate.location_, weights @ X / weights.sum())


def test_a_path_of_graphs_equals_separate_weighted_fits():
    X = ct.simulate.changing("drift", 12, 400, random_state=0)[0]
    path = list(ct.TimeVarying(ct.GraphicalLasso(0.1), bandwidth=120).fit(X).path(range(150, 200)))
    alone = ct.GraphicalLasso(0.1).fit(X, sample_weight=epanechnikov((np.arange(400) - 199) / 120))
    assert 0 < len(alone.edges()) < 66
    np.testing.assert_allclose(path[-1].precision_, alone.precision_, atol=1e-3)


def test_local_linear_weights_remove_the_bias_at_the_ends_and_are_repaired(rng):
    X = rng.standard_normal((20_000, 2)) * np.sqrt(1 + np.arange(20_000)[:, None] / 2000)
    flat, tilted = (ct.TimeVarying(SAMPLE, bandwidth=8000, degree=d).fit(X).at(0).covariance_[0, 0] for d in (0, 1))
    assert flat > 2.3
    assert tilted == pytest.approx(1, abs=0.15)
    for inner in (SAMPLE, ct.GraphicalLasso(0.02)):
        for estimate in ct.TimeVarying(inner, bandwidth=12, degree=1).fit(rng.standard_normal((60, 8))).path([0, 59]):
            assert np.linalg.eigvalsh(estimate.covariance_)[0] > 0


def test_a_time_span_weighs_irregular_rows_by_their_times(rng):
    days = np.sort(rng.uniform(0, 300, 150)).round(3)
    frame = pd.DataFrame(rng.standard_normal((150, 3)), pd.Timestamp("2020") + pd.to_timedelta(days, "D"))
    model = ct.TimeVarying(SAMPLE, bandwidth="50D").fit(frame.sample(frac=1, random_state=0))
    expected = weighted(frame.to_numpy(), epanechnikov((days - 100) / 50))
    np.testing.assert_allclose(model.at(pd.Timestamp("2020") + pd.Timedelta(days=100)).covariance_, expected, atol=1e-7)
    np.testing.assert_array_equal(model.at(70).covariance_, model.at(frame.index[70]).covariance_)
    assert model.bandwidth_ == pd.Timedelta(days=50)


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2000-01", periods=60, freq="M"),
        pd.date_range("2000", periods=60, freq="MS", tz="Asia/Tokyo"),
        xr.date_range("2000", periods=60, freq="MS", calendar="noleap", use_cftime=True),
    ],
)
def test_any_calendar_can_be_asked_for_a_time(rng, index):
    field = xr.DataArray(rng.standard_normal((60, 3)), {"time": index}, ("time", "site"))
    model = ct.TimeVarying(SAMPLE, bandwidth="400D").fit(field)
    for t in ("2002-01", index[24]):
        np.testing.assert_array_equal(model.at(t).covariance_, model.at(24).covariance_)


def test_windows_stay_within_groups(rng):
    X, groups = rng.standard_normal((120, 3)), np.tile(["a", "b"], 60)
    X[1::2] *= 10
    model = ct.TimeVarying(SAMPLE, bandwidth=25).fit(X, groups=groups)
    np.testing.assert_allclose(model.at(118).covariance_, weighted(X[::2], epanechnikov((np.arange(60) - 59) / 25)))
    chosen = ct.TimeVarying(ct.ShrinkageCovariance()).fit(X, groups=groups)
    assert chosen.at(118).covariance_[0, 0] < 3 < 30 < chosen.at(1).covariance_[0, 0]


@pytest.mark.parametrize("causal", [False, True])
def test_short_groups_of_one_process_are_pooled(rng, causal):
    X = ct.simulate.series(ct.simulate.ar1(8, 0.5), 300, random_state=rng)
    model = ct.TimeVarying(ct.ShrinkageCovariance(), causal=causal).fit(X, groups=np.arange(300) // 12)
    assert model.at(299).effective_sample_size_ > 250 - 25  # each group's mean costs a row
    model.set_params(group_means=False).fit(X, groups=np.arange(300) // 12)
    assert model.at(299).effective_sample_size_ > 250


def test_graphs_alone_can_be_followed_and_threads_change_nothing():
    X = ct.simulate.changing("jump", 8, 400, random_state=0)[0]
    model = ct.TimeVarying(ct.NeighborhoodSelection()).fit(X)
    with ct.config(threads=1):
        edges = model.edge_history(150, n_edges=None)
    assert np.count_nonzero(edges.iloc[0]) < np.count_nonzero(edges.iloc[-1])
    with ct.config(threads=2):
        pd.testing.assert_frame_equal(model.edge_history(150, n_edges=None), edges, atol=1e-6)


def test_gaps_are_pairwise_and_a_variable_that_a_window_lacks_is_excluded(rng):
    X = rng.standard_normal((300, 4))
    X[rng.random(X.shape) < 0.1] = np.nan
    X[:150, 0], X[:150, 1] = np.nan, 3.0
    model = ct.TimeVarying(SAMPLE, bandwidth=50).fit(X)
    assert model.at(20).excluded_ == [0, 1]
    assert model.at(20).location_[1] == 3
    alone = SAMPLE.fit(X, sample_weight=epanechnikov((np.arange(300) - 250) / 50))
    np.testing.assert_allclose(model.at(250).covariance_, alone.covariance_, atol=1e-10)
    assert np.linalg.eigvalsh(ct.TimeVarying(ct.GraphicalLasso(), bandwidth=50).fit(X).at(20).precision_)[0] > 0


def test_wide_windows_stay_low_rank(rng):
    X = rng.standard_normal((40, 1200))
    estimate = ct.TimeVarying(ct.ShrinkageCovariance("linear", shrinkage=0.5), bandwidth=15).fit(X).at(20)
    alone = ct.ShrinkageCovariance("linear", shrinkage=0.5).fit(
        X, sample_weight=epanechnikov((np.arange(40) - 20) / 15)
    )
    assert estimate.matrix_.factors.shape[1] < 40
    np.testing.assert_allclose(estimate.solve(X[0]), alone.solve(X[0]), atol=1e-8)


@pytest.mark.parametrize("phi", [0.8, "mixed"])
def test_stationary_rows_get_the_static_estimate(phi):
    X = ct.simulate.series(ct.simulate.design("chain", 20), 1000, phi, random_state=1)
    model = ct.TimeVarying(ct.GraphicalLasso()).fit(X)
    assert model.bandwidth_ == np.inf
    np.testing.assert_allclose(model.at(17).precision_, ct.GraphicalLasso().fit(X).precision_)


def test_a_jump_ends_the_windows():
    X, truth = ct.simulate.changing("jump", 15, 1000, 0.5, random_state=0)
    model = ct.TimeVarying(ct.GraphicalLasso()).fit(dated(X))
    assert abs((model.changes_[0] - dated(X).index[400]).days) <= 5
    smooth = ct.TimeVarying(ct.GraphicalLasso(), jumps=False).fit(X)
    assert not len(smooth.changes_)
    assert mean_loss(model, truth, range(25, 1000, 50)) < 0.5 * mean_loss(smooth, truth, range(25, 1000, 50))
    assert stein_loss(model.forecast().precision_, truth(999)) < 0.3


def test_a_drifting_graph_is_shared_and_its_bandwidth_is_near_the_best():
    X, truth = ct.simulate.changing("drift", 30, 2000, random_state=0)
    model, times = ct.TimeVarying(ct.GraphicalLasso()).fit(X), range(100, 2000, 200)
    assert model.settings_["shared_graph"]
    found, real = model.at(1000).precision_ != 0, np.abs(np.linalg.inv(truth(1000))) > 1e-8
    assert (found != real).sum() < 0.15 * real.sum()
    fixed = [mean_loss(ct.TimeVarying(SAMPLE, bandwidth=h).fit(X), truth, times) for h in (400, 700, 1200)]
    assert mean_loss(model, truth, times) < 0.5 * min(fixed)
    assert {"bandwidth", "alpha", "loss"} <= set(model.selection_)


def test_variances_may_move_faster_than_correlations(rng):
    sigma = ct.simulate.design("factor", 12, rng)
    scales = np.exp(0.8 * np.sin(np.arange(1200)[:, None] / 25 + rng.uniform(0, 6, 12)))
    X = ct.simulate.series(sigma, 1200, random_state=rng) * scales
    losses = [
        mean_loss(
            ct.TimeVarying(ct.ShrinkageCovariance(), fast_variances=fast).fit(X),
            lambda t: sigma * np.outer(scales[t], scales[t]),
            range(30, 1200, 60),
        )
        for fast in ("auto", False)
    ]
    assert losses[0] < min(1.2, 0.9 * losses[1])


def test_a_moving_mean_and_wild_cells_are_not_taken_for_covariance(rng):
    sigma = ct.simulate.design("chain", 8)
    means = 5 * np.sin(np.arange(1000)[:, None] / 200 + np.arange(8))
    X = ct.simulate.series(sigma, 1000, 0.4, random_state=rng) + means
    X[[100, 510, 700], [0, 3, 5]] = 500
    estimate = ct.TimeVarying(ct.GraphicalLasso()).fit(X).at(500)
    assert stein_loss(estimate.precision_, sigma) < 0.15
    np.testing.assert_allclose(estimate.location_, means[500], atol=0.8)


def test_units_change_nothing():
    X = ct.simulate.changing("drift", 8, 400, 0.5, random_state=2)[0]
    units = 10.0 ** np.linspace(-6, 6, 8)
    plain, scaled = (ct.TimeVarying(ct.ShrinkageCovariance()).fit(rows).at(99) for rows in (X, (X + 50) * units))
    np.testing.assert_allclose(scaled.covariance_ / np.outer(units, units), plain.covariance_, atol=1e-6)


@pytest.mark.parametrize("t", [9, 31, 70, 127, 200])
@pytest.mark.parametrize("bandwidth", ["auto", 40])
def test_causal_estimates_ignore_later_rows(rng, t, bandwidth):
    X = ct.simulate.changing("jump", 7, 230, 0.6, random_state=3)[0] * np.exp(np.sin(np.arange(230) / 15))[:, None]
    X[:50, 5], X[:100, 6], X[150, 2] = np.nan, 1.0, np.nan
    other = X.copy()
    other[t + 1 :] = 1e6 * rng.standard_t(2, other[t + 1 :].shape)
    other[-1, 0] = np.nan
    model = ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=bandwidth, causal=True)
    estimates = [model.fit(X).at(t), model.fit(other).at(t), model.fit(X[: t + 1]).forecast()]
    for estimate in estimates[1:]:
        np.testing.assert_allclose(estimate.covariance_, estimates[0].covariance_, rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(estimate.location_, estimates[0].location_, rtol=1e-9)
    assert estimates[0].excluded_ == [5] * (t < 50) + [6] * (t < 100)


@given(
    st.sampled_from(list(KERNELS)),
    st.sampled_from([8, 70, np.inf, "30D"]),
    st.integers(0, 1),
    st.booleans(),
    st.lists(st.integers(1, 399), max_size=6, unique=True),
)
def test_a_stream_forecasts_as_the_batch_does(kernel, bandwidth, degree, causal, cuts):
    rng = np.random.default_rng(len(cuts))
    frame = dated(rng.standard_normal((400, 4)).cumsum(axis=0) / 5 + 1e4 + rng.standard_normal((400, 4)))
    frame.iloc[:200, 0], frame.iloc[300::9, 1], frame.iloc[:30, 2] = np.nan, np.nan, 2.0
    stream, batch = (
        ct.TimeVarying(
            ct.ShrinkageCovariance("linear"), bandwidth=bandwidth, kernel=kernel, degree=degree, causal=causal
        )
        for _ in range(2)
    )
    ends = sorted({1, *cuts})
    for start, stop in zip([0, *ends], [*ends, 400], strict=True):
        stream.partial_fit(frame[start:stop])
    expected = batch.fit(frame).forecast()
    np.testing.assert_allclose(stream.forecast().covariance_, expected.covariance_, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(stream.forecast().location_, expected.location_, rtol=1e-9)


@pytest.mark.parametrize("kernel", ["exponential", "epanechnikov"])
def test_a_stream_keeps_a_bounded_state(rng, kernel):
    model = ct.TimeVarying(ct.GraphicalLasso(0.2), bandwidth=100, kernel=kernel).fit(rng.standard_normal((300, 5)))
    sizes = [len(pickle.dumps(model.partial_fit(rng.standard_normal((500, 5))))) for _ in range(10)]
    assert max(sizes) < 1.01 * sizes[0]
    assert model.times_.tolist() == [5299]
    with pytest.raises(ValueError, match="only its latest"):
        model.at(5250)


def test_a_stream_that_tunes_itself_matches_the_batch():
    X = ct.simulate.changing("drift", 7, 150, random_state=0)[0]
    stream = ct.TimeVarying(ct.ShrinkageCovariance(), causal=True)
    for rows in np.array_split(X, 7):
        stream.partial_fit(rows)
    batch = ct.TimeVarying(ct.ShrinkageCovariance(), causal=True).fit(X)
    np.testing.assert_allclose(stream.forecast().covariance_, batch.forecast().covariance_)


@pytest.mark.parametrize("held", [10**6, 0])
def test_histories_agree_with_the_estimates(monkeypatch, held):
    monkeypatch.setattr(history, "_MOST_HELD", held)
    frame = dated(ct.simulate.changing("drift", 8, 300, random_state=0)[0])
    model = ct.TimeVarying(ct.GraphicalLasso(0.15), bandwidth=80).fit(frame)
    edges, last = model.edge_history(5, n_edges=None), model.at(-1)
    assert edges.index[[0, -1]].equals(frame.index[[0, -1]])
    expected = last.edges().set_index(["source", "target"]).weight
    np.testing.assert_allclose(edges.iloc[-1], expected.reindex(edges.columns, fill_value=0), atol=1e-3)
    assert model.edge_history(5, n_edges=3).columns.equals(edges.columns[:3])
    values = model.eigenvalue_history([299], 2).iloc[0]
    np.testing.assert_allclose(values, np.linalg.eigvalsh(last.covariance_)[:-3:-1])


def test_the_history_of_a_constant_covariance_repeats_its_one_estimate():
    rows = ct.simulate.series(ct.simulate.design("chain", 8), 300, random_state=0)
    model = ct.TimeVarying(ct.GraphicalLasso()).fit(rows)
    found, estimate = model.history(4, n_edges=None), model.at(0)
    assert model.at(-1).matrix_ is estimate.matrix_
    np.testing.assert_allclose(found.eigenvalues, [np.linalg.eigvalsh(estimate.covariance_)[:-4:-1]] * 4)
    np.testing.assert_allclose(found.edges, [estimate.edges().weight] * 4)
    np.testing.assert_allclose(found.summary["mean_variance"], estimate.covariance_.diagonal().mean())


def test_a_saved_model_gives_the_same_estimates(tmp_path):
    model = ct.TimeVarying(ct.GraphicalLasso()).fit(dated(ct.simulate.changing("drift", 10, 600, random_state=0)[0]))
    ct.save(model, tmp_path / "model")
    np.testing.assert_array_equal(ct.load(tmp_path / "model").at(50).precision_, model.at(50).precision_)


@pytest.mark.parametrize(
    "inner",
    [ct.Clime(), ct.ThresholdedCovariance(), ct.TaperedCovariance(), ct.FactorCovariance(), ct.CholeskyPrecision()],
    ids=lambda inner: type(inner).__name__,
)
def test_any_estimator_follows_a_change(rng, inner):
    X = np.r_[tuple(ct.simulate.series(ct.simulate.ar1(6, rho), 200, random_state=rng) for rho in (0.7, -0.7))]
    model = ct.TimeVarying(inner).fit(X)
    assert type(model.at(0)) is type(inner)
    assert model.at(80).covariance_[2, 3] > 0.3 > -0.3 > model.forecast().covariance_[2, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: ct.TimeVarying(bandwidth=0).fit(X), "bandwidth must"),
        (lambda X: ct.TimeVarying(bandwidth="wide").fit(X), "bandwidth must"),
        (lambda X: ct.TimeVarying(bandwidth="9D").fit(X.to_numpy()), "time index"),
        (lambda X: ct.TimeVarying(kernel="box").fit(X), "kernel must"),
        (lambda X: ct.TimeVarying(ct.GraphicalLasso(cv=3)).fit(X), "own blocks"),
        (lambda X: ct.TimeVarying(SAMPLE, bandwidth=9).fit(X).at(40), "below 40"),
        (lambda X: ct.TimeVarying(SAMPLE, bandwidth=9).fit(X).at("2030"), "forecast"),
        (lambda X: ct.TimeVarying(SAMPLE, causal=True).fit(X).at(0), "at least 2 rows"),
        (lambda X: ct.TimeVarying(SAMPLE, bandwidth=9).fit(X).partial_fit(X), "must come after"),
    ],
)
def test_bad_input_is_named(rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(dated(rng.standard_normal((40, 3))))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_is_a_scikit_learn_estimator():
    check_estimator(ct.TimeVarying(ct.ShrinkageCovariance()))
    with pytest.raises(NotFittedError):
        ct.TimeVarying().at(0)


def test_a_stream_may_go_on_in_another_time_zone(rng):
    frame = pd.DataFrame(rng.standard_normal((60, 3)), pd.date_range("2024", periods=60, tz="Europe/Paris"))
    same, other = (
        ct.TimeVarying(ct.SampleCovariance(), bandwidth="20D").partial_fit(frame[:40]).partial_fit(later).forecast()
        for later in (frame[40:], frame[40:].tz_convert("UTC"))
    )
    np.testing.assert_array_equal(same.covariance_, other.covariance_)
