"""Filling gaps in real series, beside iterated PCA and scikit-learn's IterativeImputer."""

import time
import warnings

import numpy as np
import xarray as xr
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import covtide as ct
from benchmarks import real
from benchmarks.harness import geometric_mean, row, target

PEERS = ["scikit-learn"]
SETS = ("HadISST", "wind", "ozone", "macro", "fMRI 31", "fMRI 94")
SHARE, BLOCK = 0.2, 10  # of the cells are hidden: one by one, or this many rows of a variable at a time
RANKS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 34, 44, 56, 72, 90)


def _hidden(rows, length, seed=0):
    """Return the rows with a fifth of their cells hidden in runs of `length`, and both as tables."""
    rng, values = np.random.default_rng(seed), np.asarray(rows, dtype=float).reshape(len(rows), -1)
    n, p = values.shape
    runs = (np.arange(n)[:, None] + rng.integers(length, size=p)) // length
    gappy = np.where(np.take_along_axis(rng.random((n // length + 2, p)) < SHARE, runs, 0), np.nan, values)
    kept = ~np.isnan(gappy).all(axis=0)
    given = rows.copy(data=gappy.reshape(rows.shape)) if isinstance(rows, xr.DataArray) else gappy
    return given, gappy[:, kept], values[:, kept]


def _error(filled, gappy, truth):
    """The root mean square error of the hidden cells, in standard deviations of their variables."""
    return float(np.sqrt(np.nanmean(((filled - truth) / np.nanstd(truth, axis=0))[np.isnan(gappy)] ** 2)))


def _iterated_pca(gappy, truth):
    """The least error at any rank. As in DINEOF, each rank starts from the one before."""
    mean, scale, missing = np.nanmean(gappy, axis=0), np.nanstd(gappy, axis=0), np.isnan(gappy)
    scores, errors = np.nan_to_num((gappy - mean) / scale), []
    for rank in (rank for rank in RANKS if rank < min(gappy.shape)):
        basis = np.linalg.svd(scores, full_matrices=False)[2][:rank].T
        for _ in range(100):
            centred = scores - (centre := scores.mean(axis=0))
            basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
            previous, scores = scores, np.where(missing, centred @ basis @ basis.T + centre, scores)
            if np.sqrt(np.mean((scores - previous)[missing] ** 2)) < 1e-3:
                break
        errors.append(_error(scores * scale + mean, gappy, truth))
        if len(errors) > 2 and min(errors[-2:]) > min(errors):
            break
    return min(errors)


def _imputer(gappy, truth, rounds=10):
    mean, scale = np.nanmean(gappy, axis=0), np.nanstd(gappy, axis=0)
    with warnings.catch_warnings(action="ignore"):
        scores = IterativeImputer(max_iter=rounds, random_state=0).fit_transform((gappy - mean) / scale)
    return _error(scores * scale + mean, gappy, truth)


def _filled(given, gappy, truth):
    """The table as the default fit fills it, the share of values within the 95% bars, and the CPU seconds."""
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        filled, std = map(real.as_table, ct.BestCovariance().fit(given).impute(given, return_std=True))
    seconds, scored = time.process_time() - start, (std > 0) & ~np.isnan(truth)
    return filled, float(np.mean(np.abs(filled - truth)[scored] < 1.96 * std[scored])), seconds


def real_series():
    """A fifth of the cells hidden, singly and in blocks. IterativeImputer takes minutes on the fields."""
    sets, ratios, covered = real.series(), {"iterated PCA": [], "IterativeImputer": []}, []
    for name in SETS:
        for length in (1, BLOCK):
            given, gappy, truth = _hidden(sets[name], length)
            filled, share, _ = _filled(given, gappy, truth)
            own, pca, imputer = _error(filled, gappy, truth), _iterated_pca(gappy, truth), _imputer(gappy, truth)
            row(f"{name}, blocks of {length}", error=own, pca=pca, imputer=imputer, covered=share)
            ratios["iterated PCA"].append(own / pca)
            ratios["IterativeImputer"].append(own / imputer)
            covered.append(share)
    for (peer, values), most in zip(ratios.items(), (0.8, 0.95), strict=True):
        target(f"error over that of {peer}", geometric_mean(values), at_most=most)
        target("at worst", max(values), at_most=1.02)
    target("least coverage", min(covered), at_least=0.92)
    target("most coverage", max(covered), at_most=0.98)


def ersst():
    """Fit and fill ERSST anomalies with a fifth of the cells hidden, with error bars, on one thread."""
    given, gappy, truth = _hidden(real.ersst(), 1)
    with ct.config(threads=1):
        filled, share, seconds = _filled(given, gappy, truth)
    row("ERSST", kelvins=float(np.sqrt(np.mean((filled - truth)[np.isnan(gappy)] ** 2))), covered=share)
    target("CPU seconds", seconds, at_most=36)


CASES = [real_series, ersst]
