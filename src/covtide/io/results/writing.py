"""Writing tables and estimates as files, each in a form that suits its size."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from scipy import sparse

from covtide.estimators.results import CovarianceResults, edge_frame
from covtide.io.results.formulas import escape
from covtide.io.wording import flat
from covtide.matrices.base import Matrix, NotDefiniteError, Side
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.low_rank import LowRank
from covtide.matrices.strongest import MOST_EDGES
from covtide.matrices.triangular import SparseCholesky

MOST_CSV_VARIABLES = 2500  # a square CSV of this size is over 100 MB; larger estimates are written in their parts
_MOST_SEARCHED = 20_000  # variables among whose pairs the strongest are looked for
SAVED_FIT = "fit.covtide"
_SINGULAR = "The estimate is singular or indefinite, so it has no precision matrix or partial correlations."
_SIDES: tuple[Side, ...] = ("covariance", "precision")


def write_table(frame: pd.DataFrame, path: Path, index: bool = False, header: bool = True) -> None:
    """Write a frame as CSV, with exact numbers, and with labels that a spreadsheet will not run."""
    columns = [_cells(column) for _, column in frame.items()]
    names = [_label(name) for name in frame.columns]
    if index:
        levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        columns[:0] = map(_cells, levels)
        names[:0] = ["" if level.name is None else _label(level.name) for level in levels]
    with path.open("wb") as stream:
        pyarrow.csv.write_csv(
            pa.table(columns, names), stream, pyarrow.csv.WriteOptions(include_header=header, batch_size=1 << 14)
        )


def by_mode(values: Any) -> pd.DataFrame:
    """Return the scores or patterns of an `EOF` with a column for each mode."""
    return values.transpose(..., "mode").to_pandas().add_prefix("mode ")


def _label(label: Any) -> str:
    return str(escape(flat(label)))


def _cells(column: pd.Series | pd.Index) -> pa.Array:
    if column.dtype.kind in "fiub":
        return pa.array(column.to_numpy(), from_pandas=True)
    codes, distinct = pd.factorize(column)
    text = distinct.astype(str) if column.dtype.kind == "M" else map(_label, distinct)
    return pc.take(pa.array(text, pa.string()), pa.array(codes, mask=codes < 0))


def write_estimate(fitted: Any, folder: Path, notes: list[str]) -> int | None:
    """Write the matrices and the graph of a fitted estimator, and return its number of edges, if they were listed."""
    if not isinstance(fitted, CovarianceResults):  # a graph only
        write_table(edges := fitted.edges(), folder / "edges.csv")
        return len(edges)
    matrix = fitted.matrix_
    small = fitted.layout_.size <= MOST_CSV_VARIABLES
    linked = fitted._graph_matrix()
    is_sparse = any(linked.held_sparse(side) is not None for side in _SIDES)
    try:
        if small:
            for side in _SIDES:
                write_table(fitted.to_frame(side), folder / f"{side}.csv", index=True)
        else:
            _write_structured(fitted, matrix, folder, notes)
    except NotDefiniteError:
        notes.append(_SINGULAR)
        if not is_sparse:
            return None
    p = matrix.size
    if not is_sparse and p > _MOST_SEARCHED:
        notes.append("Every pair of variables is linked, so there is no edges.csv; --method glasso gives a graph.")
        return None
    try:
        graph = linked.graph()  # of a large dense one, only the strongest edges
    except NotDefiniteError:  # writing factors does not show it
        notes.append(_SINGULAR)
        return None
    count = graph.nnz if is_sparse or graph.nnz < MOST_EDGES else p * (p - 1) // 2
    if count > MOST_EDGES:
        notes.append(f"edges.csv holds the strongest {MOST_EDGES:,} of {count:,} edges.")
    write_table(edge_frame(fitted.layout_, graph, MOST_EDGES), folder / "edges.csv")
    return count


def _write_structured(fitted: Any, matrix: Matrix, folder: Path, notes: list[str]) -> None:
    """Write the parts of Σ = FFᵀ + rest over the estimated variables, never forming a matrix that is not held."""
    layout = fitted.layout_
    grid = layout.grid
    if grid is None:
        variables = pd.DataFrame({"variable": layout.names(layout.kept)})
    else:
        variables = pd.DataFrame({name: grid.coordinate(name, layout.kept) for name in grid.coords})
    write_table(variables, folder / "variables.csv")
    factors, signs = [], []
    while isinstance(matrix, LowRank):
        factors.append(matrix.factors)
        signs += matrix.factor_signs.tolist()
        matrix = matrix.base
    prefix = "residual_" * bool(factors)
    if factors:
        np.save(folder / "factors.npy", factors[0] if len(factors) == 1 else np.hstack(factors))
    if -1 in signs:
        np.save(folder / "factor_signs.npy", signs)
    if isinstance(matrix, Diagonal):
        matrix = Explicit(sparse.diags_array(matrix.variances, format="csr"))
    if isinstance(matrix, SparseCholesky):
        sparse.save_npz(folder / f"{prefix}precision_factor.npz", matrix.factor(), compressed=False)
    elif not isinstance(matrix, Explicit):
        notes.append(f"The estimate has no form as plain files; covtide.load reads it from {SAVED_FIT}.")
    elif sparse.issparse(matrix.values):
        sparse.save_npz(folder / f"{prefix}{matrix.side}.npz", matrix.values, compressed=False)
    else:
        import xarray as xr

        names = layout.names(layout.kept).astype(str).to_numpy()
        for side in _SIDES:
            square = xr.DataArray(matrix.dense(side), {"source": names, "target": names}, name=prefix + side)
            square.to_netcdf(folder / f"{prefix}{side}.nc")
