"""`covtide simulate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import covtide as ct
from covtide.cli.terminal import say

if TYPE_CHECKING:
    from collections.abc import Callable

    import numpy as np

Model = Literal[
    "chain", "er", "factor", "spatial", "banded", "ar1", "ma1", "fgn", "spiked", "arrow", "hilbert-schmidt",
    "rational-quadratic", "exponential", "matern", "hub", "scale-free",
]  # fmt: skip
Dynamics = Literal["ar", "mixed", "polynomial", "arch", "folded", "drift", "jump"]


def simulate(
    model: Model = "chain",
    /,
    *,
    rows: int = 400,
    variables: int = 50,
    parameter: float | None = None,
    dynamics: Dynamics = "ar",
    memory: float | None = None,
    df: float | None = None,
    seed: int = 0,
    out: Path = Path("simulated"),
) -> None:
    """Write simulated rows that `covtide fit` reads, and their true covariance.

    Parameters
    ----------
    model
        The true covariance.
    rows
        The length of the series.
    variables
        The number of columns.
    parameter
        The correlation of ar1, ma1 or hilbert-schmidt; the Hurst exponent of fgn; the spike; the entry of arrow; or
        the range of rational-quadratic, exponential or matern.
    dynamics
        How rows depend on each other. Under drift and jump, the covariance moves from the model to a random graph.
    memory
        The lag-1 autocorrelation of ar, drift and jump (0 by default), the exponent alpha of polynomial (1), or the
        strength of arch and folded (0.3).
    df
        Degrees of freedom, for Student-t innovations.
    seed
        Picks the model's random parts and the rows.
    out
        The folder for data.csv, true_covariance.csv and, where they apply, coords.csv and final_covariance.csv.
    """
    import numpy as np
    import pandas as pd

    from covtide.compute.memory import require
    from covtide.io.results.folders import ResultFolder
    from covtide.io.results.writing import write_table

    if rows < 2 or variables < 2 or seed < 0:
        raise ValueError("--rows and --variables must be at least 2, and --seed at least 0.")
    require(64.0 * variables * (rows + variables), "The simulation", "Ask for fewer --rows or --variables.")
    folder = ResultFolder(out, "simulate")
    folder.check(["data.csv", "true_covariance.csv"])

    rng = np.random.default_rng(seed)
    names = pd.Index([f"x{number}" for number in range(1, variables + 1)], name="variable")
    sigma, sites = _covariance(model, variables, parameter, rng)
    values, final = _rows(sigma, rows, dynamics, memory, df, rng)
    matrices = {"true_covariance.csv": sigma} | ({} if final is None else {"final_covariance.csv": final})
    settings = {"model": model, "parameter": parameter, "dynamics": dynamics, "memory": memory, "df": df, "seed": seed}
    with folder.writing({"n_rows": rows, "n_variables": variables, **settings}) as scratch:
        write_table(pd.DataFrame(values, columns=names), scratch / "data.csv")
        for name, matrix in matrices.items():
            write_table(pd.DataFrame(matrix, names, names), scratch / name, index=True)
        if sites is not None:
            write_table(pd.DataFrame(sites, names, ["x", "y"]), scratch / "coords.csv", index=True)
    say(f"Wrote {rows:,} rows of {variables:,} variables to {out / 'data.csv'}, beside their true covariance.")


def _covariance(model: str, p: int, parameter: float | None, rng: np.random.Generator) -> tuple[Any, Any]:
    """Return the true matrix, and the sites of a model that has them."""
    import numpy as np

    fields = {
        "rational-quadratic": ct.simulate.rational_quadratic,
        "exponential": ct.simulate.gamma_exponential,
        "matern": ct.simulate.matern,
    }
    if model in fields:
        sites = ct.simulate.uniform_sites(p, random_state=rng)
        return fields[model](sites, 2.0 if parameter is None else parameter), sites
    adjustable: dict[str, tuple[Callable[[Any], Any], float]] = {
        "ar1": (lambda rho: ct.simulate.ar1(p, rho), 0.5),
        "ma1": (lambda rho: ct.simulate.ma1(p, rho), 0.4),
        "fgn": (lambda hurst: ct.simulate.fractional_gaussian_noise(p, hurst), 0.7),
        "spiked": (lambda spike: ct.simulate.spiked(p, spike), 5),
        "arrow": (lambda epsilon: ct.simulate.arrow(p, epsilon), 0.8 / p**0.5),
        "hilbert-schmidt": (lambda rho: ct.simulate.hilbert_schmidt(ct.simulate.ar1(p, rho), random_state=rng), 0.5),
    }
    if model in adjustable:
        build, default = adjustable[model]
        return build(default if parameter is None else parameter), None
    if parameter is not None:
        raise ValueError(f"The model {model} has no use for --parameter. Leave it out.")
    if model in ("hub", "scale-free"):
        return np.linalg.inv(ct.simulate.sparse_graph(p, model, random_state=rng)), None
    return ct.simulate.design(model, p, rng), None


def _rows(
    sigma: Any, n: int, dynamics: str, memory: float | None, df: float | None, rng: np.random.Generator
) -> tuple[Any, Any]:
    """Return the rows, and the covariance at their end if it changes."""

    if dynamics == "mixed" and memory is not None:
        raise ValueError("The dynamics mixed has no use for --memory. Leave it out.")
    if dynamics == "folded" and df is not None:
        raise ValueError("The dynamics folded has a known covariance only for Gaussian innovations. Leave out --df.")
    if memory is None:
        memory = {"polynomial": 1.0, "arch": 0.3, "folded": 0.3}.get(dynamics, 0.0)
    if dynamics in ("ar", "mixed"):
        return ct.simulate.series(sigma, n, memory if dynamics == "ar" else "mixed", df=df, random_state=rng), None
    if dynamics in ("drift", "jump"):
        rows, truth = ct.simulate.changing(dynamics, len(sigma), n, memory, rng, start=sigma, df=df)
        return rows, truth(n - 1)
    if dynamics == "polynomial":
        return ct.simulate.polynomial_memory(sigma, memory, n, df=df).sample(n, rng), None
    process = ct.simulate.arch(sigma, memory, df=df) if dynamics == "arch" else ct.simulate.folded(sigma, memory)
    return process.sample(n, rng), None
