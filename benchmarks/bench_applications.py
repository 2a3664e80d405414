"""EOFs, sparse PCA, Kalman filters, discriminants, CCA and portfolios."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import subspace_angles
from sklearn.covariance import LedoitWolf
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import SparsePCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

import covtide as ct
from benchmarks.harness import data_folder, row, target, timed
from benchmarks.processes import alone

PEERS = ["eofs", "xeofs"]


def _temperatures():
    return ct.transform(ct.read(data_folder() / "HadISST_sst_5x5.nc"), "anomalies")


def _distance(maps, reference):
    """The largest difference between two sets of modes, whatever their signs."""
    maps, reference = (np.nan_to_num(np.asarray(each)).reshape(len(each), -1) for each in (maps, reference))
    return float(np.abs(maps * np.sign((maps * reference).sum(axis=1, keepdims=True)) - reference).max())


def eof_accuracy():
    """Plain modes against the eofs package, and tapered ones on the 60 months after each 60-month window."""
    from eofs.standard import Eof

    field = _temperatures()
    weights = np.sqrt(np.cos(np.deg2rad(field.lat.to_numpy().astype(float))))[:, None]
    peer = Eof(field.to_numpy().astype(float), weights=weights).eofs(neofs=10)
    target("largest difference from eofs", _distance(ct.EOF(10).fit(field).maps_, peer), at_most=1e-8)

    def caught(covariance, start):
        maps = ct.EOF(10, covariance).fit(field[start : start + 60]).maps_.fillna(0).to_numpy()
        later = np.nan_to_num(field[start + 60 : start + 120].to_numpy() * weights)
        return np.square(np.tensordot(later, maps, ((1, 2), (1, 2)))).sum() / np.square(later).sum()

    shares = {}
    for name in ("raw", "likelihood", "frobenius", "auto"):
        covariance = None if name == "raw" else ct.TaperedCovariance(loss=name)
        shares[name] = float(np.mean([caught(covariance, start) for start in range(0, len(field) - 119, 36)]))
    row("held-out variance of ten modes", **shares)
    target("with a tuned taper", shares["auto"], at_least=0.65)


def eof_speed():
    """Ten modes of a 1000 × 100,000 field, beside xeofs."""
    import xeofs

    rng = np.random.default_rng(0)
    values = rng.standard_normal((1000, 100_000))
    values += rng.standard_normal((1000, 30)) * 0.8 ** np.arange(30) @ rng.standard_normal((30, 100_000))
    coords = {"time": np.arange(1000), "lat": np.linspace(-80, 80, 250), "lon": np.arange(400) * 0.9}
    field = xr.DataArray(values.reshape(1000, 250, 400), coords, list(coords))
    ours, maps = timed(lambda: ct.EOF(10).fit(field).maps_, patience=5)
    with warnings.catch_warnings(action="ignore"):
        theirs, peer = timed(
            lambda: xeofs.single.EOF(10, use_coslat=True, random_state=0).fit(field, "time").components()
        )
    row("seconds", covtide=ours, xeofs=theirs, difference=_distance(maps, peer.transpose("mode", "lat", "lon")))
    target("times faster than xeofs", theirs / ours, at_least=2)


def sparse_pca():
    """Spikes on 20 variables each, n = 200 and p = 2000, beside scikit-learn."""
    for spikes in ([20, 15, 10], [100, 50, 25, 12, 6]):
        print(f"spikes {spikes}")
        _sparse_pca(spikes)


def _sparse_pca(spikes):
    rng, count = np.random.default_rng(0), len(spikes)
    truth = np.kron(np.eye(100, count), np.ones((20, 1))) * rng.choice([-1, 1], (2000, 1)) / 20**0.5
    X = rng.standard_normal((200, count)) * np.sqrt(spikes) @ truth.T + rng.standard_normal((200, 2000))
    models = {
        "covtide": ct.SparsePCA(count),
        "plain PCA": ct.EOF(count),
        "scikit-learn": SparsePCA(count, random_state=0),
        "scikit-learn, alpha 3": SparsePCA(count, alpha=3, random_state=0),
    }
    seconds, errors = {}, {}
    for name, model in models.items():
        seconds[name], _ = timed(partial(model.fit, X))
        errors[name] = float(np.linalg.norm(np.sin(subspace_angles(model.components_.T, truth))))
        row(name, seconds=seconds[name], error=errors[name])
    target("times faster than scikit-learn", seconds["scikit-learn"] / seconds["covtide"], at_least=50)
    target("error beside plain PCA", errors["covtide"] / errors["plain PCA"], at_most=0.5)
    target("error beside scikit-learn", errors["covtide"] / errors["scikit-learn"], at_most=1)


def _analysis_error(update, seed, near):
    """The mean error of a filter over 1000 cycles after 200 of spin-up; it starts `near` the truth, or not."""
    rng = np.random.default_rng(seed)
    states, errors = 8 + rng.standard_normal((11, 40)), []
    for cycle in range(-200, 1200):
        states = ct.simulate.lorenz96(states)
        if cycle == 0 and near:
            states[1:] = states[0] + rng.standard_normal((10, 40))
        if cycle >= 0:
            states[1:] = update(states[1:], states[0] + rng.standard_normal(40))
            errors.append(np.sqrt(np.mean((states[1:].mean(axis=0) - states[0]) ** 2)))
    return np.mean(errors[200:])


def lorenz():
    """Lorenz-96 with 40 variables, all observed with unit noise, and 10 members; 10 seeds."""
    network = {"observe": np.arange(40), "noise": 1.0}
    for inflation in (1.01, 1.02):
        given = partial(ct.enkf_update, covariance=ct.TaperedCovariance(20, period=40), inflation=inflation, **network)
        _summarise(f"width 20, inflation {inflation}", [_analysis_error(given, seed, True) for seed in range(10)], 0.22)
    filters = [ct.EnsembleKalmanFilter(period=40, **network) for _ in range(10)]
    _summarise("no settings", [_analysis_error(each.update, seed, False) for seed, each in enumerate(filters)], 0.24)


def _summarise(label, errors, most):
    row(label, median=float(np.median(errors)), worst=float(max(errors)))
    target(f"mean error with {label}", float(np.mean(errors)), at_most=most)


def _large_updates():
    rng, seconds = np.random.default_rng(0), {}
    for p in (10**4, 10**5, 10**6):
        members, observations = rng.standard_normal((40, p)), rng.standard_normal(p // 10)
        settings = {"observe": np.arange(0, p, 10), "noise": 1.0, "covariance": ct.TaperedCovariance(20)}
        seconds[p] = timed(partial(ct.enkf_update, members, observations, **settings), patience=10)[0]
    return seconds


def large_update():
    """One update of 40 members with every tenth variable observed, in a process of its own."""
    seconds, peak = alone(_large_updates)
    row("seconds", **{f"p={p}": value for p, value in seconds.items()})
    target("peak GB at a million variables", peak, at_most=4)
    target("time for ten times the variables", seconds[10**6] / seconds[10**5], at_most=15)


def discriminants():
    """The Khan tumours and the sonar returns, beside scikit-learn's shrinkage LDA."""
    parts = ("xtrain", "ytrain", "xtest", "ytest")
    X, y, new, truth = (pd.read_csv(data_folder() / f"Khan_{part}.csv").to_numpy().squeeze() for part in parts)
    sonar = pd.read_csv(data_folder() / "sonar.all-data", header=None)
    folds = RepeatedStratifiedKFold(n_repeats=10, random_state=0)
    figures = []
    for name, model in [
        ("covtide", ct.LinearDiscriminant()),
        ("scikit-learn", LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    ]:
        seconds, _ = timed(partial(model.fit, X, y))
        errors = int((model.predict(new) != truth).sum())
        accuracy = float(cross_val_score(model, sonar.iloc[:, :60], sonar[60], cv=folds).mean())
        row(name, khan_seconds=seconds, khan_errors=errors, sonar_accuracy=accuracy)
        figures.append((seconds, errors, accuracy))
    ours, theirs = figures
    target("errors on Khan", ours[1], at_most=0)
    target("times faster", theirs[0] / ours[0], at_least=10)
    target("accuracy on sonar, less scikit-learn's", ours[2] - theirs[2], at_least=0)


def canonical():
    """The first canonical correlation of 60 rows of 100 + 100 variables, over 20 draws."""

    def draw(rng, n, strength):
        X, Y = rng.standard_normal((2, n, 100))
        shared = strength * rng.standard_normal((n, 1)) * (np.arange(100) < 10)
        return X + shared, Y + shared

    def correlation(model, X, Y):
        return np.corrcoef(*(scores[:, 0] for scores in model.transform(X, Y)))[0, 1]

    results = {}
    for name, model in (("covtide", ct.CCA(1)), ("scikit-learn", CCA(1))):
        for kind, strength in (("noise", 0), ("planted", 1)):
            figures = []
            for rng in map(np.random.default_rng, range(20)):
                sample = draw(rng, 60, strength)
                with warnings.catch_warnings(action="ignore"):
                    model.fit(*sample)
                figures.append([correlation(model, *sample), correlation(model, *draw(rng, 1000, strength))])
            fitted, fresh = np.transpose(figures)
            results[name, kind] = float(fitted.max()), float(fresh.mean())
            row(
                f"{name}, {kind}",
                fitted_rows=float(fitted.mean()),
                largest=float(fitted.max()),
                new=float(fresh.mean()),
            )
    target("largest correlation in noise", results["covtide", "noise"][0], at_most=0.9)
    target("planted correlation (10/11) on new rows", results["covtide", "planted"][1], at_least=0.8)


def portfolios():
    """Minimum-variance portfolios of 452 stocks, with a window of 252 days and a step of 21."""
    raw = ct.transform(ct.read(data_folder() / "huge_stockdata_prices.csv"), "log-returns")
    estimators = {
        "equal weights": None,
        "Ledoit–Wolf (scikit-learn)": LedoitWolf(),
        "ShrinkageCovariance": ct.ShrinkageCovariance(),
        "BestCovariance": ct.BestCovariance(),
    }
    for label, returns, most in (("splits set to 0", raw.mask(raw.abs() > 0.3, 0), 6.9), ("as it is", raw, 8.0)):
        for name, estimator in estimators.items():
            result = ct.backtest(returns, estimator, drift=False)
            percent = 100 * result.volatility * 252**0.5
            row(f"{name}, {label}", volatility=percent, turnover=result.turnover)
        target(f"annual volatility in %, {label}", percent, at_most=most)


CASES = [eof_accuracy, eof_speed, sparse_pca, lorenz, large_update, discriminants, canonical, portfolios]
