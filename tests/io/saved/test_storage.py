import datetime
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

import covtide as ct
from covtide.io.saved.document import Decoder, Encoder

ROWS = ct.simulate.series(ct.simulate.design("chain", 6), 120, 0.4, random_state=0)
FRAME = pd.DataFrame(ROWS, pd.date_range("2020-03-01", periods=120, tz="Europe/Paris"), ["=1+1", *"bcdeé"])
FIELD = xr.DataArray(
    ROWS.reshape(120, 2, 3),
    {"time": xr.date_range("2000", periods=120, calendar="noleap"), "lat": [0.0, 5.0], "lon": [1.0, 6.0, 11.0]},
    attrs={"units": "K"},
)
COVARIANCES = [
    *["BestCovariance", "SampleCovariance", "ThresholdedCovariance", "TaperedCovariance", "ShrinkageCovariance"],
    *["FactorCovariance", "GraphicalLasso", "Clime", "CholeskyPrecision", "VecchiaPrecision"],
]


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(fitted):
        ct.save(fitted, tmp_path / "fit.covtide")
        loaded = ct.load(tmp_path / "fit.covtide")
        assert type(loaded) is type(fitted)
        return loaded

    return reloaded


def round_trip(thing):
    encoder = Encoder()
    return Decoder(encoder.arrays.__getitem__)(json.loads(json.dumps(encoder(thing), allow_nan=False)))


@pytest.mark.parametrize("name", COVARIANCES)
def test_a_covariance_comes_back_the_same(reloaded, name):
    awkward = FRAME.assign(flat=1.0, never=np.nan)
    awkward.iloc[3, 1], awkward.iloc[50, 2] = np.nan, 90
    fitted = getattr(ct, name)().fit(awkward)
    loaded = reloaded(fitted)
    assert (loaded.get_params(), loaded.settings_, loaded.excluded_) == (
        fitted.get_params(),
        fitted.settings_,
        fitted.excluded_,
    )
    assert loaded.score(awkward) == fitted.score(awkward)
    for part in (lambda x: x.to_frame("precision"), lambda x: x.edges(), lambda x: x.selection_, lambda x: x.outliers_):
        pd.testing.assert_frame_equal(part(loaded), part(fitted), check_exact=True)


def started_filter():
    kalman = ct.EnsembleKalmanFilter(observe=np.arange(6), noise=1.0, period=6)
    kalman.update(ROWS[:10], ROWS[10])
    return kalman


LABELS = np.where(ROWS[:, 0] > 0, "up", "down")
OTHERS = {
    "neighbourhoods": (lambda: ct.NeighborhoodSelection().fit(FRAME), lambda fit: fit.edges()),
    "pc": (lambda: ct.PCAlgorithm().fit(FRAME), lambda fit: fit.edges()),
    "time-varying": (lambda: ct.TimeVarying().fit(FRAME), lambda fit: fit.at(FRAME.index[50]).covariance_),
    "streaming": (
        lambda: ct.TimeVarying(ct.GraphicalLasso(0.1), bandwidth=pd.Timedelta(days=30)).partial_fit(FRAME[:80]),
        lambda fit: fit.partial_fit(FRAME[80:]).forecast().covariance_,
    ),
    "eof": (lambda: ct.EOF(2, ct.TaperedCovariance()).fit(FIELD), lambda fit: fit.transform(FIELD) - fit.scores_),
    "sparse pca": (lambda: ct.SparsePCA(2).fit(FRAME), lambda fit: fit.transform(FRAME)),
    "supervised pca": (lambda: ct.SupervisedPCA().fit(FRAME, ROWS[:, 0]), lambda fit: fit.predict(FRAME)),
    "cca": (lambda: ct.CCA().fit(ROWS[:, :3], ROWS[:, 3:]), lambda fit: fit.transform(ROWS[:, :3])),
    "ica": (lambda: ct.ICA(2).fit(ROWS**3), lambda fit: fit.transform(ROWS)),
    "linear discriminant": (lambda: ct.LinearDiscriminant().fit(FRAME, LABELS), lambda fit: fit.predict_proba(FRAME)),
    "quadratic discriminant": (lambda: ct.QuadraticDiscriminant().fit(FRAME, LABELS), lambda fit: fit.predict(FRAME)),
    "kalman filter": (started_filter, lambda fit: fit.update(ROWS[20:30], ROWS[30])),
    "backtest": (lambda: ct.backtest(FRAME, ct.ShrinkageCovariance(), 60, 40), lambda result: result.weights),
}


@pytest.mark.parametrize("name", OTHERS)
def test_graphs_and_applications_carry_on_the_same(reloaded, name):
    make, use = OTHERS[name]
    fitted = make()
    np.testing.assert_array_equal(use(reloaded(fitted)), use(fitted))


