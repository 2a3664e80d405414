"""Bickel (2007): choosing a band by random splits, and what banding does for the first principal component."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from covtide import simulate
from covtide.compute.tasks import run
from covtide.estimators.taper import TaperedCovariance
from covtide.families.tapering.curves import band_l1_curve
from covtide.families.tapering.geometry import Points
from covtide.moments.base import GivenMoments
from covtide.moments.rows import RowMoments
from covtide.studies.drawing import Results, panels

FILES = (
    "banding.csv",
    "banding-risk.csv",
    "banding-risk.png",
    "banding-best-share.png",
    "first-component.csv",
    "first-component.png",
)
N, SIZES = 100, (10, 100, 200)
_KINDS = {"MA": simulate.ma1, "AR": simulate.ar1, "FGN": simulate.fractional_gaussian_noise}
MODELS = ("MA 0.5", "AR 0.1", "AR 0.5", "AR 0.9", "FGN 0.5", "FGN 0.6", "FGN 0.7", "FGN 0.8", "FGN 0.9")


def study(quick: bool = False) -> Results:
    """Trace the true and the estimated risk of every band, and compare the bands that they favour."""
    table, curves = risks(1, SIZES[:1]) if quick else risks(100)
    components = first_component(2 if quick else 100)
    return [table, curves, _draw_risks(curves), _draw_shares(curves), components, _draw_component(components)]


def risks(replications: int, sizes: tuple[int, ...] = SIZES) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return means over samples, in the (1,1) norm: the bands and their losses, and the risk of every band k."""
    cells = [(model, p) for p in sizes for model in MODELS]
    summaries, curves = zip(*run(_cell, cells, replications, label="Banding risk"), strict=True)
    return pd.DataFrame(list(summaries)), pd.concat(curves, ignore_index=True)


def _banded(width: int | str = "auto") -> TaperedCovariance:
    """Return the textbook estimator, whose band Bickel and Levina's rule chooses unless it is given."""
    return TaperedCovariance(
        width, kernel="band", cv="random-split", independent=True, standardize=False, robust=False, repair=None
    )


def _cell(cell: tuple[str, int], replications: int) -> tuple[dict[str, object], pd.DataFrame]:
    model, p = cell
    kind, parameter = model.split()
    sigma = _KINDS[kind](p, float(parameter))
    bands, truth = np.arange(p), GivenMoments(sigma, np.zeros(p), N)
    patches = Points.at(bands.astype(float)).patches
    true_curves, estimated_curves, chosen = [], [], []
    for rows in simulate.series(sigma, replications * N, random_state=0).reshape(-1, N, p):
        true_curves.append(band_l1_curve(patches, bands, RowMoments(rows, np.ones(N)), truth, np.ones(p)))
        fitted = _banded().fit(rows)
        estimated_curves.append(fitted.selection_["loss"].to_numpy())
        chosen.append(fitted.width_)
    losses = np.array(true_curves)
    summary = {
        "model": model,
        "p": p,
        "oracle_band": losses.argmin(axis=1).mean(),
        "chosen_band": np.mean(chosen),
        "oracle_loss": losses.min(axis=1).mean(),
        "chosen_loss": losses[np.arange(replications), chosen].mean(),
        "sample_loss": losses[:, -1].mean(),
    }
    means = {"true": losses.mean(axis=0), "estimated": np.mean(estimated_curves, axis=0)}
    return summary, pd.DataFrame({"model": model, "p": p, "k": bands, **means})


def first_component(replications: int) -> pd.DataFrame:
    """Return the band, the error of the top eigenvalue and the cosine to the true direction, for each sample."""
    records = run(_component_errors, range(replications), label="First component")
    columns = ["estimate", "band", "eigenvalue_error", "cosine"]
    return pd.DataFrame([record for sample in records for record in sample], columns=columns)


def _component_errors(seed: int) -> list[tuple[str, int, float, float]]:
    sigma = simulate.ar1(100, 0.5)
    sigma[0, 0] += 2 * np.linalg.eigvalsh(sigma)[-1]
    values, vectors = np.linalg.eigh(sigma)
    rows = simulate.series(sigma, N, random_state=seed)
    records = []
    for name, estimator in {"sample": _banded(99), "k = 2": _banded(2), "k chosen": _banded()}.items():
        value, vector = estimator.fit(rows).matrix_.eigenpairs(1)
        records.append((name, estimator.width_, value[0] - values[-1], abs(vector[:, 0] @ vectors[:, -1])))
    return records


def _draw_risks(curves: pd.DataFrame) -> Figure:
    figure, grid = panels(3, 3, height=2.3, sharex=True, sharey=True)
    for axes, (model, family) in zip(grid.flat, curves.groupby("model", sort=False), strict=True):
        for colour, (p, curve) in enumerate(family.groupby("p")):
            for column, style in (("true", "-"), ("estimated", "--")):
                line = (curve["k"] + 1, curve[column])
                axes.loglog(*line, style, color=f"C{colour}", label=f"{column}, p = {p}")
                axes.plot(*(each[curve[column].idxmin()] for each in line), "o", color=f"C{colour}", markersize=4)
        axes.set_title(model, fontsize="medium")
    figure.supxlabel("band k + 1 (dots: least risk)", fontsize="medium")
    figure.supylabel("risk in the (1,1) norm", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _draw_shares(curves: pd.DataFrame) -> Figure:
    figure, both = panels(1, 2, sharey=True)
    noise = curves[curves["model"].str.startswith("FGN")]
    for axes, column in zip(both, ("true", "estimated"), strict=True):
        best = noise.loc[noise.groupby(["p", "model"])[column].idxmin()]
        for p, bands in best.groupby("p"):
            axes.plot(bands["model"].str.removeprefix("FGN "), bands["k"] / p, "o-", label=f"p = {p}")
        axes.set(title=f"Least {column} risk", xlabel="Hurst exponent H")
    both[0].set_ylabel("best k/p")
    both[0].legend(frameon=False)
    return figure


def _draw_component(components: pd.DataFrame) -> Figure:
    figure, (errors, cosines, bands) = panels(1, 3, height=2.8)
    groups = dict(list(components.groupby("estimate", sort=False)))
    for axes, column, title, ideal in (
        (errors, "eigenvalue_error", "Error of the top eigenvalue", 0),
        (cosines, "cosine", "|cos| to the true direction", 1),
    ):
        axes.boxplot([group[column] for group in groups.values()])
        axes.axhline(ideal, color="grey", linestyle=":")
        axes.set(title=title, xticklabels=list(groups))
    counts = np.bincount(groups["k chosen"]["band"])
    bands.bar([str(k) for k in range(len(counts))], counts)
    bands.set(title="Band chosen", xlabel="k", ylabel="samples")
    return figure
