"""MNE's `Raw` and `Epochs` as rows of time."""

import sys
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.memory import require

_BYTES_PER_CELL = 16  # MNE returns float64, and the rows of epochs are a copy


def _is_epochs(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("mne.epochs"), "BaseEpochs", ()))


def is_recording(X: Any) -> bool:
    """Whether X is an MNE `Raw` or `Epochs`."""
    return isinstance(X, getattr(sys.modules.get("mne.io.base"), "BaseRaw", ())) or _is_epochs(X)


def recording_frame(recording: Any) -> pd.DataFrame:
    """Return the good data channels in SI units, with bad spans as gaps. Times are in seconds."""
    import mne

    kinds = dict.fromkeys(("meg", "eeg", "csd", "seeg", "ecog", "dbs", "fnirs"), True)
    picks = mne.pick_types(recording.info, **kinds, ref_meg=False, exclude="bads")
    if not len(picks):
        raise ValueError(
            "The recording has no good data channel (EEG, MEG, sEEG, ECoG, DBS or fNIRS). "
            "Correct its channel types or its list of bad channels in MNE."
        )
    names, index = pd.Index(recording.ch_names)[picks], pd.Index(recording.times, name="time")
    if _is_epochs(recording):
        epochs = recording.drop_bad(verbose="error").selection
        index = pd.MultiIndex.from_product([epochs, index], names=["epoch", "time"])
    require(_BYTES_PER_CELL * len(index) * len(picks), "This recording", "Crop or resample it first.")
    if _is_epochs(recording):
        values = recording.get_data(picks, verbose="error").transpose(0, 2, 1).reshape(len(index), len(picks))
    else:
        values = recording.get_data(picks, reject_by_annotation="NaN", verbose="error").T
    return pd.DataFrame(values, index, names, copy=False)


def groups_of(X: Any, groups: Any) -> Any:
    """Return the groups that were given, or else the epoch of each row of an `Epochs`."""
    if groups is not None or not _is_epochs(X):
        return groups
    return np.repeat(X.drop_bad(verbose="error").selection, len(X.times))
