"""Every kind of coherence in one long table."""

from contextlib import suppress

import numpy as np
import pandas as pd

from covtide.matrices.base import NotDefiniteError
from covtide.spectral.estimator import KINDS, CrossSpectrum


def pair_table(fitted: CrossSpectrum, most: int) -> pd.DataFrame:
    """Return the `most` coherent pairs of each band. The partial coherence of a singular estimate is NaN."""
    layout, frames = fitted.layout_, []
    names, pairs = layout.names().to_flat_index(), layout.kept[np.array(np.triu_indices(len(layout.kept), 1))]
    for band in fitted.bands_:
        ordinary = fitted.coherence(band).to_numpy()[*pairs]
        least = np.partition(ordinary, -most)[-most] if len(ordinary) > most else -np.inf
        order = np.flatnonzero(~(ordinary < least))  # only these need sorting
        order = order[np.argsort(-ordinary[order], kind="stable")[:most]]
        i, j = pairs[:, order]
        frame = pd.DataFrame({"band": band, "source": names[i], "target": names[j]} | dict.fromkeys(KINDS, np.nan))
        for kind in KINDS:
            with suppress(NotDefiniteError):
                frame[kind] = ordinary[order] if kind == "ordinary" else fitted.coherence(band, kind).to_numpy()[i, j]
        frames.append(frame.assign(phase=np.angle(fitted.at(band).covariance_[i, j])))
    return pd.concat(frames, ignore_index=True)
