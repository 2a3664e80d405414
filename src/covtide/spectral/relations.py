"""Partial coherence under exact relations among the variables, such as an average reference or a removed component."""

from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.estimators.results import edge_frame
from covtide.matrices.base import edge_weights


def has_exact_relations(estimate: Any) -> bool:
    """Whether the variables of a band's estimate span fewer dimensions than their number."""
    return getattr(estimate, "rank_", np.inf) < estimate.matrix_.size


def _pseudo_inverse(estimate: Any) -> Array:
    """Invert the coherency on the dimensions that the variables span."""
    covariance = estimate.matrix_.dense()
    scale = np.sqrt(covariance.diagonal().real)
    values, vectors = (each[..., -estimate.rank_ :] for each in np.linalg.eigh(covariance / np.outer(scale, scale)))
    return vectors / values @ vectors.conj().T


def partial_within_span(estimate: Any) -> Array:
    """Return the partial coherency of the kept variables, apart from its sign."""
    inverse = _pseudo_inverse(estimate)
    scale = np.sqrt(inverse.diagonal().real)
    return inverse / np.outer(scale, scale)


def edges_of(estimate: Any) -> pd.DataFrame:
    """Return the edges of a band's estimate, less the effect of any exact relations."""
    if not has_exact_relations(estimate):
        return estimate.edges()
    return edge_frame(estimate.layout_, edge_weights(_pseudo_inverse(estimate), "precision"))
