"""Spectra, validation curves and series in time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from covtide.data.table import ingest
from covtide.moments.columns import sample
from covtide.moments.rows import RowMoments
from covtide.plot.excerpts import correlation_among
from covtide.plot.style import MUTED, NEGATIVE, POSITIVE, axes, label
from covtide.theory.spectra import MarchenkoPastur

_SETTINGS = ("alpha", "threshold", "width", "band", "inflation", "n_factors", "bandwidth")


def _logarithmic(ax: Axes, which: str) -> None:
    """Use a log scale with plain numbers, which also spares matplotlib from typesetting formulas."""
    getattr(ax, f"set_{which}scale")("log", nonpositive="mask")
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_major_formatter(FormatStrFormatter("%g"))
    axis.set_minor_locator(NullLocator())
    if axis.get_data_interval()[1] < 100 * axis.get_minpos():  # powers of ten alone might leave a single tick
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def spectrum(fitted: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the eigenvalues of the sample and fitted correlation matrices, and the largest that noise alone would give.

    X is the fitted data. The noise edge is Marchenko and Pastur's, at the effective sample size. Of more than 600
    variables, a fixed sample is used.
    """
    p, series = fitted.matrix_.size, ingest(X, independent=True).series
    if series.shape[1] != p:
        raise ValueError(f"X has {series.shape[1]} usable variables, but the fit had {p}. Pass the fitted data.")
    variables = np.arange(p)[sample(series.shape)]
    raw = RowMoments(series.sampled_scores(), series.weights, gappy=series.gappy).spectrum[0]
    estimated = np.linalg.eigvalsh(correlation_among(fitted.matrix_, variables))[::-1]
    ax = axes(ax)
    for values, name, colour in ((raw, "sample", MUTED), (estimated[estimated > 1e-10], "estimate", NEGATIVE)):
        ax.plot(np.arange(1, len(values) + 1), values, ".-", color=colour, label=name, linewidth=1, markersize=4)
    edge = MarchenkoPastur(len(variables) / fitted.effective_sample_size_).edges[1]
    ax.axhline(edge, color=POSITIVE, linestyle="--", linewidth=1, label="noise edge")
    for which in "xy":
        _logarithmic(ax, which)
    part = "" if len(variables) == p else f" of {len(variables)} sampled variables"
    ax.set(xlabel="rank", ylabel="eigenvalue", title=f"Spectrum{part}")
    ax.legend(frameon=False, loc="lower left")
    return ax


def validation(fitted: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the held-out loss of each setting tried: against the setting, or for several families along each search."""
    trials = fitted.selection_
    trials = trials[np.isfinite(trials["loss"].to_numpy(dtype=float))]
    if trials.empty:
        raise ValueError("This fit validated nothing: its settings were given, or chosen by a formula.")
    ax, excess = axes(ax), trials["loss"] - trials["loss"].min()
    varied = [name for name in _SETTINGS if name in trials and trials[name].nunique() > 1]
    if trials["family"].nunique() > 1 or not varied:
        for name, values in excess.groupby(trials["family"], sort=False):
            ax.plot(np.arange(1, len(values) + 1), values, ".-", label=label(name), linewidth=1)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("step of the search")
    else:
        setting = varied[0]
        stages = [trials[name] for name in ("refit", "adaptive", "scored") if name in trials] or [trials["family"]]
        for key, values in excess.groupby(stages, sort=False):
            parts = [
                part if isinstance(part, str) else stage.name for stage, part in zip(stages, key, strict=True) if part
            ]
            positions = trials.loc[values.index, setting].sort_values()
            ax.plot(
                positions, values[positions.index], ".-", label=", ".join(parts) or "plain", linewidth=1, markersize=3
            )
        positive = trials[setting][trials[setting] > 0]
        if positive.max() > 20 * positive.min():
            _logarithmic(ax, "x")
        ax.set_xlabel(setting)
    top = max(2 * excess.median(), 0.02 * excess.max(), 1e-9)  # the far ends of a path would flatten what matters
    ax.set(ylim=(-0.04 * top, top), ylabel="held-out loss above the least", title="Validation")
    ax.legend(edgecolor="none", fontsize=8, loc="upper right")
    return ax


def history(frame: pd.DataFrame, title: str = "", count: int = 6, *, ax: Axes | None = None) -> Axes:
    """Draw the first `count` columns of a frame over time: `edge_history()`, `eigenvalue_history()`, or EOF scores."""
    ax = axes(ax)
    times = frame.index.get_level_values(-1)
    if times.dtype.kind not in "fiuM":
        times = pd.RangeIndex(len(frame))
    lines = ax.plot(times, frame.iloc[:, :count].to_numpy(), linewidth=1.1) if frame.shape[1] else []
    if times.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    if lines:
        ax.legend(
            lines, [label(name, 36) for name in frame.columns[:count]], edgecolor="none", fontsize=7, loc="upper left"
        )
    ax.set_title(label(title, 60))
    return ax


def returns(results: dict[str, Any], window: int = 63, *, ax: Axes | None = None) -> Axes:
    """Draw the rolling volatility, for each period, of the results of `backtest`, given by name."""
    frame = pd.DataFrame({name: result.returns for name, result in results.items()})
    window = max(2, min(window, len(frame) // 4))
    return history(frame.rolling(window).std(), f"Volatility over the last {window} rows", len(results), ax=ax)


def modes(fitted: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the share of variance in each mode of an `EOF`, with North's errors and the noise edge."""
    ax, table = axes(ax), fitted.summary()
    percent = 100 * table["ratio"].sum() / table["variance"].sum()
    ax.errorbar(table.index, 100 * table["ratio"], percent * table["error"], fmt="o", color=NEGATIVE, capsize=3)
    ax.axhline(percent * fitted.noise_edge_, color=POSITIVE, linestyle="--", linewidth=1, label="noise edge")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="mode", ylabel="% of variance", title="Variance explained", ylim=(0, None))
    ax.legend(frameon=False)
    return ax
