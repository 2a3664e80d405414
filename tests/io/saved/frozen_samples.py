"""The fits that are kept in frozen/, and what is asked of each.

`python tests/io/frozen_samples.py` writes the files that are missing for the current format. It rewrites none.
"""

import dataclasses
import json
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse, special
from sklearn.base import BaseEstimator
from sklearn.model_selection import TimeSeriesSplit

import covtide as ct

FOLDER = Path(__file__).parent / "frozen"


def noise(n, p):
    """Return nearly normal rows from a formula, which no change to a random generator can alter."""
    return special.ndtri(((np.arange(1, n * p + 1) ** 3 % 10007) + 0.5) / 10007).reshape(n, p)


def chain(n, p, link=0.7):
    """Return rows in which each variable follows the one before, by a `link` that may differ from row to row."""
    rows = noise(n, p)
    for j in range(1, p):
        rows[:, j] += link * rows[:, j - 1]
    return rows


def dated(rows):
    return pd.DataFrame(
        rows, pd.date_range("2020-03-01", periods=len(rows), tz="Europe/Paris"), [*"abcdefé"][: rows.shape[1]]
    )


ROWS = chain(80, 4)
FRAME = dated(ROWS)
AWKWARD = FRAME.assign(flat=1.0, never=np.nan)
AWKWARD.iloc[3, 1], AWKWARD.iloc[50, 2] = np.nan, 90
FIELD = xr.DataArray(
    chain(80, 6).reshape(80, 2, 3),
    {"time": xr.date_range("2000", periods=80, calendar="noleap"), "lat": [0.0, 60.0], "lon": [0.0, 5.0, 10.0]},
).where(lambda field: (field.lat > 0) | (field.lon > 0))
FIELDS = {"sea": FIELD, "air": FIELD[:, 1] ** 3}
DRIFTING = dated(chain(160, 4, np.linspace(-1.5, 1.5, 160)))
JUMPING = dated(chain(160, 4, np.repeat([-1.5, 1.5], 80)))
SWELLING = chain(400, 4) * np.exp(np.sin(np.arange(400) / 15))[:, None]
SPARSE_DRIFT = chain(400, 7, 0.8 * np.cos(np.arange(400) / 130))
STREAM = chain(200, 3)
STREAM[5::9, 1] = np.nan
RUNS = np.repeat(["first", "second"], 40)
SHIFTED = ROWS + 3.0 * (RUNS == "second")[:, None]
CONFOUNDS = pd.DataFrame({"drift": np.linspace(0, 1, 80)})
DESIGN = {"groups": RUNS, "confounds": CONFOUNDS}
LABELS = np.array(["low", "middle", "high"])[np.digitize(ROWS[:, 0], [-0.5, 0.5])]
DISTANCES = np.abs(np.subtract.outer(*[np.array([0, 1, 2.5, 3])] * 2))
S = np.cov(ROWS.T)


class Sample(NamedTuple):
    make: Callable[[], Any]
    use: Callable[[Any], Any] = lambda fit: None  # public attributes are always compared
    tuned_rows: bool = False  # the answers come from rows that are prepared again on loading
    since: int = 1  # the first format that could hold it


def static(estimator, X=FRAME, **keywords):
    return Sample(lambda: estimator().fit(X, **keywords), lambda fit: [fit.mahalanobis(X[:4]), fit.edges()])


