"""Checking the bands and the sampling rate."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from covtide.data.recordings import is_recording

Bands = dict[Any, tuple[float, float]]
_RATE_TOLERANCE = 1e-3  # a given rate may be a rounded form of a recording's own


def checked_rate(rate: Any, X: Any) -> float:
    """Return the rate that was given, or else that of an MNE recording, or else 1."""
    own = float(X.info["sfreq"]) if is_recording(X) else None
    if rate is None:
        return own or 1.0
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < float(rate) < np.inf:
        raise ValueError(f"rate must be a positive number of rows for each unit of time; got {rate!r}.")
    if own is not None and abs(float(rate) / own - 1) > _RATE_TOLERANCE:
        raise ValueError(f"The rate is given as {rate:g}, but the recording was sampled at {own:g} Hz.")
    return own or float(rate)


def checked_bands(bands: Any, rate: float) -> Bands:
    """Return the two edges of each band, which must lie between zero and half the rate."""
    if not isinstance(bands, Mapping) or not bands:
        raise ValueError(f'bands must map names to (low, high), such as {{"alpha": (8, 12)}}; got {bands!r}.')
    checked = {}
    for name, edges in bands.items():
        try:
            low, high = map(float, () if isinstance(edges, str) else edges)
        except (TypeError, ValueError):
            raise ValueError(f"The band {name!r} must be two numbers, (low, high); got {edges!r}.") from None
        if not 0 <= low < high:
            raise ValueError(f"The band {name!r} must have 0 ≤ low < high; got {low:g} to {high:g}.")
        if high > rate / 2:
            raise ValueError(
                f"The band {name!r} reaches {high:g}, beyond half the sampling rate ({rate / 2:g}, at a rate of "
                f"{rate:g}). Narrow the band, or give the true rate."
            )
        checked[name] = low, high
    return checked


def rate_of_times(times: pd.Index) -> float:
    """Return the rate that the labels of rows show: fractions in their own unit, or dates within a second in Hz."""
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        steps = (times[1:] - times[:-1]).total_seconds().to_numpy()
    else:
        steps = np.diff(times) if times.dtype.kind == "f" else np.ones(1)
    usual = np.median(steps)
    if not usual > 0 or (usual >= 1 and times.dtype.kind != "f"):
        return 1.0
    # The mean step undoes the rounding of times that were written as text.
    return float(f"{1 / steps[abs(steps - usual) < usual / 2].mean():.6g}")
