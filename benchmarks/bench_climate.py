"""Fingerprinting, maps of an index, varimax and MCA."""

import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import xarray as xr
from scipy import signal

import covtide as ct
from benchmarks import real
from benchmarks.bench_applications import _distance
from benchmarks.harness import row, target

PEERS = ["xeofs", "statsmodels"]


def _cpu(call):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        result = call()
    return time.process_time() - start, result


def _red(rng, n, p, phi):
    return signal.lfilter([(1 - phi**2) ** 0.5], [1, -phi], rng.standard_normal((n + 100, p)), axis=0)[100:]


def _intervals(label, cases):
    """Print the coverage on later rows, and the width and error over those of ordinary least squares."""
    figures = []
    for patterns, noise, later in cases:
        result = _cpu(partial(ct.gls, later.T, patterns, noise))[1]
        errors, ordinary = result["estimate"].unstack().to_numpy(), later @ np.linalg.pinv(patterns).T
        covered = (result["low"] < 0) & (result["high"] > 0)
        ratio = np.sqrt(np.mean(errors**2, axis=0) / np.mean(ordinary**2, axis=0))
        figures.append([covered.mean(), np.mean(result["se"][0] / result.attrs["ols_se"]), ratio.mean()])
    coverage, width, error = np.mean(figures, axis=0).tolist()
    row(label, coverage=coverage, se_over_ols=width, error_over_ols=error)
    return coverage, width


def gls_simulated(repeats=20):
    """Two patterns on a 15 × 20 grid, passed as a plain table. Each control run is judged on 1,000 new draws."""
    rng = np.random.default_rng(1)
    places = np.indices((15, 20)).reshape(2, -1).T
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    patterns = np.c_[np.ones(300), np.sin(places[:, 0] / 2.5) * np.cos(places[:, 1] / 3)]
    factors, scale = rng.standard_normal((300, 5)) + patterns[:, [1]] / 2, np.exp(rng.normal(0, 0.4, 300))
    truths = {
        "exponential": np.exp(-distances / 4),
        "smooth": np.exp(-((distances / 4) ** 2)) + 0.01 * np.eye(300),
        "factors": (np.exp(-distances / 4) + 0.3 * factors @ factors.T) * np.outer(scale, scale),
    }
    for name, truth in truths.items():
        root = np.linalg.cholesky(truth).T
        for n, phi in ((60, 0.5), (150, 0.8)):
            cases = ((patterns, _red(rng, n, 300, phi) @ root, _red(rng, 1000, 300, 0) @ root) for _ in range(repeats))
            coverage, width = _intervals(f"{name}, n = {n}, φ = {phi}", cases)
            target("coverage", coverage, at_least=0.86, at_most=0.94)
            target("standard error over that of OLS", width, at_most=1)


def gls_awkward(repeats=12):
    """Controls that overlap, or have gaps or heavy tails; 120 rows of 150 variables."""
    rng, places = np.random.default_rng(2), np.linspace(0, 1, 150)
    root = np.linalg.cholesky(np.exp(-abs(places[:, None] - places) / 0.1) + np.outer(places, places)).T
    patterns = np.c_[np.ones(150), np.sin(9 * places)]

    def heavy(n):
        return _red(rng, n, 150, 0.5) * np.sqrt(3 / rng.chisquare(5, (n, 1)))

    draws = {
        "running means of 6": lambda: signal.convolve(_red(rng, 125, 150, 0), np.ones((6, 1)) / 6**0.5, "valid") @ root,
        "10% missing": lambda: np.where(rng.random((120, 150)) < 0.1, np.nan, _red(rng, 120, 150, 0.5) @ root),
        "Student's t, 5 degrees": lambda: heavy(120) @ root,
    }
    for name, draw in draws.items():
        later = (heavy(2000) if "Student" in name else _red(rng, 2000, 150, 0)) @ root
        coverage = _intervals(name, ((patterns, draw(), later) for _ in range(repeats)))[0]
        target("coverage", coverage, at_least=0.86, at_most=0.94)


def gls_hadisst():
    """Detrended anomalies: 180 months are the control, and those over a year away are judged."""
    rows = real.as_table(ct.transform(field := real.field("HadISST_sst_5x5.nc", "sst"), "detrend"))
    latitude = real.as_table(field.lat.broadcast_like(field) + 0 * field)[0]
    patterns, months = np.c_[np.ones(len(latitude)), latitude / 30], np.arange(len(rows))
    cases = [
        (patterns, rows[start : start + 180], rows[(months < start - 12) | (months >= start + 192)])
        for start in (0, 64, 128, 192)
    ]
    _intervals("HadISST", cases)


