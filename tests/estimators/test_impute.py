"""impute, against Gaussian conditioning written out, and through every container."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import covtide as ct
from covtide.fitting.filling.autoregressions import Autoregressions
from covtide.moments.series import ages_in

SIGMA = 0.7 ** np.abs(np.subtract.outer(range(6), range(6)))


def conditioned(sigma, mean, row):
    gaps = np.isnan(row)
    slopes = np.linalg.solve(sigma[np.ix_(~gaps, ~gaps)], sigma[~gaps]).T
    variances = sigma.diagonal() - np.einsum("jk,kj->j", slopes, sigma[~gaps])
    return mean + slopes @ (row - mean)[~gaps], np.sqrt(np.where(gaps, variances, 0))


def hide(rows, seed=0, share=0.2):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


@pytest.fixture(scope="module")
def frame():
    rows = ct.simulate.series(SIGMA, 150, 0.8, random_state=0) * np.arange(1, 7) + 5
    return pd.DataFrame(hide(rows), pd.date_range("2020", periods=150, name="day"), list("abcdef"))


@pytest.fixture(scope="module")
def fitted(frame):
    return ct.ShrinkageCovariance().fit(frame)


@pytest.mark.parametrize("estimator", [ct.SampleCovariance(), ct.GraphicalLasso(0.1), ct.FactorCovariance(2)], ids=repr)
def test_independent_rows_are_filled_one_by_one(estimator):
    rows = ct.simulate.series(SIGMA, 100, random_state=1) + 3
    fitted, gappy = estimator.fit(rows), hide(rows)
    gappy[7] = np.nan
    expected = [conditioned(fitted.covariance_, fitted.location_, row) for row in gappy]
    np.testing.assert_allclose(np.stack(fitted.impute(gappy, return_std=True), 1), expected, atol=1e-8)
    for row, wanted in list(zip(gappy, expected, strict=True))[:8]:
        np.testing.assert_allclose(fitted.impute(row, return_std=True), wanted, atol=1e-8)


@pytest.mark.parametrize("pattern", ["cells", "stretches", "rows"])
def test_neighbouring_times_come_near_the_true_model(pattern):
    n = 240
    rows = ct.simulate.series(SIGMA, n, 0.9, random_state=2)
    marks = hide(rows, 3)
    marks = {"cells": marks, "stretches": marks[: n // 4].repeat(4, axis=0), "rows": marks[:, :1]}[pattern]
    gappy = rows + 0 * marks
    gaps, joint = np.isnan(gappy), np.kron(linalg.toeplitz(0.9 ** np.arange(n)), SIGMA)
    best, best_std = (each.reshape(n, 6)[gaps] for each in conditioned(joint, np.zeros(6 * n), gappy.ravel()))
    fitted = ct.SampleCovariance().fit(ct.simulate.series(SIGMA, 3000, random_state=4))
    filled, std = fitted.impute(gappy, return_std=True)
    alone = fitted.set_params(independent=True).impute(gappy)
    error = np.linalg.norm((filled - rows)[gaps])
    assert error < 1.08 * np.linalg.norm(best - rows[gaps])
    assert error < 0.75 * np.linalg.norm((alone - rows)[gaps])
    assert np.mean(std[gaps]) == pytest.approx(np.mean(best_std), rel=0.15)
    assert np.array_equal(filled[~gaps], rows[~gaps]) and not std[~gaps].any()


def test_missing_rows_of_a_band_passed_series_are_recovered():
    spectrum = np.fft.rfft(ct.simulate.series(SIGMA, 400, random_state=6), axis=0)
    spectrum[60:] = 0
    rows = np.fft.irfft(spectrum, axis=0)
    gappy = rows + 0 * hide(rows[:, :1])
    filled, std = ct.SampleCovariance().fit(rows).impute(gappy, return_std=True)
    assert np.mean((np.abs(filled - rows) < 1.96 * std)[np.isnan(gappy)]) > 0.92
    assert np.std((filled - rows)[np.isnan(gappy)]) < 0.02 * rows.std()


@given(seed=st.integers(0, 99), n=st.integers(1, 40))
def test_autoregressions_against_dense_matrices(seed, n):
    rng = np.random.default_rng(seed)
    model = Autoregressions.fit(rng.standard_normal((60, 2)).cumsum(axis=0), rng.random((60, 2)) > 0.2, np.arange(60))
    runs, missing = np.cumsum(rng.random(n) < 0.1), rng.random((n, 2)) < 0.4
    precisions = np.array([model.solve(np.c_[unit, unit], ages_in(runs)) for unit in np.eye(n)]).T
    for precision, gaps, variances in zip(
        precisions, missing.T, model.variances(missing, ages_in(runs)).T, strict=True
    ):
        correlations = np.linalg.inv(precision)
        np.testing.assert_allclose(correlations.diagonal(), 1)
        np.testing.assert_allclose(correlations[runs[:, None] != runs], 0, atol=1e-9)
        np.testing.assert_allclose(variances[gaps], np.linalg.inv(precision[np.ix_(gaps, gaps)]).diagonal())
    chosen = missing[:, 0]
    values = rng.standard_normal((chosen.sum(), 2))
    expected = [np.linalg.solve(each[np.ix_(chosen, chosen)], b) for each, b in zip(precisions, values.T, strict=True)]
    np.testing.assert_allclose(model.covariance_of_rows(chosen, ages_in(runs))(values).T, expected)


def test_containers(frame, fitted, tmp_path):
    filled, std = fitted.impute(frame, return_std=True)
    assert filled.notna().all(axis=None) and filled.where(frame.notna()).equals(frame)
    shuffled = frame.sample(frac=1, random_state=0).iloc[:, ::-1]
    pd.testing.assert_frame_equal(fitted.impute(shuffled), filled.reindex_like(shuffled))
    pd.testing.assert_frame_equal(fitted.impute(frame.reset_index(), True)[1], std.reset_index())
    np.testing.assert_allclose(fitted.impute(frame.to_numpy()), filled)
    mixed = frame.astype({"a": "float32"}).assign(b=filled.b.astype(int))
    assert fitted.impute(mixed).dtypes.equals(mixed.dtypes)
    table = pl.from_pandas(frame.reset_index())
    assert fitted.impute(table).schema == table.schema
    np.testing.assert_allclose(fitted.impute(table).drop("day"), filled)
    ct.save(fitted, tmp_path / "fit.covtide")
    pd.testing.assert_frame_equal(ct.load(tmp_path / "fit.covtide").impute(frame), filled)
    units = 10.0 ** np.arange(-6, 6, 2)
    pd.testing.assert_frame_equal(ct.ShrinkageCovariance().fit(frame * units).impute(frame * units) / units, filled)


def test_fields(frame):
    values = np.c_[frame, np.full(150, np.nan), np.where(frame.a.isna(), np.nan, 7)].reshape(150, 2, 4)
    field = xr.DataArray(values, {"day": frame.index, "lat": [0.0, 5], "lon": [0.0, 5, 10, 15]}, attrs={"units": "K"})
    fitted = ct.SampleCovariance().fit(field)
    turned = field.transpose("lon", "day", "lat")[::-1].astype("float32")
    filled, std = fitted.impute(turned, return_std=True)
    xr.testing.assert_identical(filled.where(turned.notnull()), turned)
    assert filled.dtype == "float32" and (filled.sel(lat=5, lon=15) == 7).all() and not std.sel(lat=5, lon=15).any()
    assert filled.isnull().sum() == std.isnull().sum() == 150
    expected = ct.SampleCovariance().fit(frame).impute(frame)
    np.testing.assert_allclose(filled.sel(lat=0, lon=5), expected.b, rtol=1e-3)
    xr.testing.assert_allclose(fitted.impute({(0, 5): 9.0}), fitted.impute(xr.full_like(field[0, :1, 1:2], 9)))


def test_stress_test(frame, fitted):
    row = pd.Series({"e": -20.0, "b": 1.0})
    expected = conditioned(fitted.covariance_, fitted.location_, row.reindex(frame.columns).to_numpy())
    for form in (row, row.to_dict(), row.reindex(frame.columns)):
        filled, std = fitted.impute(form, return_std=True)
        assert filled.index.equals(frame.columns) and filled["e"] == -20
        np.testing.assert_allclose([filled, std], expected, atol=1e-10)
    local = ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=40).fit(frame).at(100)
    expected = conditioned(local.covariance_, local.location_, row.reindex(frame.columns).to_numpy())
    np.testing.assert_allclose(local.impute(row, return_std=True), expected, atol=1e-10)
    for wrong, message in [({"z": 1}, "'z'"), ({"a": np.inf}, "infinite at 'a'"), (frame[list("abcde")], "'f'")]:
        with pytest.raises(ValueError, match=message):
            fitted.impute(wrong)


def test_groups_and_confounds():
    rng, groups = np.random.default_rng(0), np.repeat(["x", "y"], 100)
    motion = rng.standard_normal(200)
    rows = ct.simulate.series(SIGMA, 200, random_state=5) + np.outer(groups == "y", 30 * (-1) ** np.arange(6))
    rows += np.outer(motion, [9, 0, -9, 0, 9, 0])
    gappy = pd.DataFrame(hide(rows), columns=list("abcdef")).assign(motion=motion)
    gappy.loc[3, ["a", "motion"]] = np.nan
    fitted = ct.SampleCovariance().fit(gappy, groups=groups, confounds="motion")
    filled, std = fitted.impute(gappy, return_std=True, groups=groups)
    assert filled.motion.equals(gappy.motion) and np.isnan(filled.a[3]) and np.isnan(std.a[3])
    scores = ((filled[std.columns] - rows) / std.where(std > 0)).to_numpy()
    assert np.nanstd(scores) == pytest.approx(1, abs=0.15) and np.nanmax(std) < 1.2
    unseen = gappy.assign(c=gappy.c.where(groups == "x"))
    fitted.fit(unseen, groups=groups, confounds="motion")
    assert fitted.impute(unseen, groups=groups).c[100:].notna().all()
