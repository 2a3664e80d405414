"""Fitting complex rows with the real families.

A row z = a + ib becomes the twins (a, b) and (−b, a), whose moments are those of z, written as a real matrix.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.families.base import Family
from covtide.families.blend import Blend
from covtide.families.factor import Factor
from covtide.families.glasso import Glasso, SizedGlasso
from covtide.families.sample import Sample
from covtide.families.shrinkage import LinearShrinkage, NonlinearShrinkage
from covtide.families.taper import Taper
from covtide.fitting.choice import splits_for
from covtide.fitting.fit import Fit, Options, as_fit, bytes_for_rows, fit
from covtide.matrices.hermitian import Hermitian, side_by_side
from covtide.moments.footprint import require_if_tall
from covtide.moments.series import Series
from covtide.selection.folds import FEWEST_ROWS

_BYTES_PER_ENTRY = 128  # of the complex matrix: its real form has four entries, and is copied a few times
_BYTES_PER_CELL = 128  # of the complex rows: the twins have four cells, and are copied as they are prepared
_MOST_ALIGNING = 2000  # rows, evenly spread, that set the phases; any phases give a valid fit


def takes_complex(family: Family | None) -> bool:
    """Whether a family has a form for complex rows."""
    if isinstance(family, Factor):
        return family.residual is None or takes_complex(family.residual)
    return isinstance(family, Sample | LinearShrinkage | NonlinearShrinkage | Taper | Glasso | Blend)


def embedded(family: Family, size: int) -> Family:
    """Return the family for the two parts of so many complex variables."""
    if isinstance(family, SizedGlasso):
        raise ValueError("n_edges does not work with complex rows. Give alpha, or take the first rows of edges().")
    if isinstance(family, LinearShrinkage) and family.target == "constant-correlation":
        raise ValueError('Complex rows have no constant correlation to shrink to. Use target="identity" or "diagonal".')
    if isinstance(family, Factor):
        residual = family.residual and embedded(family.residual, size)
        return replace(family, value=family.value and 2 * family.value, multiplicity=2, residual=residual)
    if not takes_complex(family):
        raise ValueError(
            f"Complex data not supported by the {family.name} method. "
            "Use the sample, shrinkage, factor, taper, graphical lasso or best estimator."
        )
    if isinstance(family, Blend):
        # Only the default candidates have needs; one that the user gave is not dropped silently.
        used = {label: each for label, each in family.members.items() if takes_complex(each) or not family.needs}
        return replace(family, members={label: embedded(each, size) for label, each in used.items()})
    if isinstance(family, Taper):
        return replace(family, geometry=family.geometry.subset(np.tile(np.arange(size), 2)))
    if isinstance(family, Glasso) and np.ndim(family.value):
        return replace(family, value=np.tile(family.value, (2, 2)))
    return family


def reference_phases(rows: Array) -> Array:
    """Return the phase of each variable in the leading component of the correlations.

    An ℓ₁ penalty on the two parts of an entry depends on its phase. Measured from these, no phase is arbitrary.
    """
    scores = np.nan_to_num(rows[:: -(-len(rows) // _MOST_ALIGNING)])
    scores = scores / np.maximum(np.linalg.norm(scores, axis=0), np.finfo(float).tiny)
    is_wide, last = scores.shape[0] < scores.shape[1], min(scores.shape) - 1
    gram = scores.conj() @ scores.T if is_wide else scores.T @ scores.conj()
    leading = linalg.eigh(gram, subset_by_index=(last, last))[1][:, 0]
    return np.exp(1j * np.angle(leading @ scores if is_wide else leading))


def _twins(rows: Array, like: Series) -> Series:
    """Return all the rows, and then all their twins as further runs."""
    return replace(
        like,
        values=side_by_side(np.r_[rows, 1j * rows]),
        weights=np.tile(like.weights, 2),
        runs=np.r_[like.runs, like.runs + like.runs[-1] + 1],
        centered=True,
        n_regressors=2 * like.n_regressors,
        event_columns=(),
    )


def _in_complex_terms(settings: dict[str, Any], size: int) -> dict[str, Any]:
    """Count each pair of factors once, and give a matrix of penalties its own shape back."""
    result = dict(settings)
    if "n_factors" in settings and settings["n_factors"] is not None:
        result["n_factors"] = (settings["n_factors"] + 1) // 2
    if np.ndim(settings.get("alpha", 0)) == 2:
        result["alpha"] = settings["alpha"][:size, :size]
    if "members" in settings:
        result["members"] = {label: _in_complex_terms(each, size) for label, each in settings["members"].items()}
    return result


def bytes_for_complex(family: Family, n_rows: int, size: int) -> float:
    """Return the bytes of the working copies of a tall table of complex rows, under an `embedded` family."""
    return _BYTES_PER_CELL * n_rows * size + bytes_for_rows(family, 2 * n_rows, 2 * size)


def fit_complex(family: Family, rows: Array, like: Series, options: Options) -> tuple[Hermitian, Fit]:
    """Estimate E[z zᴴ] from centred complex rows, which have the weights and runs of `like`.

    The `Fit` has the settings and records for the complex variables; its matrix is still that of their parts.
    """
    n, p = rows.shape
    remedy = "Complex estimates are held dense. Fit fewer variables or rows."
    require(_BYTES_PER_ENTRY * p**2 + _BYTES_PER_CELL * n * p, f"A complex fit of {p:,} variables", remedy)
    family, phases = embedded(family, p), reference_phases(rows)
    require_if_tall(bytes_for_complex(family, n, p), "Fitting", rows.shape)
    twins = _twins(rows / phases, like)
    # Given splits keep each row in its place, and twins in one fold: either would predict the other.
    paired = replace(options, cv=[], loss=options.loss_for(family), common_units=False, confounds=None)
    prepared = paired.prepare_for(family, twins)
    if n < FEWEST_ROWS and not family.is_fixed:
        chosen = family.by_formula(prepared.moments)
        result = as_fit(chosen, chosen.estimate(prepared.moments), prepared, prepared.moments, {"selection": "formula"})
    else:
        measured = {name: getattr(prepared.series, name) for name in ("decorrelation_lag", "variance_inflation")}
        splits = [] if family.is_fixed else splits_for(family, replace(like, **measured), options.cv)
        both = [(np.r_[train, train + n], np.r_[test, test + n]) for train, test in splits]
        result = fit(family, twins, replace(paired, cv=both), prepared)
    ranking = [
        row | {"settings": _in_complex_terms(row["settings"], p)} if "settings" in row else row
        for row in result.ranking
    ]
    return Hermitian.from_real(result.matrix, phases), replace(
        result,
        n_effective=result.n_effective / 2,
        settings=_in_complex_terms(result.settings, p),
        curve=[_in_complex_terms(row, p) for row in result.curve],
        ranking=ranking,
        outliers=None,
        rank=result.rank and (result.rank + 1) // 2,
        factor_model=None,
    )
