"""The minimum-variance beamformer."""

from typing import Any

import numpy as np

from covtide.applications.estimates import latest, layout_for, matrix_of
from covtide.data.complex_rows import align_complex_vectors
from covtide.matrices.hermitian import Hermitian
from covtide.spectral.estimator import CrossSpectrum


def beamformer(fitted: Any, steering: Any) -> Any:
    """Return the weights that pass a source with unit gain, and have the least output power.

    These are Capon's [1]_ weights, w = Σ⁻¹a / (aᴴΣ⁻¹a) for the steering vector a. The output for a row z is wᴴz, and
    for all rows ``Z @ w.conj()``.

    Parameters
    ----------
    fitted : estimator
        A fitted covariance of complex or real rows, such as ``spectrum.at("alpha")``.
    steering : array-like of shape (p,) or (p, k), or DataArray
        The response of the sensors to one source, or to each of k sources, which get separate weights. Labels are
        matched to the variables.

    Returns
    -------
    ndarray, Series, DataFrame or DataArray
        The weights, shaped and labelled like ``steering``. A sensor in ``excluded_`` gets 0.

    See Also
    --------
    CrossSpectrum : The complex covariance of real recordings in a band.
    minimum_variance : The same weights for a portfolio.

    Notes
    -----
    A band of a `CrossSpectrum` follows SciPy's sign, under which a sensor that is reached τ later has the response
    exp(+2πifτ).

    References
    ----------
    .. [1] Capon, J. (1969). High-resolution frequency-wavenumber spectrum analysis. Proceedings of the IEEE 57,
       1408–1418.

    Examples
    --------
    >>> import numpy as np
    >>> import covtide as ct
    >>> rows = np.random.default_rng(0).standard_normal((40, 8, 2)) @ [1, 1j]
    >>> steering = np.exp(1j * np.pi * np.arange(8) * np.sin(0.3))
    >>> weights = ct.beamformer(ct.ShrinkageCovariance().fit(rows), steering)
    >>> round(float(np.vdot(weights, steering).real), 6)
    1.0
    """
    if isinstance(fitted, CrossSpectrum):
        raise ValueError("A beamformer is for one band: pass spectrum.at(band).")
    fitted = latest(fitted)
    matrix = fitted.matrix_ if isinstance(getattr(fitted, "matrix_", None), Hermitian) else matrix_of(fitted)
    layout = layout_for(fitted, matrix.size)
    vectors = align_complex_vectors(steering, layout, "steering")
    responses = vectors.kept
    if not responses.any(axis=0).all():
        raise ValueError("A steering vector is zero at every sensor that was estimated, so it can have no unit gain.")
    if isinstance(matrix, Hermitian):
        solved = matrix.solve(responses)
    elif responses.imag.any():
        solved = matrix.solve(responses.real.copy()) + 1j * matrix.solve(responses.imag.copy())
    else:
        solved = matrix.solve(responses.real.copy())
    weights = solved / np.sum(responses.conj() * solved, axis=0).real
    return vectors.label_all(np.nan_to_num(layout.expand(weights)))
