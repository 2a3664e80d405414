"""Cross-spectra against complex Ledoit–Wolf and mne-connectivity, and the beamformer."""

import time
from collections.abc import Callable

import numpy as np

import covtide as ct
from benchmarks.harness import data_folder, geometric_mean, row, target
from covtide.spectral.fourier import fourier_rows
from covtide.spectral.stretches import Stretches

PEERS = ["mne-connectivity"]
EEG_BANDS = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 12), "beta": (13, 30), "gamma": (30, 45)}


def _rows(X: np.ndarray, band: tuple[float, float], rate: float = 1.0) -> np.ndarray:
    return fourier_rows(Stretches(X, np.zeros(len(X), int)), "band", band, rate)[0]


def _noise(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal((*shape, 2)) @ [1, 1j] / np.sqrt(2)


def ledoit_wolf(Z: np.ndarray) -> np.ndarray:
    """Linear shrinkage of the Hermitian sample covariance of centred rows towards a multiple of the identity."""
    n, p = Z.shape
    sample = Z.T @ Z.conj() / n
    goal = np.trace(sample).real / p * np.eye(p)
    noise = (np.mean(np.sum(abs(Z) ** 2, axis=1) ** 2) - np.sum(abs(sample) ** 2)) / n
    return sample + min(1, noise / np.sum(abs(sample - goal) ** 2)) * (goal - sample)


def _stein(estimate: np.ndarray, truth: np.ndarray) -> float:
    ratio = np.linalg.solve(estimate, truth)
    return float(np.trace(ratio).real - np.linalg.slogdet(ratio)[1] - len(truth))


def _phase_effect(fitted: ct.CrossSpectrum, X: np.ndarray) -> float:
    """The largest change of an ordinary or partial coherence, when one channel turns by a radian at all frequencies."""
    X = X.copy()
    X[:, 7] = np.fft.irfft(np.fft.rfft(X[:, 7]) * np.exp(1j), len(X))
    turned, (band,) = ct.CrossSpectrum(fitted.bands, fitted.rate).fit(X), fitted.bands
    changes = [turned.coherence(band, kind) - fitted.coherence(band, kind) for kind in ("ordinary", "partial")]
    return float(np.abs(changes).max())


def sparse_var(rng: np.random.Generator, kind: str, p: int, n: int, band: tuple[float, float]):
    """Rows of a VAR(1) in which each series follows itself and one other, and the band's mean cross-spectrum."""
    coef, order = 0.4 * np.eye(p), rng.permutation(p) if kind != "chain" else np.arange(p)
    parents = [rng.integers(k) if kind == "tree" else k - 1 for k in range(1, p)]
    coef[order[1:], order[parents]] = rng.choice([-0.45, 0.45], p - 1)
    X = rng.standard_normal((n + 200, p))
    for t in range(1, len(X)):
        X[t] += coef @ X[t - 1]
    gains = np.linalg.inv(np.eye(p) - coef * np.exp(-2j * np.pi * np.linspace(*band, 41))[:, None, None])
    return X[200:], 2 * np.mean(gains.conj() @ gains.transpose(0, 2, 1), axis=0)


def stein_loss() -> None:
    """Sparse autoregressions of 40 series, with about 80 Fourier rows; and the effect of one channel's phase."""
    band, moved = (0.1, 0.14), 0.0
    for kind in ("chain", "shuffled chain", "tree"):
        losses = []
        for seed in range(4):
            X, truth = sparse_var(np.random.default_rng(seed), kind, 40, 2200, band)
            fitted = ct.CrossSpectrum({"band": band}).fit(X)
            losses.append(
                [_stein(each, truth) for each in (fitted.at("band").covariance_, ledoit_wolf(_rows(X, band)))]
            )
            moved = max(moved, _phase_effect(fitted, X))
        ours, theirs = map(geometric_mean, np.transpose(losses))
        row(kind, rows=str(fitted.n_rows_["band"]), covtide=ours, ledoit_wolf=theirs)
        target(f"{kind}: Ledoit–Wolf's loss over ours", theirs / ours, at_least=2.5)
    target("largest change of a coherence with a channel's phase", moved, at_most=0.02)


def eeg() -> None:
    """The alpha band of ten seconds of EEG, scored on the next ten, in nats for each complex value."""
    X, gains, band = ct.read(data_folder() / "eeglab_data.set").to_numpy(), [], EEG_BANDS["alpha"]
    moved = []
    for start in range(0, len(X) - 2560, 2560):
        train, test = X[start : start + 1280], _rows(X[start + 1280 : start + 2560], band, 128)
        fitted = ct.CrossSpectrum({"alpha": band}, 128).fit(train)
        ours = fitted.at("alpha").covariance_
        moved.append(_phase_effect(fitted, train))
        losses = [
            np.sum(test.conj().T * np.linalg.solve(each, test.T)).real / len(test) + np.linalg.slogdet(each)[1]
            for each in (ours, ledoit_wolf(_rows(train, band, 128)))
        ]
        gains.append((losses[1] - losses[0]) / X.shape[1])
    row("gain over Ledoit–Wolf", stretches=str(len(gains)), mean=float(np.mean(gains)), least=float(min(gains)))
    target("mean gain", float(np.mean(gains)), at_least=0)
    row(
        "change with a channel's phase",
        median=float(np.median(moved)),
        over_the_bound=str(np.sum(np.greater(moved, 0.02))),
    )
    target("largest change of a coherence with a channel's phase", max(moved), at_most=0.02)


def _cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def speed() -> None:
    """64 channels, ten minutes at 250 Hz, five bands, in CPU seconds. The peer gets epochs of two seconds."""
    from mne_connectivity import spectral_connectivity_epochs

    rng = np.random.default_rng(0)
    X = sparse_var(rng, "tree", 64, 150_000, (0, 0.5))[0]
    X += rng.standard_normal((len(X), 4)) @ rng.standard_normal((4, 64))
    ct.CrossSpectrum({"warm": (8, 12)}, 250).fit(X[:5000, :16])

    def ours(estimator: object) -> list[object]:
        fitted = ct.CrossSpectrum(EEG_BANDS, 250, estimator).fit(X)
        return [fitted.coherence(name) for name in EEG_BANDS]

    plain, best = (_cpu_seconds(lambda each=each: ours(each)) for each in (ct.SampleCovariance(), None))
    epochs, (low, high) = X.reshape(300, 500, 64).transpose(0, 2, 1), zip(*EEG_BANDS.values(), strict=True)
    settings = {"method": "coh", "sfreq": 250, "fmin": low, "fmax": high, "faverage": True, "verbose": "error"}
    peer = {
        mode: _cpu_seconds(lambda mode=mode: spectral_connectivity_epochs(epochs, mode=mode, **settings))
        for mode in ("multitaper", "fourier")
    }
    row("CPU seconds", default=best, sample=plain, **peer)
    target("the default, in seconds", best, at_most=5)
    target("speed over mne-connectivity's multitaper", peer["multitaper"] / plain, at_least=3)


def beamformer() -> None:
    """The loss of output signal to noise, in dB, with 64 sensors in a line and five jammers 20 dB above the noise."""
    for n, most in ((32, 1.2), (128, 0.3)):
        losses = []
        for seed in range(10):
            rng = np.random.default_rng(seed)
            angles = np.radians([0, *rng.uniform(10, 70, 5) * rng.choice([-1, 1], 5)])
            steering, *jammers = np.exp(1j * np.pi * np.outer(np.sin(angles), np.arange(64)))
            truth = 100 * np.transpose(jammers) @ np.conj(jammers) + np.eye(64)
            Z = 10 * _noise(rng, n, 5) @ jammers + _noise(rng, n, 64)
            weights = ct.beamformer(ct.BestCovariance().fit(Z), steering), np.linalg.solve(ledoit_wolf(Z), steering)
            best = np.vdot(steering, np.linalg.solve(truth, steering)).real
            losses.append([best * np.vdot(w, truth @ w).real / abs(np.vdot(w, steering)) ** 2 for w in weights])
        ours, theirs = np.mean(10 * np.log10(losses), axis=0).tolist()
        row(f"{n} rows", covtide=ours, ledoit_wolf=theirs)
        target(f"dB lost at {n} rows", ours, at_most=most)


CASES = [stein_loss, eeg, speed, beamformer]
