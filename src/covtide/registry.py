"""The list of methods, which the command line, the report, saved fits and `BestCovariance` all read.

It names classes and does not import them, so that ``covtide --help`` stays quick.
"""

from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any

import covtide


class Needs(Flag):
    """What the data must show before `BestCovariance` cross-validates a candidate."""

    NOTHING = 0
    FACTORS = auto()  # some eigenvalue stands clear of the bulk
    NO_STRONG_FACTOR = auto()  # which would make a large graph slow to fit
    ORDER = auto()  # adjacent columns are more correlated than others, or the method is given coordinates
    ZEROS = auto()  # most pairs are uncorrelated
    NO_LARGE_FIELD = auto()  # where regressions on the nearest places predict better, for a small part of the cost


@dataclass(frozen=True)
class Candidate:
    """A default candidate of `BestCovariance`: a method with some `parameters`, perhaps as the residual of factors."""

    needs: Needs = Needs.NOTHING
    parameters: dict[str, Any] = field(default_factory=dict)
    label: str = ""  # in `ranking_`, if not the method's name
    with_factors: bool = False


@dataclass(frozen=True)
class Method:
    """An estimator: its name on the command line, its class in `covtide`, and what a report calls it.

    `stored` lists what a saved fit holds beyond what all covariance estimators share: parameters, then fitted
    attributes, which end in an underscore. These names are part of the file format. It is None for a class whose state
    `io.saved.schema` lists in full.
    """

    name: str
    class_name: str
    description: str
    stored: str | None = None
    candidates: tuple[Candidate, ...] = ()
    graph_only: bool = False

    def estimator(self, **parameters: Any) -> Any:
        """Return a new, unfitted estimator."""
        return getattr(covtide, self.class_name)(**parameters)


# Candidates are tried in this order. The cheap and the likely come first, so that their losses cut the others short.
_METHODS = (
    Method("best", "BestCovariance", "the best blend", "candidates coords metric weights_"),
    Method("sample", "SampleCovariance", "the sample covariance"),
    Method(
        "shrinkage",
        "ShrinkageCovariance",
        "nonlinear shrinkage",
        "method target shrinkage shrinkage_ inflation_",
        (Candidate(), Candidate(parameters={"method": "linear"}, label="linear shrinkage")),
    ),
    Method(
        "vecchia",
        "VecchiaPrecision",
        "regressions on nearest neighbours",
        "n_neighbors coords metric alpha n_neighbors_ alpha_",
        (Candidate(),),
    ),
    Method("factor", "FactorCovariance", "a factor model", candidates=(Candidate(),)),
    Method(
        "cholesky",
        "CholeskyPrecision",
        "a Cholesky precision",
        "band alpha band_ alpha_",
        (
            Candidate(Needs.NO_LARGE_FIELD | Needs.ORDER),
            Candidate(Needs.NO_LARGE_FIELD | Needs.FACTORS | Needs.ORDER, with_factors=True),
        ),
    ),
    Method(
        "glasso",
        "GraphicalLasso",
        "the graphical lasso",
        "alpha penalize_diagonal refit n_edges alpha_ n_edges_",
        (
            Candidate(Needs.NO_LARGE_FIELD | Needs.FACTORS, with_factors=True),
            Candidate(Needs.NO_LARGE_FIELD | Needs.NO_STRONG_FACTOR),
        ),
    ),
    Method(
        "taper",
        "TaperedCovariance",
        "a covariance tapered with distance",
        "width kernel coords metric period repair width_",
        (Candidate(Needs.NO_LARGE_FIELD | Needs.ORDER),),
    ),
    Method(
        "threshold",
        "ThresholdedCovariance",
        "a thresholded covariance",
        "threshold rule adaptive threshold_diagonal repair threshold_",
        (Candidate(Needs.NO_LARGE_FIELD | Needs.ZEROS, {"rule": "soft"}),),
    ),
    Method("clime", "Clime", "CLIME", "alpha refit ridge repair alpha_ ridge_"),
    Method("neighborhood", "NeighborhoodSelection", "neighbourhood selection", graph_only=True),
    Method("pc", "PCAlgorithm", "the PC algorithm", graph_only=True),
)
METHODS = {method.name: method for method in _METHODS}
WITH_FACTORS = "factor + "  # begins the label of a candidate that is the residual of a factor model


def describe(label: str) -> str:
    """Return the words for a method or a candidate. An unknown label stands for itself."""
    name = label.removeprefix(WITH_FACTORS)
    return "factors with " * (name != label) + METHODS[name].description if name in METHODS else label
