"""From raw rows to rows that are nearly Gaussian and independent, and have the same covariance."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.moments.columns import Columns, Index, blocks, derive, read
from covtide.moments.dependence import measured
from covtide.moments.prewhitening import common_filter
from covtide.moments.robust import WildCells, row_factors, wild_cells
from covtide.moments.series import Series

Switch = bool | str  # True, False or "auto"
_FEWEST_ROWS = 20  # below this, neither tails nor dynamics can be told from chance


@dataclass(frozen=True, eq=False)
class Prepared:
    """`series` is `mixing @ (raw − its mean)`, or `raw` itself where `mixing` is None. `raw` has no wild cells."""

    series: Series
    raw: Series
    mixing: sparse.csr_array | None
    wild: WildCells | None
    settings: dict[str, Any]


def _mix(mixing: sparse.csr_array, location: Array, table: Columns, columns: Index) -> Array:
    return mixing @ (read(table, columns) - location[columns])


def _mixed(raw: Series, mixing: sparse.csr_array, location: Array) -> Series:
    return measured(replace(raw, values=derive(raw.values, partial(_mix, mixing, location))))


def _survives_gaps(raw: Series, filtered: Series) -> bool:
    """A filter spreads each gap to the next rows. Say whether it still leaves more information than it takes."""
    if not raw.gappy:
        return True
    before, after = (
        np.concatenate([np.isfinite(read(series.values, part)).sum(axis=0) for part in blocks(series.shape)])
        for series in (raw, filtered)
    )
    return bool((after >= np.maximum(2, before / 4)).all() and np.mean(after / before) * raw.memory > filtered.memory)


def prepare(series: Series, prewhiten: Switch, robust: Switch, entrywise: bool = False) -> Prepared:
    """Replace wild cells, filter out shared dynamics and even out heavy-tailed rows, where the data call for it."""
    enough = series.shape[0] >= _FEWEST_ROWS
    wild = wild_cells(series, eager=robust is True) if robust is True or (robust and enough) else None
    if wild is not None:
        series = replace(series, values=wild.removed_from(series.values))
    series = raw = measured(series)
    mixing = None
    settings: dict[str, Any] = {"prewhiten": False, "robust": wild is not None and len(wild.rows) > 0}
    if not enough or not (robust or prewhiten):
        return Prepared(series, raw, mixing, wild, settings)

    location = raw.moments().location
    if prewhiten and not raw.independent and (whitener := common_filter(raw, insist=prewhiten is True)):
        filtered = _mixed(raw, whitener.matrix, location)
        if _survives_gaps(raw, filtered):
            series, mixing = filtered, whitener.matrix
            settings |= {"prewhiten": True, "autoregression": whitener.coefficients.tolist()}
    if robust and (heavy := row_factors(series, entrywise)):
        factors = sparse.diags_array(heavy[0], format="csr")
        mixing = factors if mixing is None else factors @ mixing
        series = _mixed(raw, mixing, location)
        settings |= {"robust": True, "tail_freedom": heavy[1]}
    return Prepared(series, raw, mixing, wild, settings)
