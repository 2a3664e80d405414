"""Formats that a field's own library reads. Each library is an extra."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covtide.compute.memory import require
from covtide.data.recordings import recording_frame
from covtide.io.arrays.grib import read_grib
from covtide.io.arrays.images import IMAGE_ENDINGS, read_image
from covtide.io.arrays.selection import select_array
from covtide.io.options import ReadOptions
from covtide.io.wording import counted, listing


def _read_recording(path: Path, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    import mne

    with mne.use_log_level("error"):
        recording = _open_recording(path)
    frame = recording_frame(recording)
    if skipped := [name for name in recording.ch_names if name not in frame.columns]:
        notes.append(f"Skipped {listing(skipped)}: marked bad, or not data channels.")
    if bad := int(frame.isna().all(axis=1).sum()):
        notes.append(f"Bad spans cover {counted(bad, 'row')}, which count as missing values.")
    if frame.index.nlevels > 1:
        notes.append(f"Each of {counted(len(recording), 'epoch')} is a run.")
    return frame


def _open_recording(path: Path) -> Any:
    import mne

    suffix = path.suffix.lower()
    if suffix in (".edf", ".bdf"):  # only a label such as "ECG II" tells a channel's type
        return mne.io.read_raw(path, infer_types=True)
    if suffix != ".set":
        return mne.read_epochs(path, preload=False) if mne.what(path) == "epochs" else mne.io.read_raw_fif(path)
    try:
        return mne.io.read_raw_eeglab(path)
    except TypeError:  # how MNE says that the file holds epochs
        return mne.read_epochs_eeglab(path)


def _read_anndata(path: Path, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    import anndata

    cells = anndata.read_h5ad(path)
    layers = {"X": cells.X} if cells.X is not None else {}
    layers |= {name: layer for name, layer in cells.layers.items() if name is not None}
    name = select_array(dict.fromkeys(layers, ()), replace(options, variable=options.variable or ("X",)), notes)
    index = cells.obs_names
    if options.groups is not None:
        if options.groups not in cells.obs:
            raise ValueError(f"--groups names {options.groups!r}, but obs has the columns {listing(cells.obs, 20)}.")
        index = pd.MultiIndex.from_arrays([cells.obs[options.groups].to_numpy(), index], names=[options.groups, None])
    dtype = np.result_type(layers[name].dtype, np.float32)
    require(2 * dtype.itemsize * cells.n_obs * cells.n_vars, "This matrix", "Keep fewer genes or cells in the file.")
    values = layers[name].astype(dtype, copy=False)
    cells.var_names_make_unique()
    notes.append("Rows are observations. If they have no order, as cells have none, pass --independent.")
    return pd.DataFrame(values.toarray() if sparse.issparse(values) else values, index, cells.var_names, copy=False)


@dataclass(frozen=True)
class Format:
    """A format's `library`, which is also the name of its extra, and the `options` that apply beside `missing`."""

    name: str
    endings: tuple[str, ...]
    library: str
    reader: Callable[[Path, ReadOptions, list[str]], Any]
    options: tuple[str, ...] = ()

    def read(self, path: Path, options: ReadOptions, notes: list[str]) -> Any:
        """Return the file's rows, as a frame or a DataArray."""
        try:
            importlib.import_module(self.library)
        except ImportError:
            raise ImportError(
                f"Reading {self.name} files needs the {self.library} extra: "
                f'run pip install ".[{self.library}]" in the source folder.'
            ) from None
        for option in fields(ReadOptions):
            if option.name not in ("missing", *self.options) and getattr(options, option.name) != option.default:
                raise ValueError(f"--{option.name} does not apply to {self.name} files.")
        try:
            data = self.reader(path, options, notes)
        except (MemoryError, PermissionError, ImportError):
            raise
        except Exception as error:  # each library has its own kinds of error for a damaged file
            raise ValueError(f"Cannot read it as {self.name}. {error}") from error
        if options.drop:
            if unknown := [name for name in options.drop if name not in data.columns]:
                raise ValueError(f"--drop names {unknown[0]!r}, but the columns are {listing(data.columns, 20)}.")
            data = data.drop(columns=list(options.drop))
        return options.masked(data)


_FORMATS = (
    Format("NIfTI and CIFTI", IMAGE_ENDINGS, "nibabel", read_image),
    Format("EDF", (".edf", ".bdf"), "mne", _read_recording, ("drop",)),
    Format("FIF", (".fif", ".fif.gz"), "mne", _read_recording, ("drop",)),
    Format("EEGLAB", (".set",), "mne", _read_recording, ("drop",)),
    Format("GRIB", (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2"), "cfgrib", read_grib, ("variable",)),
    Format("h5ad", (".h5ad",), "anndata", _read_anndata, ("variable", "groups", "drop")),
)


def format_of(path: Path) -> Format | None:
    """Return the format that a file's name shows, if it is one of these."""
    return next((kind for kind in _FORMATS if path.name.lower().endswith(kind.endings)), None)
