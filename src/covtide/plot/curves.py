"""Spectra, validation curves and series in time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from covtide.data.table import ingest
from covtide.matrices.hermitian import refuse_complex
from covtide.moments.columns import sample
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series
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
    """Draw the eigenvalues of the sample and fitted correlation matrices, and the largest that noise would give.

    The noise edge is Marchenko and Pastur's [1]_, at the effective sample size. Of more than 600 variables, a fixed
    sample is used.

    Parameters
    ----------
    fitted : estimator
        A fitted covariance estimator.
    X : array-like, DataFrame or DataArray of shape (n, p)
        The rows that it was fitted to.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    heatmap : The entries of the estimate.

    References
    ----------
    .. [1] Marchenko, V. A. and Pastur, L. A. (1967). Distribution of eigenvalues for some sets of random matrices.
       Mathematics of the USSR-Sbornik 1, 457–483.

    Examples
    --------
    >>> import covtide as ct
    >>> from matplotlib.figure import Figure
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 8), 200, random_state=0)
    >>> ct.plot.spectrum(ct.SampleCovariance().fit(rows), rows, ax=Figure().subplots()).get_title()
    'Spectrum'
    """
    return draw_spectrum(fitted, ingest(X, independent=True).series, ax=ax)


def draw_spectrum(fitted: Any, series: Series, *, ax: Axes | None = None) -> Axes:
    """Do `spectrum` for rows that have been checked already."""
    p = refuse_complex(fitted.matrix_).size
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
    """Draw the cross-validation curve of a fit.

    The held-out loss is drawn against the setting or, if several methods were tried, against the step of each search.

    Parameters
    ----------
    fitted : estimator
        A fitted estimator whose setting was chosen by cross-validation.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If nothing was cross-validated.

    See Also
    --------
    spectrum : The effect of the chosen setting on the eigenvalues.

    Examples
    --------
    >>> import covtide as ct
    >>> from matplotlib.figure import Figure
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 8), 200, random_state=0)
    >>> ct.plot.validation(ct.FactorCovariance().fit(rows), ax=Figure().subplots()).get_title()
    'Cross-validation'
    """
    trials = fitted.selection_
    trials = trials[np.isfinite(trials["loss"].to_numpy(dtype=float))]
    if trials.empty:
        raise ValueError("This fit cross-validated nothing: its settings were given, or chosen by a formula.")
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
    ax.set(ylim=(-0.04 * top, top), ylabel="held-out loss above the lowest", title="Cross-validation")
    ax.legend(edgecolor="none", fontsize=8, loc="upper right")
    return ax


def history(frame: pd.DataFrame, title: str = "", count: int = 6, *, ax: Axes | None = None) -> Axes:
    """Draw the first columns of a frame over time.

    Parameters
    ----------
    frame : DataFrame
        Series with time as their index, such as ``edge_history()`` or ``eigenvalue_history()`` of a `TimeVarying` fit,
        or the scores of an `EOF`.
    title : str, default=""
        The title of the plot.
    count : int, default=6
        How many columns to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    returns : The volatility of backtested portfolios over time.

    Examples
    --------
    >>> import covtide as ct
    >>> from matplotlib.figure import Figure
    >>> import pandas as pd
    >>> ct.plot.history(pd.DataFrame({"a ~ b": [0.1, 0.3, 0.2]}), "Edges", ax=Figure().subplots()).get_title()
    'Edges'
    """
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
    """Draw the rolling volatility of backtested portfolios, for each period and not annualised.

    Parameters
    ----------
    results : dict
        Results of `covtide.backtest`, by the name to show.
    window : int, default=63
        The rows in each standard deviation, at most a quarter of all. The default is three months of trading days.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    covtide.backtest : Compute the results.

    Examples
    --------
    >>> import covtide as ct
    >>> from matplotlib.figure import Figure
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 8), 200, random_state=0)
    >>> results = {"sample": ct.backtest(rows / 100, ct.SampleCovariance(), window=100, step=50)}
    >>> ct.plot.returns(results, 20, ax=Figure().subplots()).get_title()
    'Volatility over the last 20 rows'
    """
    frame = pd.DataFrame({name: result.returns for name, result in results.items()})
    window = max(2, min(window, len(frame) // 4))
    return history(frame.rolling(window).std(), f"Volatility over the last {window} rows", len(results), ax=ax)


def modes(fitted: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the share of variance in each mode, with North's sampling errors [1]_ and the noise edge.

    Parameters
    ----------
    fitted : EOF
        A fitted `EOF`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    field : The map of one mode.

    References
    ----------
    .. [1] North, G. R., Bell, T. L., Cahalan, R. F. and Moeng, F. J. (1982). Sampling errors in the estimation of
       empirical orthogonal functions. Monthly Weather Review 110, 699–706.

    Examples
    --------
    >>> import covtide as ct
    >>> from matplotlib.figure import Figure
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 8), 200, random_state=0)
    >>> ct.plot.modes(ct.EOF(3).fit(rows), ax=Figure().subplots()).get_title()
    'Variance explained'
    """
    ax, table = axes(ax), fitted.summary()
    percent = 100 * table["ratio"].sum() / table["variance"].sum()
    ax.errorbar(table.index, 100 * table["ratio"], percent * table["error"], fmt="o", color=NEGATIVE, capsize=3)
    ax.axhline(percent * fitted.noise_edge_, color=POSITIVE, linestyle="--", linewidth=1, label="noise edge")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="mode", ylabel="% of variance", title="Variance explained", ylim=(0, None))
    ax.legend(frameon=False)
    return ax
