"""Covariances of channels, for pyRiemann and MNE."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.base import clone

from covtide.compute.arrays import Array
from covtide.estimators.shrinkage import ShrinkageCovariance
from covtide.matrices.base import symmetrized


def channel_covariance(X: Any, estimator: Any = None, **settings: Any) -> Array:
    """Return the covariance of a signal of shape (channels, times), the form that pyRiemann takes as `estimator=`.

    `estimator` is `ShrinkageCovariance()` by default, which is quick enough for thousands of trials, and `settings`
    are passed to it. Choose another with `functools.partial`.

    >>> channel_covariance(np.random.default_rng(0).standard_normal((3, 50))).shape
    (3, 3)
    """
    template = ShrinkageCovariance() if estimator is None else clone(estimator)
    return template.set_params(**settings).fit(np.transpose(X)).covariance_


def _within_span(fitted: Any) -> Array:
    """Return the estimate less what regularising has put in directions where the data has no variance."""
    covariance, kept = np.nan_to_num(fitted.covariance_), np.ix_(fitted.layout_.kept, fitted.layout_.kept)
    if (null := getattr(fitted, "_null_space", None)) is not None:
        # On the scale of correlations, so that volts and teslas count alike.
        scale = np.sqrt(covariance[kept].diagonal())
        span = linalg.qr(null * scale[:, None])[0][:, null.shape[1] :]
        basis, inverse = span * scale[:, None], span / scale[:, None]
        inner = inverse.T @ covariance[kept] @ inverse
        covariance[kept] = symmetrized(basis @ inner @ basis.T) * len(scale) / inner.trace()  # keeps the total variance
    return covariance


def to_mne(fitted: Any, info: Any = None, names: Sequence[str] | None = None) -> Any:
    """Return a fitted estimate as an `mne.Covariance`.

    The channels are named by `names`, else by the fitted frame's columns, else by the recording's `info`, which also
    gives the bad channels and projections. Flat and empty channels are marked bad. The units are those of the
    fit, and so is the rank: directions that the recording lacks, as after an average reference or ICA, are left empty.
    """
    import mne

    if names is None:
        names = getattr(fitted, "feature_names_in_", None if info is None else info["ch_names"])
    if names is None or len(names) != fitted.n_features_in_:
        raise ValueError(f"MNE needs a name for each of the {fitted.n_features_in_} channels: pass info or names.")
    names = [str(name) for name in names]
    marked, projections = ([], []) if info is None else (info["bads"], info["projs"])
    bads = {*np.delete(names, fitted.layout_.kept).tolist(), *marked}
    dof = max(1, round(fitted.effective_sample_size_) - 1)
    return mne.Covariance(_within_span(fitted), names, [name for name in names if name in bads], projections, dof)
