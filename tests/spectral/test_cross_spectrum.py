"""Cross-spectra against SciPy and closed forms, and the beamformer."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import covtide as ct
from covtide.cli.app import main

RATE, BANDS = 100, {"alpha": (8, 12), "beta": (15, 30)}


def relay(rng, n=30_000):
    """Each series is the one before it, a row later, plus noise. So a and c are linked only through b."""
    a, b, c = rng.standard_normal((3, n))
    b += np.roll(a, 1)
    return pd.DataFrame({"a": a, "b": b, "c": c + np.roll(b, 1)})


def plain(X, bands=BANDS, rate=RATE, **given):
    return ct.CrossSpectrum(bands, rate, ct.SampleCovariance()).fit(X, **given)


@pytest.mark.parametrize("band", [(8, 12), (0, 10), (35, 50)])
def test_scale_and_phase_are_those_of_scipy(band, rng):
    X = signal.lfilter([1], [1, -0.5], relay(rng).to_numpy(), axis=0)
    frequencies, densities = signal.csd(X.T[:, None], X.T[None], RATE, nperseg=2000)
    expected = densities[..., (frequencies > band[0]) & (frequencies < band[1])].mean(axis=-1)
    found = plain(X, {"band": band}).at("band").covariance_
    np.testing.assert_allclose(found, expected, atol=0.04 * abs(expected).max())


def test_three_kinds_of_coherence_and_the_graph(rng, tmp_path):
    ct.save(ct.CrossSpectrum(BANDS, RATE, ct.GraphicalLasso()).fit(relay(rng)), tmp_path / "fit.covtide")
    fitted = ct.load(tmp_path / "fit.covtide")
    assert fitted.coherence("alpha").loc["a", "c"] == pytest.approx(1 / 3, abs=0.05)
    assert fitted.coherence("alpha", "partial").loc["a", "c"] < 0.01
    imaginary = fitted.coherence("alpha", "imaginary")
    assert imaginary.loc["b", "a"] == pytest.approx(np.sin(0.2 * np.pi) / np.sqrt(2), abs=0.05)
    strongest = fitted.edges().groupby("band").head(2)
    assert sorted(strongest.source + strongest.target) == ["ab", "ab", "bc", "bc"]
    np.testing.assert_allclose(fitted.power()["beta"] * RATE / 2, [1, 2, 3], rtol=0.08)


def test_a_strong_drift_and_a_line_stay_out_of_the_band(rng):
    X = relay(rng).to_numpy()
    times = np.arange(len(X))[:, None] / RATE
    dirty = X + 1e4 + 100 * times + 30 * np.sin(2 * np.pi * 0.3 * times) + 10 * np.sin(2 * np.pi * 45 * times)
    np.testing.assert_allclose(plain(dirty).coherence("alpha"), plain(X).coherence("alpha"), atol=0.02)


def test_no_taper_spans_epochs_gaps_or_jumps_in_time(rng):
    X, epochs = relay(rng, 6000), np.arange(6000) // 200
    expected, shifted = plain(X, groups=epochs).at("alpha").covariance_, X + 1e3 * rng.random(30)[epochs, None]
    apart = shifted.set_axis(np.arange(6000) + 50 * epochs)
    dated = apart.set_axis(pd.Timestamp("2020") + pd.to_timedelta(10 * apart.index, "ms"))
    for fitted in (plain(shifted, groups=epochs), plain(apart), plain(dated), plain(apart.reindex(range(7450)))):
        np.testing.assert_allclose(fitted.at("alpha").covariance_, expected, atol=1e-9)


def test_scattered_gaps_and_a_late_channel(rng):
    X = relay(rng).assign(flat=1.0)
    gappy = X.mask(rng.random(X.shape) < 0.01)
    gappy.loc[:12_000, "c"] = np.nan
    fitted, whole = ct.CrossSpectrum(BANDS, RATE, ct.ShrinkageCovariance()).fit(gappy), plain(X)
    assert fitted.n_rows_ == whole.n_rows_ and fitted.excluded_ == ["flat"]
    np.testing.assert_allclose(fitted.coherence("alpha"), whole.coherence("alpha"), atol=0.04)
    with pytest.warns(UserWarning, match="bridged"):
        plain(X.mask(rng.random(X.shape) < 0.1))


def test_regularising_a_short_record_predicts_better_and_ignores_a_sign(rng):
    X = np.cumsum(rng.standard_normal((3000, 20)), axis=1)
    bands = {"alpha": (8, 12)}
    fitted = ct.CrossSpectrum(bands, RATE).fit(X[:800])
    assert fitted.score(X[800:]) > plain(X[:800], bands).score(X[800:]) + 10
    X[:, 3] *= -1
    flipped = ct.CrossSpectrum(bands, RATE).fit(X[:800])
    np.testing.assert_allclose(flipped.coherence("alpha"), fitted.coherence("alpha"), atol=0.005)


@pytest.mark.parametrize("estimator", [ct.SampleCovariance(), ct.ShrinkageCovariance()], ids=repr)
def test_an_average_reference_does_not_link_every_pair(estimator, rng):
    X = rng.standard_normal((8000, 20))
    X[:, 1] += np.roll(X[:, 0], 1)
    fitted = ct.CrossSpectrum(BANDS, RATE, estimator).fit(X - X.mean(axis=1, keepdims=True))
    partial, edges = fitted.coherence("beta", "partial"), fitted.edges("beta")
    assert partial.loc[0, 1] == pytest.approx(0.5, abs=0.1) and np.median(partial) < 0.02
    assert edges.weight[0] ** 2 == pytest.approx(partial.loc[0, 1]) and edges.weight[1] < 0.2


def test_mne_epochs_bring_their_rate(rng):
    mne, X = pytest.importorskip("mne"), relay(rng, 4000)
    info = mne.create_info(list(X), RATE, "eeg")
    epochs = mne.EpochsArray(X.to_numpy().reshape(20, 200, 3).transpose(0, 2, 1), info, verbose="error")
    expected = plain(X, groups=np.arange(4000) // 200).at("beta").covariance_
    np.testing.assert_allclose(plain(epochs, rate=None).at("beta").covariance_, expected)
    with pytest.raises(ValueError, match="sampled at 100"):
        plain(epochs, rate=250)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bands": {"gamma": (30, 80)}}, "'gamma' reaches 80, beyond half the sampling rate"),
        ({"bands": {"odd": (12, 8)}}, "'odd' must have"),
        ({"bands": {"odd": 8}}, "'odd' must be two numbers"),
        ({"bands": {"thin": (8, 8.01)}}, "'thin' is 0.01 wide, and so needs a stretch of at least 10,000 rows"),
        ({"bands": [(8, 12)]}, "bands must map names"),
        ({"rate": 0}, "rate must be"),
        ({"estimator": ct.Clime()}, "not supported by the clime"),
    ],
)
def test_bad_settings_are_named(settings, message, rng):
    with pytest.raises(ValueError, match=message):
        ct.CrossSpectrum(**{"bands": BANDS, "rate": RATE} | settings).fit(relay(rng, 500))


@pytest.mark.parametrize("parts", [[1, 1j], [1, 0]])
def test_beamformer_is_capons(parts, rng):
    rows = pd.DataFrame(np.real_if_close(rng.standard_normal((30, 4, 2)) @ parts), columns=list("abcd"))
    fitted, steering = ct.SampleCovariance().fit(rows), rng.standard_normal((4, 3, 2)) @ [1, 1j]
    solved = np.linalg.solve(np.cov(rows.T, bias=True), steering)
    expected = solved / np.sum(steering.conj() * solved, axis=0)
    np.testing.assert_allclose(ct.beamformer(fitted, steering), expected)
    np.testing.assert_allclose(ct.beamformer(fitted, pd.Series(steering[:, 0], rows.columns)[::-1]), expected[:, 0])
    with pytest.raises(ValueError, match="zero at every sensor"):
        ct.beamformer(fitted, np.zeros(4))


def test_the_command(rng, tmp_path, capsys):
    X, out = relay(rng, 3000), tmp_path / "out"
    X.set_axis(pd.Index(np.arange(3000) / RATE, name="time")).to_csv(file := tmp_path / "rows.csv")
    main(["coherence", str(file), "--band", "<alpha>=8:12", "--method", "sample", "--out", str(out)])
    pairs = pd.read_csv(out / "coherence.csv", index_col=["source", "target"])
    assert pairs.loc[("a", "c"), "ordinary"] == pytest.approx(plain(X).coherence("alpha").loc["a", "c"], rel=1e-4)
    assert json.loads((out / "summary.json").read_text())["rate"] == RATE
    page = (out / "report.html").read_text()
    assert page.count("data:image/png") == 4 and "<alpha>" not in page
    with pytest.raises(SystemExit):
        main(["coherence", str(file), "--band", "gamma=30:80", "--out", str(tmp_path / "other")])
    assert "'gamma'" in capsys.readouterr().err and not (tmp_path / "other").exists()