def gls_ersst():
    """Every second latitude and longitude, with and without the cells that have ice."""
    field = ct.transform(real.ersst().drop_vars("month"), "detrend")[:, ::2, ::2]
    patterns = {"uniform": 0 * field[0] + 1, "northward": 0 * field[0] + field.lat / 60}
    for limit in (90, 50):
        for noise, others in ((field[:80], field[88:]), (field[48:], field[:40])):
            result = _cpu(partial(ct.gls, others.where(abs(field.lat) <= limit), patterns, noise))[1]
            row(f"within {limit}°", coverage=float(((result["low"] < 0) & (result["high"] > 0)).mean()))


def index_maps():
    """The level on real fields against unrelated autoregressions, and the cost on ERSST."""
    rng, ersst = np.random.default_rng(0), real.ersst()
    for name, field in (("HadISST", real.field("HadISST_sst_5x5.nc", "sst")), ("ERSST, every 4th", ersst[:, ::4, ::4])):
        for phi in (0.0, 0.9):
            with warnings.catch_warnings(action="ignore"):
                tests = [ct.edge_test(field, against=each).dropna() for each in _red(rng, len(field), 100, phi).T]
            rates = np.mean(
                [[(t.p_value < 0.05).mean(), (t.p_value < 0.01).mean(), t.q_value.min() < 0.05] for t in tests], 0
            )
            row(f"{name}, φ = {phi}", **dict(zip(("at_5", "at_1", "any_discovery"), rates.tolist(), strict=True)))
            target("rejections at 5%", rates[0], at_most=0.065)
    index = ersst.sel(lat=slice(5, -5), lon=slice(190, 240)).mean(["lat", "lon"])
    target("CPU seconds on ERSST", _cpu(lambda: ct.edge_test(ersst, against=index))[0], at_most=2)
    tracemalloc.start()
    _cpu(lambda: ct.edge_test(ersst, against=index))
    target("GB allocated", tracemalloc.get_traced_memory()[1] / 1e9, at_most=1)
    tracemalloc.stop()


def _fields(*shapes):
    """Fields of 500 times that share 30 sparse modes of falling variance."""
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((500, 30)) * 0.8 ** np.arange(30)
    for height, width in shapes:
        values = scores @ rng.laplace(size=(30, height * width)) + rng.standard_normal((500, height * width))
        coords = {"time": np.arange(500), "lat": np.linspace(-80, 80, height), "lon": np.arange(width) * 360 / width}
        yield xr.DataArray(values.reshape(500, height, width), coords, list(coords))


def varimax():
    """Ten modes of 500 × 50,000. xeofs is timed at its default tolerance, and compared at a tight one."""
    import xeofs

    (field,) = _fields((200, 250))
    ours, maps = _cpu(lambda: ct.EOF(10, rotation="varimax").fit(field).maps_)
    plain, modes = _cpu(lambda: xeofs.single.EOF(10, use_coslat=True, random_state=0).fit(field, "time"))
    rotating, loose = _cpu(lambda: xeofs.single.EOFRotator(10).fit(modes).components())
    tight = xeofs.single.EOFRotator(10, rtol=1e-15).fit(modes).components()
    row("CPU seconds", covtide=ours, xeofs=plain + rotating, from_default=_distance(maps, loose.transpose(*maps.dims)))
    target("largest difference", _distance(maps, tight.transpose(*maps.dims)), at_most=1e-6)
    target("times faster than xeofs", (plain + rotating) / ours, at_least=3)


def mca():
    """Five pairs of 500 × 10,000 and 500 × 5,000, beside xeofs without its truncation to principal components."""
    import xeofs

    X, y = _fields((100, 100), (50, 100))
    ours, fitted = _cpu(lambda: ct.MCA(5).fit(X, y))
    theirs, peer = _cpu(lambda: xeofs.cross.MCA(5, use_coslat=True, use_pca=False, random_state=0).fit(X, y, "time"))
    default = _cpu(lambda: xeofs.cross.MCA(5, use_coslat=True, random_state=0).fit(X, y, "time"))[0]
    pairs = zip((fitted.maps_, fitted.y_maps_), peer.components(), strict=True)
    row("CPU seconds", covtide=ours, xeofs=theirs, xeofs_default=default)
    target("largest difference", max(_distance(a, b.transpose(*a.dims)) for a, b in pairs), at_most=1e-6)
    target("times faster than xeofs", min(theirs, default) / ours, at_least=3)


CASES = [gls_simulated, gls_awkward, gls_hadisst, gls_ersst, index_maps, varimax, mca]