def test_nested_estimators_splitters_and_grids(reloaded):
    fitted = ct.FactorCovariance(1, residual=ct.GraphicalLasso(), cv=TimeSeriesSplit(3, gap=2)).fit(FIELD)
    loaded = reloaded(fitted)
    xr.testing.assert_identical(loaded.to_xarray(), fitted.to_xarray())
    np.testing.assert_array_equal(clone(loaded).fit(FIELD).covariance_, fitted.covariance_)


def test_caches_are_left_out(tmp_path):
    fitted = ct.GraphicalLasso(0.1).fit(FRAME)
    ct.save(fitted, tmp_path / "before")
    assert fitted.covariance_.shape == fitted.precision_.shape
    ct.save(fitted, tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_a_users_function_is_named_and_not_stored(reloaded):
    fitted = ct.GraphicalLasso(0.1, loss=lambda *_: 0.0).fit(ROWS)
    with pytest.warns(UserWarning, match="not saved"):
        loaded = reloaded(fitted)
    np.testing.assert_array_equal(loaded.precision_, fitted.precision_)
    with pytest.raises(ValueError, match="not saved"):
        loaded.fit(ROWS)


@pytest.mark.parametrize(
    "index",
    [
        FRAME.index,
        FRAME.index.tz_convert(datetime.timezone(datetime.timedelta(hours=5.5))),
        pd.period_range("2020Q1", periods=3, freq="Q", name="quarter"),
        pd.timedelta_range("1s", periods=3, freq="720ms"),
        pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["x", None]),
        pd.Index([("a", 1), "b", 2.5, None, datetime.date(2020, 1, 1)], tupleize_cols=False),
        pd.CategoricalIndex(["u", "v", "u"], ordered=True),
        pd.interval_range(0, 3),
        pd.RangeIndex(2, 9, 3),
        FIELD.indexes["time"],
    ],
    ids=lambda index: type(index).__name__,
)
def test_labels(index):
    frame = pd.DataFrame({"label": index.to_flat_index(), "x": 1.5}, index)
    pd.testing.assert_frame_equal(round_trip(frame), frame, check_freq=index is FRAME.index)


def test_fields_and_generators():
    xr.testing.assert_identical(round_trip(FIELD), FIELD)
    for generator in (np.random.default_rng(1), np.random.RandomState(1)):
        assert round_trip(generator).random() == generator.random()


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner),
    )
)
def test_plain_values(thing):
    assert repr(round_trip(thing)) == repr(thing)


@pytest.fixture
def saved(tmp_path):
    ct.save(ct.GraphicalLasso(0.1).fit(FRAME), tmp_path / "fit.covtide")
    return tmp_path / "fit.covtide"


def test_damage_is_refused_or_harmless(saved, rng):
    whole, expected, refusals = saved.read_bytes(), ct.load(saved).to_frame(), 0
    for position in rng.integers(len(whole), size=60):
        for damaged in (whole[:position], whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :]):
            saved.write_bytes(damaged)
            try:
                pd.testing.assert_frame_equal(ct.load(saved).to_frame(), expected, check_exact=True)
            except ValueError as error:
                assert "damaged" in str(error)
                refusals += 1
    assert refusals > 90


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"format": 3, "covtide": "7.0"}, "covtide 7.0, which is newer"),
        ({"format": 1, "object": {"type": "object", "class": "Path", "state": {}}}, "'Path' is not a class"),
        ({"format": 2, "object": {"type": "object", "class": "Layout", "state": {}}}, "'object' is not a type"),
        ({"format": 2, "object": {"type": "matrix", "form": "Explicit"}}, "'Explicit' is not a form"),
        (
            {
                "format": 2,
                "object": {"type": "estimator", "class": "read", "parameters": {}, "output": 0, "results": 0},
            },
            "'read' is not a class",
        ),
        ({"format": 0, "object": None}, "no format 0"),
        ({"format": 1, "object": {"type": "splitter", "name": "GridSearchCV", "state": None}}, "not a splitter"),
    ],
)
def test_newer_files_and_foreign_classes_are_refused(tmp_path, contents, message):
    with zipfile.ZipFile(tmp_path / "x", "w") as archive:
        archive.writestr("covtide.json", json.dumps({"covtide": "0.1.0"} | contents))
    with pytest.raises(ValueError, match=message):
        ct.load(tmp_path / "x")


def test_saving_replaces_only_a_saved_fit(saved):
    fitted = ct.SampleCovariance().fit(ROWS)
    ct.save(fitted, saved)
    assert isinstance(ct.load(saved), ct.SampleCovariance)
    saved.write_text("my data")
    with pytest.raises(FileExistsError):
        ct.save(fitted, saved)
    assert [file.read_text() for file in saved.parent.iterdir()] == ["my data"]
