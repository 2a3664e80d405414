"""`Cohort`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import linalg
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import covtide as ct
from covtide.cohort import borrowing
from covtide.matrices.explicit import Explicit

P, QUICK = 12, ct.ShrinkageCovariance()
CHAIN = np.asarray(ct.simulate.design("chain", P))
NAMES = [f"r{j}" for j in range(P)]


def draw(sigma, n, seed):
    return ct.simulate.series(sigma, n, 0.3, random_state=seed)


def stein(fitted, sigma):
    product = fitted.precision_ @ sigma
    return np.trace(product) - np.linalg.slogdet(product)[1] - len(sigma)


@pytest.fixture(scope="module")
def scans():
    return [draw(CHAIN, 50 + 5 * seed, seed) for seed in range(8)]


@pytest.fixture(scope="module")
def study(scans):
    return ct.Cohort(QUICK).fit(scans)


def test_the_ridge_and_the_units_solve_their_likelihood_equations(scans):
    sample = np.cov(scans[0].T)
    theta = borrowing.ridge_precisions(sample, np.eye(P), [0.7])[0]
    np.testing.assert_allclose(sample - np.linalg.inv(theta) + 0.7 * (theta - np.eye(P)), 0, atol=1e-10)
    np.testing.assert_allclose(borrowing.ridge_precisions(sample, CHAIN, [1e9])[0], np.linalg.inv(CHAIN), atol=1e-5)
    units = np.arange(1.0, P + 1)
    np.testing.assert_allclose(borrowing.fitted_units(CHAIN * np.outer(units, units), Explicit(CHAIN)), 1 / units)
    factors = borrowing.fitted_units(sample, Explicit(CHAIN))
    np.testing.assert_allclose(np.linalg.solve(CHAIN, sample * np.outer(factors, factors)).diagonal(), 1, atol=0.01)


def test_related_subjects_gain_and_unrelated_ones_do_not_lose(scans, study):
    alone = np.mean([stein(ct.ShrinkageCovariance().fit(scan), CHAIN) for scan in scans])
    assert np.mean([stein(each, CHAIN) for each in study.subjects_]) < alone / 2
    truths = [np.asarray(ct.simulate.design(name, P, random_state=0)) for name in ("chain", "er", "factor", "spatial")]
    rows = [draw(sigma, 200, seed) for seed, sigma in enumerate(truths)]
    together = sum(map(stein, ct.Cohort().fit(rows).subjects_, truths))
    assert together < 1.1 * sum(stein(ct.BestCovariance().fit(X), sigma) for X, sigma in zip(rows, truths, strict=True))


def test_a_long_record_outweighs_the_population(study):
    other = np.asarray(ct.simulate.design("er", P, random_state=0))
    assert stein(study.adapt(draw(other, 100_000, 0)), other) < 0.05 * stein(study.adapt(draw(other, 50, 0)), other)


def test_units_change_only_the_subject_that_has_them(scans, study):
    units = np.geomspace(1e-3, 1e4, P)
    scaled = ct.Cohort(QUICK).fit([scans[0] * units + 5, *scans[1:]])
    np.testing.assert_allclose(
        scaled.subjects_[0].covariance_ / np.outer(units, units), study.subjects_[0].covariance_, atol=1e-6
    )
    np.testing.assert_allclose(scaled.subjects_[1].covariance_, study.subjects_[1].covariance_, atol=1e-6)


def test_every_container_gives_the_same(scans):
    cube = np.array([scan[:50] for scan in scans[:3]])
    wanted = ct.Cohort(QUICK).fit_transform(cube)
    frames = {name: pd.DataFrame(scan, columns=NAMES) for name, scan in zip("abc", cube, strict=True)}
    long = pd.concat(frames)
    field = xr.DataArray(cube, {"subject": list("abc")}, ("subject", "time", "region"))
    for X, groups in [
        (frames | {"b": frames["b"].iloc[:, ::-1]}, None),
        (long, None),
        (long.droplevel(0).assign(who=np.repeat(list("abc"), 50)), "who"),
        (np.vstack(cube), np.repeat(list("abc"), 50)),
        (field, None),
    ]:
        found = ct.Cohort(QUICK).fit_transform(X, groups=groups)
        assert list(found.index) == list("abc")
        np.testing.assert_allclose(found, wanted, atol=1e-8)


def test_gaps_runs_and_confounds(scans, study):
    rng, tables, runs = np.random.default_rng(0), [], []
    for scan in scans:
        runs.append(np.arange(len(scan)) // 30 % 2)
        motion = rng.standard_normal(len(scan))
        rows = np.where(rng.random(scan.shape) < 0.05, np.nan, scan + 3 * motion[:, None] + 9 * runs[-1][:, None])
        tables.append(pd.DataFrame(rows, columns=NAMES).assign(motion=motion, run=runs[-1]))
    found = ct.Cohort(QUICK).fit(tables, groups="run", confounds=["motion"])
    losses = [np.mean([stein(each, CHAIN) for each in fit.subjects_]) for fit in (found, study)]
    assert losses[0] < 1.5 * losses[1]
    long = pd.concat(table.assign(who=k) for k, table in enumerate(tables))
    again = ct.Cohort(QUICK).fit(long, groups=["who", "run"], confounds=["motion"])
    np.testing.assert_allclose(again.subjects_[3].covariance_, found.subjects_[3].covariance_, atol=1e-8)


def test_filtered_subjects_stay_well_conditioned():
    problems = [ct.simulate.lifelike("filtered", seed, 100, 40) for seed in range(6)]
    study = ct.Cohort(QUICK).fit([each.rows for each in problems])
    assert "filtered_rows" in study.subjects_[0].settings_
    alone = ct.ShrinkageCovariance().fit(problems[0].rows)
    assert stein(study.subjects_[0], problems[0].covariance) < stein(alone, problems[0].covariance)


def test_subjects_share_a_graph_and_keep_their_strengths():
    links = np.eye(P, k=1) + np.eye(P, k=-1)
    rows = [draw(np.linalg.inv(np.eye(P) - size * links), 400, k) for k, size in enumerate([0.2, 0.45] * 3)]
    study = ct.Cohort(ct.GraphicalLasso()).fit(rows)
    assert np.count_nonzero(study.population_.precision_) < 4 * P
    for each, size in zip(study.subjects_, [0.2, 0.45] * 3, strict=True):
        np.testing.assert_array_equal(each.precision_ != 0, study.population_.precision_ != 0)
        assert np.diag(each.to_frame("partial-correlation"), 1).mean() == pytest.approx(size, abs=0.06)


def test_features_are_tangent_vectors_and_depend_on_no_other_new_subject(scans, study):
    features = study.transform(scans)
    spectrum = linalg.eigvalsh(study.subjects_[2].to_frame("correlation"), study.population_.to_frame("correlation"))
    assert np.linalg.norm(features[2]) == pytest.approx(np.linalg.norm(np.log(spectrum)))
    np.testing.assert_allclose(study.transform(scans[2:3])[0], features[2])
    assert len(study.get_feature_names_out()) == features.shape[1]
    wanted = study.subjects_[0].to_frame("partial-correlation").to_numpy()[np.triu_indices(P, 1)]
    np.testing.assert_allclose(study.transform(scans[:1], "partial-correlation")[0], wanted)


def test_a_pipeline_tells_groups_apart():
    labels = np.arange(12) % 2
    scans = [draw(CHAIN, 80, seed) for seed in range(12)]
    for scan in scans[1::2]:
        scan[:, 8] += scan[:, 0]
    assert cross_val_score(make_pipeline(ct.Cohort(QUICK), LogisticRegression()), scans, labels, cv=2).mean() > 0.9


def test_saving_and_threads_change_nothing(scans, study, tmp_path):
    ct.save(study, tmp_path / "study.covtide")
    np.testing.assert_array_equal(ct.load(tmp_path / "study.covtide").transform(scans), study.transform(scans))
    with ct.config(threads=3):
        np.testing.assert_allclose(ct.Cohort(QUICK).fit_transform(scans), study.transform(scans), atol=1e-9)


def test_errors_name_the_subject_and_the_variables(scans, study):
    frame = pd.DataFrame(scans[0], columns=NAMES)
    for other, message in [
        (frame.rename(columns={"r3": "new"}), r"subject 'b' lacks 'r3' and also has 'new'"),
        (frame.assign(r5=1.0), r"'r5' are constant or never observed in subject 'b'"),
        (scans[1][:, 1:], "subject 'b' has 11 and subject 'a' has 12"),
        (frame[:1], "Subject 'b': .* at least 2 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            ct.Cohort(QUICK).fit({"a": frame, "b": other})
    with pytest.raises(ValueError, match="the cohort has 12"):
        study.adapt(scans[0][:, 1:])
    with pytest.raises(ValueError, match="at least 2 subjects"):
        ct.Cohort().fit(scans[:1])
    with pytest.raises(ValueError, match="one table with groups"):
        ct.Cohort().fit(frame)
