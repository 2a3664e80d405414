"""The regression of each link on what is known about the subjects."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, special

from covtide.compute.arrays import Array
from covtide.compute.tasks import run_here
from covtide.moments.columns import blocks

_ALONE = 1 - 1e-8  # a leverage above which the model fits a subject exactly
_ROUNDING = 1e-10  # a standard error of a correlation below this says that subjects are copies


@dataclass(frozen=True, eq=False)
class Model:
    """The `tested` columns of a design, and an orthonormal basis of the `others`. `levels` is None for a number."""

    tested: Array
    others: Array
    levels: list[Any] | None

    @classmethod
    def of(cls, design: Any, covariates: Any, names: list[Any], named: bool) -> Self:
        """Check a design and any covariates for these subjects."""
        frame = _by_subject("design", design, names, named)
        if frame.shape[1] != 1:
            raise ValueError(f"design has {frame.shape[1]} columns. Give the one to test, and the rest as covariates.")
        if frame.iloc[:, 0].nunique() < 2:
            raise ValueError("design is the same for every subject, so there is nothing to compare.")
        tested, levels = _columns(frame.iloc[:, 0])
        if levels is not None and len(levels) == len(names):
            raise ValueError("design gives every subject a label of its own. Give groups, or numbers.")
        held = pd.DataFrame() if covariates is None else _by_subject("covariates", covariates, names, named)
        others = _basis(np.column_stack([np.ones(len(names)), *(_columns(column)[0] for _, column in held.items())]))
        whole = _basis(np.c_[others, tested])
        if whole.shape[1] >= len(names) - 1:
            raise ValueError(f"This design needs at least {whole.shape[1] + 2} subjects, but there are {len(names)}.")
        if whole.shape[1] < others.shape[1] + tested.shape[1]:
            raise ValueError("design follows from the covariates, so their effects cannot be told apart.")
        alone = (np.square(whole).sum(axis=1) > _ALONE) & (np.square(others).sum(axis=1) <= _ALONE)
        if alone.any():
            raise ValueError(
                f"Subject {names[np.argmax(alone)]!r} is alone in its group, whose spread is then unknown."
            )
        return cls(tested, others, levels)

    def test(self, links: Array, sizes: Array) -> tuple[Array, Array, Array, float]:
        """Return the estimate, standard error and p-value for each column of `links`, and the degrees of freedom.

        A subject's variance is taken as a common part plus 1 / its size. That only sets the weights: the standard
        errors come from each subject's own residual.
        """
        common = max(float(links.var(axis=0, ddof=1).mean() - np.mean(1 / sizes)), 0.0)
        roots = (common + 1 / sizes)[:, None] ** -0.5
        count, tested, others = self.tested.shape[1], self.tested * roots, _basis(self.others * roots)
        tested = tested - others @ (others.T @ tested)
        whole, influence = np.c_[others, _basis(tested)], np.linalg.pinv(tested)
        maker = np.eye(len(links)) - whole @ whole.T
        scaled = influence / np.sqrt(np.maximum(maker.diagonal(), 1 - _ALONE))
        overlaps = scaled.T @ np.linalg.solve(influence @ influence.T, scaled)
        dof = float(count * (count + 1) / (2 * np.square(overlaps * maker).sum()) - count + 1)
        if dof <= 0:
            raise ValueError("The groups are too small for so many of them to be compared. Merge some.")

        contrasts = np.array([later - earlier for earlier, later in combinations(np.eye(count + 1)[:, 1:], 2)])
        estimate, error, p_value = np.empty((3, links.shape[1]))

        def test(part: slice) -> None:
            weighted = links[:, part] * roots
            effects = influence @ weighted
            variances = (scaled[:, None] * scaled @ np.square(maker @ weighted)).transpose(2, 0, 1)
            wald = np.einsum("jl,ljk,kl->l", effects, _inverses(variances), effects)
            tails = special.fdtrc(count, dof, np.maximum(wald, 0) * dof / (count * (dof + count - 1)))
            p_value[part] = np.where(links[:, part].std(axis=0) > _ROUNDING, tails, np.nan)
            chosen = contrasts[np.abs(contrasts @ effects).argmax(axis=0)]
            estimate[part] = np.einsum("lj,jl->l", chosen, effects)
            error[part] = np.sqrt(np.einsum("lj,ljk,lk->l", chosen, variances, chosen))

        run_here(test, blocks(links.shape), label="Testing the links")
        return estimate, error, p_value, dof


def _inverses(variances: Array) -> Array:
    """Return the pseudo-inverse of each matrix. Single numbers skip LAPACK, which takes microseconds for each."""
    if variances.shape[1] > 1:
        return np.linalg.pinv(variances, hermitian=True)
    return np.divide(1, variances, out=np.zeros(variances.shape), where=variances > 0)


def _basis(columns: Array) -> Array:
    """Return an orthonormal basis of some columns, whatever their units."""
    lengths = np.linalg.norm(columns, axis=0)
    return linalg.orth(columns[:, lengths > 0] / lengths[lengths > 0], _ROUNDING)


def _columns(values: pd.Series) -> tuple[Array, list[Any] | None]:
    """Return numbers as one centred column, or labels as a column for each but the first, and those labels."""
    if values.dtype.kind in "iuf":
        numbers = values.to_numpy(dtype=float)[:, None]
        return numbers - np.median(numbers), None
    labels = pd.Categorical(values).remove_unused_categories()
    return np.eye(len(labels.categories))[labels.codes, 1:], labels.categories.tolist()


def _by_subject(what: str, given: Any, names: list[Any], named: bool) -> pd.DataFrame:
    """Return a frame with one row for each subject, in their order. Labels are matched if both sides have them."""
    by_name = isinstance(given, Mapping) and all(np.ndim(value) == 0 for value in given.values())
    if by_name or hasattr(given, "to_pandas"):
        given = pd.Series(given) if by_name else given.to_pandas()
    frame, wanted = pd.DataFrame(given).infer_objects(), pd.Index(names, tupleize_cols=False)
    # Counting from 0 is no label, unless the subjects are named by those very numbers.
    numbered = isinstance(frame.index, pd.RangeIndex) and frame.index.start == 0
    has_labels = isinstance(given, pd.Series | pd.DataFrame) and (not numbered or wanted.isin(frame.index).all())
    if by_name or (named and has_labels):
        if len(lacking := wanted[~wanted.isin(frame.index)]):
            raise ValueError(f"{what} has nothing for the subjects {lacking[:8].tolist()}.")
        if len(frame := frame.loc[wanted]) > len(names):
            raise ValueError(f"{what} repeats the subject {frame.index[frame.index.duplicated()][0]!r}.")
    elif len(frame) != len(names):
        raise ValueError(f"{what} has {len(frame)} rows, but there are {len(names)} subjects.")
    if (missing := (frame.isna() | frame.isin([np.inf, -np.inf])).any(axis=1)).any():
        raise ValueError(f"{what} is missing or infinite for the subjects {wanted[missing.to_numpy()][:8].tolist()}.")
    return frame