def tracked(estimator, X=DRIFTING, tuned_rows=True, groups=None, **keywords):
    return Sample(
        lambda: ct.TimeVarying(estimator(), **{"bandwidth": 60} | keywords).fit(X, groups=groups),
        lambda fit: [fit.at(row).covariance_ for row in (len(X) // 4, -10)],
        tuned_rows,
    )


def forecasting():
    fit = ct.TimeVarying(ct.SampleCovariance(), bandwidth=30).fit(FRAME)
    fit.forecast()
    return fit


def started_filter():
    kalman = ct.EnsembleKalmanFilter(observe=np.arange(4), noise=1.0, period=4, method="stochastic")
    kalman.update(ROWS[:10], ROWS[10])
    return kalman


def both_ways(fit, X):
    return [scores := fit.transform(X), fit.inverse_transform(scores)]


def classified(fit):
    return fit.predict_proba(AWKWARD[:5])


SAMPLES = {
    "sample": static(ct.SampleCovariance, AWKWARD),
    "sample-runs": static(ct.SampleCovariance, SHIFTED, groups=RUNS),
    "best-awkward": static(ct.BestCovariance, AWKWARD),
    "best-candidates": static(lambda: ct.BestCovariance({"a": ct.GraphicalLasso(), "b": ct.FactorCovariance(1)})),
    "shrinkage": static(ct.ShrinkageCovariance),
    "shrinkage-wide": static(lambda: ct.ShrinkageCovariance("linear"), chain(4, 9)),
    "threshold": static(lambda: ct.ThresholdedCovariance(rule="soft")),
    "threshold-diagonal": static(lambda: ct.ThresholdedCovariance(0.99)),
    "taper-sphere": static(ct.TaperedCovariance, FIELD),
    "taper-distances": static(lambda: ct.TaperedCovariance(2.0, coords=DISTANCES, metric="precomputed")),
    "factor-glasso": static(lambda: ct.FactorCovariance(1, residual=ct.GraphicalLasso(), cv=TimeSeriesSplit(3, gap=2))),
    "glasso-tuned": static(lambda: ct.GraphicalLasso(cv=3, loss="frobenius")),
    "glasso-edges": static(lambda: ct.GraphicalLasso(n_edges=2)),
    "clime": static(ct.Clime),
    "cholesky": static(ct.CholeskyPrecision),
    "cholesky-lasso": static(lambda: ct.CholeskyPrecision(alpha=0.1)),
    "vecchia": static(lambda: ct.VecchiaPrecision(2, alpha=1.0))._replace(since=2),
    "track-vecchia": tracked(lambda: ct.VecchiaPrecision(2, alpha=1.0, coords=[0, 1, 2.5, 3]))._replace(since=2),
    "neighborhood": Sample(lambda: ct.NeighborhoodSelection(0.2, rule="or").fit(FRAME), lambda fit: fit.edges()),
    "pc": Sample(lambda: ct.PCAlgorithm().fit(AWKWARD), lambda fit: fit.edges()),
    "track-sample": tracked(ct.SampleCovariance, AWKWARD, False, bandwidth=pd.Timedelta(days=30), degree=1),
    "track-given": tracked(lambda: ct.GraphicalLasso(0.1), tuned_rows=False, kernel="gaussian"),
    "track-runs": tracked(ct.SampleCovariance, SHIFTED, False, RUNS, bandwidth=np.inf),
    "track-best": tracked(lambda: None),
    "track-static": tracked(ct.ShrinkageCovariance, AWKWARD, False, bandwidth="auto"),
    "track-jumps": tracked(ct.ShrinkageCovariance, JUMPING, bandwidth="auto"),
    "track-variances": tracked(ct.ShrinkageCovariance, SWELLING, bandwidth="auto"),
    "track-shared-graph": tracked(ct.GraphicalLasso, SPARSE_DRIFT, bandwidth="auto", jumps=False),
    "track-causal": tracked(lambda: ct.ShrinkageCovariance("linear"), bandwidth="auto", causal=True),
    "track-robust": tracked(lambda: ct.SampleCovariance(robust=True)),
    "track-threshold": tracked(lambda: ct.ThresholdedCovariance(rule="soft")),
    "track-taper": tracked(lambda: ct.TaperedCovariance(period=4)),
    "track-distances": tracked(lambda: ct.TaperedCovariance(coords=DISTANCES, metric="precomputed")),
    "track-factor": tracked(lambda: ct.FactorCovariance(residual=ct.GraphicalLasso(refit=False))),
    "track-reweighted": tracked(lambda: ct.GraphicalLasso(refit=True)),
    "track-edges": tracked(lambda: ct.GraphicalLasso(n_edges=3, robust=True)),
    "track-clime": tracked(ct.Clime),
    "track-cholesky": tracked(ct.CholeskyPrecision),
    "track-cholesky-lasso": tracked(lambda: ct.CholeskyPrecision(alpha="auto")),
    "track-neighborhood": Sample(
        lambda: ct.TimeVarying(ct.NeighborhoodSelection(), bandwidth=60).fit(DRIFTING),
        lambda fit: fit.at(-10).coef_,
        True,
    ),
    "track-ahead": Sample(forecasting, lambda fit: fit.forecast().covariance_),
    "track-stream": Sample(
        lambda: ct.TimeVarying(ct.SampleCovariance(), bandwidth=80, kernel="exponential").partial_fit(STREAM[:190]),
        lambda fit: fit.partial_fit(STREAM[190:]).forecast().covariance_,
    ),
    "track-young": Sample(
        lambda: ct.TimeVarying(ct.SampleCovariance(), bandwidth=9, causal=True).partial_fit(FRAME[:1]),
        lambda fit: fit.partial_fit(FRAME[1:9]).forecast().covariance_,
    ),
    "track-moment": Sample(lambda: forecasting().at(40)),
    "eof-pandas": Sample(
        lambda: ct.EOF(2).set_output(transform="pandas").fit(FRAME), lambda fit: fit.transform(FRAME[:2])
    ),
    "eof-fields": Sample(
        lambda: ct.EOF(2, ct.ShrinkageCovariance()).fit(FIELDS),
        lambda fit: both_ways(fit, {name: field[:2] for name, field in FIELDS.items()}),
    ),
    "eof-tracked": Sample(
        lambda: ct.EOF(1, ct.TimeVarying(ct.SampleCovariance(), bandwidth=30)).fit(FRAME),
        lambda fit: both_ways(fit, FRAME[:2]),
    ),
    "sparse-pca": Sample(lambda: ct.SparsePCA(2).fit(AWKWARD), lambda fit: both_ways(fit, AWKWARD[:5])),
    "supervised-pca": Sample(lambda: ct.SupervisedPCA().fit(FRAME, ROWS[:, 0] + 2), lambda fit: fit.predict(FRAME[:3])),
    "cca": Sample(
        lambda: ct.CCA().fit(ROWS[:, :2], FRAME[["c", "d"]]),
        lambda fit: [fit.predict(ROWS[:3, :2]), fit.transform(ROWS[:3, :2], FRAME[["c", "d"]][:3])],
    ),
    "cca-flat": Sample(
        lambda: ct.CCA(1, ct.ShrinkageCovariance()).fit(ROWS[:, :3], ROWS[:, 3]), lambda fit: fit.predict(ROWS[:3, :3])
    ),
    "ica": Sample(lambda: ct.ICA(2).fit(ROWS**3), lambda fit: both_ways(fit, ROWS[:2])),
    "linear-discriminant": Sample(
        lambda: ct.LinearDiscriminant().fit(AWKWARD, LABELS), lambda fit: [classified(fit), fit.transform(AWKWARD[:5])]
    ),
    "quadratic-discriminant": Sample(lambda: ct.QuadraticDiscriminant(pooling=0.5).fit(AWKWARD, LABELS), classified),
    "kalman": Sample(started_filter, lambda fit: [fit.update(ROWS[20:30], ROWS[30]), fit.width_, fit.inflation_]),
    "backtest": Sample(lambda: ct.backtest(FRAME / 100, ct.ShrinkageCovariance(), 60, 10)),
    "change-test": Sample(lambda: ct.change_test(JUMPING)),
    "diagnosis": Sample(lambda: ct.diagnose(AWKWARD)),
    "history": Sample(lambda: forecasting().history(3, 2, 2)),
    "glasso-solution": Sample(lambda: ct.graphical_lasso(S, 0.2), lambda result: result.covariance),
    "clime-solution": Sample(lambda: ct.clime(S, 0.2)),
    "shrinkage-confounds": Sample(
        lambda: ct.ShrinkageCovariance().fit(SHIFTED, **DESIGN), lambda fit: fit.score(SHIFTED, **DESIGN), since=2
    ),
    "cca-confounds": Sample(
        lambda: ct.CCA().fit(SHIFTED[:, :2], SHIFTED[:, 2:], **DESIGN),
        lambda fit: fit.transform(SHIFTED[:, :2], SHIFTED[:, 2:], **DESIGN),
        since=2,
    ),
    "track-confounds": Sample(
        lambda: ct.TimeVarying(ct.SampleCovariance(), bandwidth=30).fit(SHIFTED, **DESIGN),
        lambda fit: [fit.at(60).covariance_, fit.score(SHIFTED, **DESIGN)],
        since=2,
    ),
    "unfitted-best": Sample(
        lambda: ct.BestCovariance(
            [
                ct.SampleCovariance(robust=True),
                ct.ShrinkageCovariance("linear", shrinkage=0.3),
                ct.ThresholdedCovariance(0.2, adaptive=False),
                ct.TaperedCovariance(coords=pd.Series([1.0, 2.0], ["a", "b"])),
                ct.FactorCovariance(2, residual=ct.Clime(0.1)),
                ct.GraphicalLasso(np.eye(2), cv=[([0, 1], [2])]),
                ct.CholeskyPrecision(2, standardize=False),
            ]
        )
    ),
    "unfitted-time-varying": Sample(lambda: ct.TimeVarying(ct.NeighborhoodSelection(), bandwidth="90D")),
    "cohort": Sample(
        lambda: ct.Cohort(ct.GraphicalLasso()).fit({"a": chain(60, 4), "b": chain(70, 4, 0.2)[::-1]}),
        lambda fit: [fit.population_.covariance_, fit.subjects_["b"].precision_, fit.transform([chain(40, 4)])],
        since=2,
    ),
    "autoregression": Sample(
        lambda: ct.VectorAutoregression(2, ct.ShrinkageCovariance(), structure="shrunk", robust=False).fit(
            AWKWARD, groups=RUNS
        ),
        lambda fit: [fit.predict(AWKWARD[:6]), fit.forecast(2, return_std=True), fit.sum_covariance(3)],
        since=2,
    ),
    "cross-spectrum": Sample(
        lambda: ct.CrossSpectrum({"slow": (1, 3)}, 10, ct.GraphicalLasso(0.05)).fit(noise(300, 4)),
        lambda fit: [fit.coherence("slow", "imaginary"), fit.edges(), fit.power()],
        since=2,
    ),
    "unfitted-pc": Sample(lambda: ct.PCAlgorithm(0.05)),
    "unfitted-eof": Sample(lambda: ct.EOF(weights=None)),
    "unfitted-sparse-pca": Sample(lambda: ct.SparsePCA(3)),
    "unfitted-supervised-pca": Sample(lambda: ct.SupervisedPCA(threshold=0.2)),
    "unfitted-cca": Sample(lambda: ct.CCA(independent=True)),
    "unfitted-ica": Sample(lambda: ct.ICA(random_state=np.random.RandomState(1))),
    "unfitted-linear-discriminant": Sample(lambda: ct.LinearDiscriminant(priors=(1, 2))),
    "unfitted-quadratic-discriminant": Sample(lambda: ct.QuadraticDiscriminant()),
    "unfitted-kalman": Sample(lambda: ct.EnsembleKalmanFilter(observe=sparse.eye_array(2, format="csr"), noise=[1, 2])),
}
# Attributes whose classes are not public. The answers depend on them.
_INNER = {"matrix_", "layout_", "pattern_", "projection_", "tracker_", "transition_", "ahead_", "fields_", "duals"}
_MOST_ITEMS = 12  # longer lists are thinned, to keep the files small


def plain(thing):
    """Return all that a user can read from an object, as JSON."""
    if isinstance(thing, BaseEstimator):
        names = [name for name in dir(thing) if name.endswith("_") and name[0] != "_" and name not in _INNER]
        fitted = {name: getattr(thing, name) for name in names if hasattr(thing, name)}
        return plain({"class": type(thing).__name__} | thing.get_params(deep=False) | fitted)
    if dataclasses.is_dataclass(thing):
        names = [field.name for field in dataclasses.fields(thing) if field.name not in _INNER]
        return plain({"class": type(thing).__name__} | {name: getattr(thing, name) for name in names})
    if isinstance(thing, pd.DataFrame):
        return plain(thing.to_dict("split"))
    if isinstance(thing, dict | pd.Series):
        return {str(key): plain(value) for key, value in thing.items()}
    if sparse.issparse(thing):
        return plain(thing.toarray())
    if isinstance(thing, np.ndarray | np.generic | xr.DataArray):
        return plain(np.asarray(thing).tolist())
    if isinstance(thing, list | tuple | pd.Index):
        step = 1 + len(thing) // _MOST_ITEMS
        return [plain(item) for item in thing[::step]] + [f"of {len(thing)}"] * (step > 1)
    if isinstance(thing, complex):
        return [plain(thing.real), plain(thing.imag)]
    if isinstance(thing, float):
        return float(f"{thing:.10g}") if np.isfinite(thing) else str(thing)
    if isinstance(thing, np.random.RandomState):
        return plain(thing.get_state()[1][:3])
    return thing if isinstance(thing, bool | int | str | None) else str(thing)


def contents(path):
    """Return the JSON of a saved fit."""
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("covtide.json"))


def freeze():
    with tempfile.TemporaryDirectory() as folder:
        for name, sample in SAMPLES.items():
            ct.save(fitted := sample.make(), saved := Path(folder) / name)
            if not (path := FOLDER / f"{name}-{contents(saved)['format']}.covtide").exists():
                path.write_bytes(saved.read_bytes())
                numbers = {"attributes": plain(fitted), "answers": plain(sample.use(fitted))}
                path.with_suffix(".json").write_text(json.dumps(numbers, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    freeze()
