"""The analysis step of an ensemble Kalman filter, on checked input."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.data.containers import time_dimension, unpack
from covtide.data.table import Table, ingest
from covtide.matrices.base import Matrix, symmetrized
from covtide.matrices.factorizations import Cholesky
from covtide.matrices.iterative import conjugate_gradients
from covtide.moments.columns import read

_MOST_DIRECT = 1500  # observations; more are solved for iteratively, which is linear in their number
_MOST_CELLS = 2**24  # of a dense PHᵀ
_SMALL_STATE, _COLUMNS_PER_MEMBER = 500, 4  # a dense PHᵀ is quicker for so few variables or observations (empirical)


@dataclass(frozen=True, eq=False)
class Forecast:
    """An ensemble and the observations that bear on it. Only the `columns` of `members` that vary can be updated."""

    table: Table
    members: Array
    columns: Array
    operator: sparse.csr_array  # H, on `columns`
    noise: Array
    innovation: Array  # the observations, less their ensemble mean
    anomalies: Array  # observations × members: what each member predicts, less the mean


def checked_forecast(ensemble: Any, observations: Any, observe: Any, noise: Any) -> Forecast:
    """Check the input, and drop observations that are missing or that look at a masked variable."""
    table = ingest(ensemble, independent=True)
    layout, members = table.layout, read(unpack(ensemble).values)
    if np.ptp(np.isnan(members).view(np.int8), axis=0).any():
        raise ValueError("The ensemble contains NaN in some members only; its model run may have diverged.")
    columns = layout.kept if layout.grid is None else layout.grid.cells[layout.kept]
    operator = _operator(observe, members.shape[1])
    count = operator.shape[0]
    values: Array = np.ma.filled(np.ma.asarray(observations, dtype=float), np.nan).ravel()
    if len(values) != count or np.isinf(values).any():
        raise ValueError(f"observations must be {count} numbers, one for each entry of observe, with NaN if missing.")
    variances = np.asarray(noise, dtype=float)
    if variances.shape not in ((), (count,)):
        raise ValueError(f"noise must be one variance, or {count} of them; got shape {variances.shape}.")
    predicted = np.stack([operator @ member for member in members], axis=1)
    used = np.flatnonzero(~np.isnan(values + predicted[:, 0]))
    variances, predicted, operator = np.broadcast_to(variances, count)[used], predicted[used], operator[used]
    if not (np.isfinite(variances).all() and (variances > 0).all()):
        raise ValueError("noise holds the variances of the observation errors, so it must be positive and finite.")
    if len(columns) < members.shape[1]:
        operator = operator[:, columns]
    mean = predicted.mean(axis=1)
    return Forecast(table, members, columns, operator, variances, values[used] - mean, predicted - mean[:, None])


def _operator(observe: Any, size: int) -> sparse.csr_array:
    if sparse.issparse(observe) or np.ndim(observe) == 2:
        operator = sparse.csr_array(observe, dtype=float)
        if operator.shape[1] != size or not np.isfinite(operator.data).all():
            raise ValueError(f"observe must be a finite matrix with {size} columns; got shape {operator.shape}.")
        return operator
    indices = np.atleast_1d(observe)
    if indices.dtype == bool and len(indices) == size:
        indices = np.flatnonzero(indices)
    if len(indices) and (indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= size):
        raise ValueError(f"observe must be positions from 0 to {size - 1}, or a matrix with {size} columns.")
    count = len(indices)
    narrow = sparse.get_index_dtype(maxval=max(size, count))  # a wider type would make products copy the covariance
    return sparse.csr_array((np.ones(count), indices.astype(narrow), np.arange(count + 1, dtype=narrow)), (count, size))


def analysis(forecast: Forecast, matrix: Matrix, inflation: float, method: str, rng: np.random.Generator) -> Array:
    """Return the updated members, given an estimate of their covariance with divisor n."""
    members, n = forecast.members, len(forecast.members)
    if inflation == 1:
        updated = members.copy()
    else:
        updated = members - members.mean(axis=0)
        updated *= inflation - 1
        updated += members
    if not len(forecast.noise):
        return updated
    anomalies = inflation * forecast.anomalies
    if method == "denkf":  # half the gain shrinks the spread about as a square root would (Sakov and Oke 2008)
        innovations = forecast.innovation[:, None] - anomalies / 2
    else:
        errors = rng.standard_normal(anomalies.shape) * np.sqrt(forecast.noise)[:, None]
        innovations = forecast.innovation[:, None] - anomalies + errors - errors.mean(axis=1, keepdims=True)
    # Scaling P leaves the same gain as dividing R.
    increments = _gain_times(innovations, matrix, forecast.operator, forecast.noise * (n - 1) / (n * inflation**2))
    columns = forecast.columns if len(forecast.columns) < members.shape[1] else slice(None)
    for member, increment in zip(updated, increments, strict=True):
        member[columns] += increment
    return updated


def _gain_times(targets: Array, matrix: Matrix, operator: sparse.csr_array, noise: Array) -> Iterable[Array]:
    """Return PHᵀ(HPHᵀ + R)⁻¹ times each column of `targets`. P is only ever multiplied."""
    count, size = operator.shape
    cheap = size <= _SMALL_STATE or count <= _COLUMNS_PER_MEMBER * targets.shape[1]
    if cheap and count <= _MOST_DIRECT and count * size <= _MOST_CELLS:
        cross = matrix.dot(operator.T.toarray())
        return Cholesky(symmetrized(operator @ cross) + np.diag(noise)).solve(targets).T @ cross.T
    held = matrix.held_sparse("covariance")
    if held is None:
        jacobi = 1 / (operator.power(2) @ matrix.diagonal() + noise)
        solved = conjugate_gradients(lambda b: operator @ matrix.dot(operator.T @ b) + (b.T * noise).T, targets, jacobi)
        return matrix.dot(operator.T @ solved).T
    cross = operator @ held
    system = cross @ operator.T + sparse.diags_array(noise)
    if count <= _MOST_DIRECT:
        solved = Cholesky(system.toarray()).solve(targets)
    else:
        solved = conjugate_gradients(system.__matmul__, targets, 1 / system.diagonal())
    return (column @ cross for column in solved.T)  # one at a time, which saves an array the size of the ensemble


def labelled_like(ensemble: Any, members: Array) -> Any:
    """Return updated members as the same kind of thing as the ensemble."""
    if isinstance(ensemble, pd.DataFrame):
        return pd.DataFrame(members, ensemble.index, ensemble.columns)
    if hasattr(ensemble, "dims"):
        ordered = ensemble.transpose(time_dimension(ensemble), ...)
        return ordered.copy(data=members.reshape(ordered.shape)).transpose(*ensemble.dims)
    return members
