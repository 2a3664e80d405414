"""Brain images, NIfTI and CIFTI, through nibabel."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from covtide.compute.memory import require
from covtide.io.options import ReadOptions

if TYPE_CHECKING:
    import xarray as xr

IMAGE_ENDINGS = (".nii", ".nii.gz")
_VOXEL_DIMS = ("i", "j", "k")
_SECONDS = {"msec": 1e-3, "usec": 1e-6}  # in a header's unit of time


def read_image(path: Path, options: ReadOptions, notes: list[str]) -> "pd.DataFrame | xr.DataArray":
    """Return NIfTI volumes as a field whose background is NaN, or a CIFTI series as a frame."""
    import nibabel
    import xarray as xr

    image: Any = nibabel.load(path)
    dtype = np.result_type(image.get_data_dtype(), np.float32)
    require(3 * dtype.itemsize * math.prod(image.shape), "This image", "Crop it, or average it over regions first.")
    if isinstance(image, nibabel.Cifti2Image):
        return _cifti_frame(image, dtype)
    if len(image.shape) != 4 or image.shape[3] < 2:
        raise ValueError(f"The image has shape {image.shape}, but a series of volumes is needed: (x, y, z, time).")
    values = np.array(np.moveaxis(image.get_fdata(caching="unchanged", dtype=dtype), 3, 0), order="C")
    # Scaled integers hold zero only to within half a step.
    zero = abs(image.dataobj.slope) / 2 if image.get_data_dtype().kind in "iu" else 0
    highest, lowest = np.fmax.reduce(values), np.fmin.reduce(values)
    values[:, (highest == lowest) & (np.abs(highest) <= zero)] = np.nan
    step = float(image.header.get_zooms()[3]) * _SECONDS.get(image.header.get_xyzt_units()[1], 1)
    coords = {"time": np.arange(len(values)) * (step or 1)}
    coords |= {dim: np.arange(length) for dim, length in zip(_VOXEL_DIMS, image.shape, strict=False)}
    return xr.DataArray(values, coords, ("time", *_VOXEL_DIMS), attrs={"affine": image.affine})


def _cifti_frame(image: Any, dtype: np.dtype) -> pd.DataFrame:
    from nibabel import cifti2

    rows = image.header.get_axis(0)
    if len(image.shape) != 2 or not isinstance(rows, cifti2.SeriesAxis | cifti2.ScalarAxis):
        raise ValueError("It holds connectivity or labels, but a series is needed, such as a .dtseries.nii file.")
    index = pd.Index(rows.time, name="time") if isinstance(rows, cifti2.SeriesAxis) else None
    values = np.array(image.get_fdata(caching="unchanged", dtype=dtype))
    return pd.DataFrame(values, index, _place_names(image.header.get_axis(1)), copy=False)


def _place_names(places: Any) -> list[str]:
    """Name parcels as the file does, and other places by structure and vertex or voxel: "CORTEX_LEFT 17"."""
    from nibabel import cifti2

    if not isinstance(places, cifti2.BrainModelAxis):
        return places.name.tolist()
    return [
        " ".join([structure.removeprefix("CIFTI_STRUCTURE_"), *map(str, [vertex] if vertex >= 0 else voxel)])
        for structure, vertex, voxel in zip(places.name, places.vertex, places.voxel, strict=True)
    ]


def write_like_input(maps: Any, like: Path, stem: Path) -> None:
    """If the input `like` is an image, write a map for each mode in its space, with zero for the background."""
    if not like.name.lower().endswith(IMAGE_ENDINGS):
        return
    import nibabel
    from nibabel import cifti2

    source: Any = nibabel.load(like.expanduser())
    maps = maps.fillna(0).astype(np.float32)
    if isinstance(source, cifti2.Cifti2Image):
        places, modes = source.header.get_axis(1), cifti2.ScalarAxis([f"mode {mode}" for mode in maps["mode"].values])
        if len(places) != maps.sizes["variable"]:  # some were taken for confounds
            maps = maps.reindex(variable=_place_names(places), fill_value=0)
        dense = isinstance(places, cifti2.BrainModelAxis)
        surface = cifti2.Cifti2Image(maps.transpose("mode", ...).to_numpy(), (modes, places))
        surface.nifti_header.set_intent("ConnDenseScalar" if dense else "ConnParcelScalr")
        surface.to_filename(stem.with_suffix(".dscalar.nii" if dense else ".pscalar.nii"))
        return
    volume = type(source)(maps.transpose(*_VOXEL_DIMS, "mode").to_numpy(), source.affine)
    volume.set_qform(*source.get_qform(coded=True))
    volume.set_sform(*source.get_sform(coded=True))
    volume.header.set_xyzt_units(source.header.get_xyzt_units()[0])
    volume.to_filename(stem.with_suffix(".nii.gz"))
