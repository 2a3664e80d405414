"""Covariances of channels, for pyRiemann and MNE."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.base import clone

from covtide.compute.arrays import Array
from covtide.estimators.shrinkage import ShrinkageCovariance
from covtide.matrices.base import symmetrized
from covtide.matrices.hermitian import refuse_complex


def channel_covariance(X: Any, estimator: Any = None, **settings: Any) -> Array:
    """Return the covariance of the channels of a signal, in the form that pyRiemann takes as ``estimator``.

    Parameters
    ----------
    X : array-like of shape (channels, times)
        One trial.
    estimator : estimator, optional
        By default ``ShrinkageCovariance()``, which is quick enough for thousands of trials. For pyRiemann, choose
        another with ``functools.partial``.
    **settings
        Parameters to set on a copy of the estimator.

    Returns
    -------
    ndarray of shape (channels, channels)
        The estimate.

    See Also
    --------
    covtide.adapters.to_mne : A fitted estimate for MNE.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> ct.adapters.channel_covariance(np.random.default_rng(0).standard_normal((3, 50))).shape
    (3, 3)
    """
    template = ShrinkageCovariance() if estimator is None else clone(estimator)
    return template.set_params(**settings).fit(np.transpose(X)).covariance_


def _within_span(fitted: Any) -> Array:
    """Return the estimate less what regularising has put in directions where the data has no variance."""
    refuse_complex(getattr(fitted, "matrix_", None))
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
    """Return a fitted estimate as a covariance of MNE.

    Parameters
    ----------
    fitted : estimator
        A covtide estimator, fitted to times × channels.
    info : mne.Info, optional
        The recording's description, which gives the bad channels and the projections.
    names : sequence of str, optional
        The names of the channels. By default those of the fitted columns, or else those in ``info``.

    Returns
    -------
    mne.Covariance
        Flat and empty channels are marked bad. The units are those of the fit, and so is the rank: directions that the
        recording lacks, as after an average reference or ICA, have no variance.

    See Also
    --------
    covtide.adapters.channel_covariance : The covariance of one trial, for pyRiemann.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> fitted = ct.ShrinkageCovariance().fit(np.random.default_rng(0).normal(0, 1e-6, (200, 3)))
    >>> ct.adapters.to_mne(fitted, names=["Fz", "Cz", "Pz"]).ch_names
    ['Fz', 'Cz', 'Pz']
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
