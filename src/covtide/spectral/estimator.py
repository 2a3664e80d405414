"""The cross-spectrum in bands of frequency."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import report
from covtide.data.labelling import new_rows
from covtide.data.layout import Layout
from covtide.data.recordings import groups_of
from covtide.data.rows import row_order
from covtide.data.table import align, ingest
from covtide.data.vectors import listed
from covtide.estimators.base import CovarianceEstimator, SeriesEstimator, family_of
from covtide.estimators.best import BestCovariance
from covtide.estimators.parameters import one_of
from covtide.families.base import Family
from covtide.fitting.embedding import bytes_for_complex, embedded
from covtide.moments.columns import read
from covtide.moments.footprint import Footprint, require_if_tall
from covtide.moments.series import Series
from covtide.spectral.bands import checked_bands, checked_rate
from covtide.spectral.fourier import bytes_for_tapers, fourier_rows
from covtide.spectral.relations import edges_of, has_exact_relations, partial_within_span
from covtide.spectral.stretches import Stretches, stretches_of

_FOOTPRINT = Footprint(copies=1, vectors=12, gap_copies=2)  # before any band is fitted
KINDS = ("ordinary", "partial", "imaginary")
_BYTES_PER_CELL = 24  # the rows, and a copy in which gaps are bridged


def _bytes_for(family: Family, series: Series, widths: list[float]) -> float:
    """Return the peak for a tall table and bands of these widths, in cycles per row."""
    n, p = series.shape
    fitting = bytes_for_complex(family, math.ceil(n * max(widths)), p)
    return _FOOTPRINT.size(series.shape, series.gappy) + max(fitting, bytes_for_tapers(n, min(widths)))


@dataclass(repr=False, eq=False)
class CrossSpectrum(SeriesEstimator):
    """The cross-spectral matrix in each band of frequency, with its coherences and its graph.

    The rows are projected on the Slepian tapers that fill a band [1]_. A covariance estimator then regularises the
    complex rows that result, of which there are about duration × bandwidth.

    Parameters
    ----------
    bands : dict
        The name and the edges of each band, in cycles per unit of time: ``{"alpha": (8, 12)}``.
    rate : float, optional
        The number of rows in a unit of time. By default that of an MNE recording, and otherwise 1.
    estimator : estimator, optional
        ``BestCovariance()`` by default. ``GraphicalLasso()`` gives sparse graphs, and ``SampleCovariance()`` the plain
        multitaper estimate. The shrinkage, factor and taper estimators work too.

    Attributes
    ----------
    estimates_ : dict
        The fitted estimate of each band, as `at` returns it.
    bands_ : dict
        The edges of each band.
    rate_ : float
        The rate that was used.
    n_rows_ : dict
        The number of Fourier rows in each band.
    excluded_ : list
        The variables left out: constant or never observed.
    layout_ : Layout
        The labels of the variables, their grid if they have one, and which of them were estimated.
    n_features_in_ : int
        The number of variables, p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the variables. Present only if they are all strings.

    See Also
    --------
    beamformer : Minimum-variance weights from a complex estimate.
    VectorAutoregression : Lagged links, in time and not in frequency.

    References
    ----------
    .. [1] Thomson, D. J. (1982). Spectrum estimation and harmonic analysis. Proceedings of the IEEE 70, 1055–1096.

    Examples
    --------
    >>> import numpy as np
    >>> import covtide as ct
    >>> source, noise = np.random.default_rng(0).standard_normal((2, 20_000))
    >>> rows = np.c_[source, np.roll(source, 2) + noise]
    >>> spectrum = ct.CrossSpectrum({"alpha": (8, 12)}, rate=100).fit(rows)
    >>> round(float(spectrum.coherence("alpha").loc[0, 1]), 1)
    0.5
    """

    bands: Mapping[Any, tuple[float, float]]
    rate: float | None = None
    estimator: CovarianceEstimator | None = None

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Estimate the cross-spectrum in every band.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p), or MNE's Raw or Epochs
            Real rows, evenly spaced in time. NaN is a missing value.
        y : None
            Ignored; present for scikit-learn's interface.
        groups : array-like of shape (n,), optional
            Marks epochs or runs. No taper spans two of them.

        Returns
        -------
        self
            The fitted estimator.

        Notes
        -----
        A gap of up to three rows is bridged by a straight line, and no taper spans a longer one. Each segment loses its
        mean and its linear trend.
        """
        rate = checked_rate(self.rate, X)
        bands = checked_bands(self.bands, rate)
        table = ingest(X, groups=groups, group_means=False)
        layout, template = table.layout, BestCovariance() if self.estimator is None else self.estimator
        family = embedded(family_of(template, layout, "estimator"), len(layout.kept))  # refuses the others at once
        widths = [(high - low) / rate for low, high in bands.values()]
        require_if_tall(_bytes_for(family, table.series, widths), "The spectrum of", table.series.shape)
        require(_BYTES_PER_CELL * math.prod(table.series.shape), "Holding these rows", "Crop or resample them first.")
        record = stretches_of(read(table.series.values), table.index, table.series.runs)
        estimates, counts = {}, {}
        for done, (name, band) in enumerate(bands.items()):
            report("Fitting the bands", done, len(bands))
            rows, segments = fourier_rows(record, name, band, rate)
            if len(rows) < 2:
                raise ValueError(f"The band {name!r} has just one Fourier row. Widen it, or use a longer record.")
            if (lost := np.isnan(rows).all(axis=0)).any():
                raise ValueError(
                    f"The band {name!r} has no segment in which {listed(layout.names(layout.kept[lost]))} is free of "
                    "gaps. Leave it out, or fill its gaps."
                )
            estimate = clone(template).set_params(assume_centered=True)
            estimates[name], counts[name] = estimate.fit(self._labelled(rows, layout), groups=segments), len(rows)
        self._store_layout(layout)
        self.estimates_, self.bands_, self.rate_, self.n_rows_ = estimates, bands, rate, counts
        return self

    @staticmethod
    def _labelled(rows: Array, layout: Layout) -> Any:
        return new_rows(layout.expand(rows, axes=(1,)), layout)

    def _names(self, band: Any) -> list[Any]:
        """Return the band in a list, or all the bands for None."""
        if "estimates_" not in vars(self):
            raise NotFittedError("This CrossSpectrum is not fitted yet: call fit first.")
        if band is not None and band not in list(self.estimates_):
            raise ValueError(f"There is no band {band!r}; the fit has {', '.join(map(repr, self.estimates_))}.")
        return list(self.estimates_) if band is None else [band]

    def at(self, band: Any) -> Any:
        """Return the fitted estimate of one band.

        Parameters
        ----------
        band : label
            The name of the band.

        Returns
        -------
        estimator
            Its ``covariance_[i, j]`` is the band's mean of ``scipy.signal.csd(x_i, x_j, fs=rate)``, a one-sided
            density. The phase is positive where j leads i.
        """
        if band is None:
            raise ValueError(f"Name one of the bands: {', '.join(map(repr, self._names(None)))}.")
        (name,) = self._names(band)
        return self.estimates_[name]

    def coherence(self, band: Any, kind: str = "ordinary") -> pd.DataFrame:
        """Return the coherence of every pair of variables in one band.

        Parameters
        ----------
        band : label
            The name of the band.
        kind : {"ordinary", "partial", "imaginary"}, default="ordinary"
            "ordinary" is the squared modulus of the coherency, S_ij / √(S_ii S_jj). "partial" is the same given all the
            other variables. "imaginary" is the coherency's imaginary part, with its sign and not squared: it is
            positive where j leads i, and instantaneous mixing alone leaves it zero.

        Returns
        -------
        DataFrame of shape (p, p)
            The coherences, with the names of the variables on both axes.

        Notes
        -----
        Under an exact relation among the variables, such as an average reference, every partial coherence would be 1.
        It then comes from the pseudo-inverse of the coherency, which leaves the relation out.
        """
        one_of("kind", kind, KINDS)
        estimate, names = self.at(band), self.layout_.names()
        if kind == "partial" and has_exact_relations(estimate):
            values = estimate.layout_.expand(partial_within_span(estimate), axes=(0, 1))
        else:
            values = estimate.to_frame("partial-correlation" if kind == "partial" else "correlation").to_numpy()
        part = np.where(np.isnan(values), np.nan, values.imag) if kind == "imaginary" else np.abs(values) ** 2
        return pd.DataFrame(np.clip(part, -1, 1), names, names)

    def edges(self, band: Any = None) -> pd.DataFrame:
        """List the graph of one band, or of each, with its strongest edge first.

        Parameters
        ----------
        band : label, optional
            The name of the band. By default, all of them.

        Returns
        -------
        DataFrame
            ``band``, ``source``, ``target``, ``weight`` and ``phase``. The weight is the square root of the partial
            coherence (for tapering, of the ordinary one). The phase, in radians, is positive where the target leads.
        """
        frames = [edges_of(self.estimates_[name]) for name in self._names(band)]
        for name, frame in zip(self._names(band), frames, strict=True):
            frame.insert(0, "band", [name] * len(frame))
        return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)

    def power(self) -> pd.DataFrame:
        """Return the mean power spectral density of each variable in each band.

        Returns
        -------
        DataFrame of shape (p, number of bands)
            In squared units of X for each unit of frequency.
        """
        columns = {name: self.estimates_[name].covariance_.diagonal().real for name in self._names(None)}
        return pd.DataFrame(columns, self.layout_.names())

    def score(self, X: Any, y: Any = None, groups: Any = None, band: Any = None) -> float:
        """Return the mean complex Gaussian log-likelihood of the Fourier rows of new data.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p), or MNE's Raw or Epochs
            New rows, at the fitted rate.
        y : None
            Ignored; present for scikit-learn's interface.
        groups : array-like of shape (n,), optional
            Marks epochs or runs.
        band : label, optional
            The band to score. By default, the rows of all the bands.

        Returns
        -------
        float
            The mean over the Fourier rows.
        """
        names, scores, counts = self._names(band), [], []
        record = self._record(X, groups)
        for name in names:
            rows = fourier_rows(record, name, self.bands_[name], self.rate_)[0]
            scores.append(self.estimates_[name].score(self._labelled(rows, self.layout_)))
            counts.append(len(rows))
        return float(np.average(scores, weights=counts))

    def _record(self, X: Any, groups: Any) -> Stretches:
        checked_rate(self.rate_, X)
        rows, index = align(X, self.layout_, type(self).__name__)
        order, runs = row_order(index, groups_of(X, groups), len(rows), False)
        return stretches_of(rows[order], None if index is None else index[order], runs)
