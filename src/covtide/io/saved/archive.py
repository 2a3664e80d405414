"""Saving and loading fitted estimators, without pickle."""

import json
import os
import zipfile
import zlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.io.results.folders import staging
from covtide.io.saved import format1
from covtide.io.saved.document import Decoder, Encoder
from covtide.io.saved.fields import check_names

FORMAT = 2
_CONTENTS = "covtide.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError, RuntimeError)


def save(fitted: Any, path: str | os.PathLike[str]) -> None:
    """Save a fitted estimator or application, as a zip archive of JSON and .npy files.

    The file appears whole or not at all, and replaces nothing but an earlier saved fit.

    Parameters
    ----------
    fitted : estimator
        A covtide estimator or application.
    path : str or path-like
        The file to write, by convention with the suffix .covtide.

    Raises
    ------
    TypeError
        If ``fitted`` is not a covtide object.
    FileExistsError
        If ``path`` exists and is not a saved fit.

    See Also
    --------
    load : Read the file back.

    Examples
    --------
    >>> import tempfile
    >>> import covtide as ct
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ct.save(ct.SampleCovariance().fit([[0, 1], [2, 5]]), f"{folder}/fit.covtide")
    ...     ct.load(f"{folder}/fit.covtide").covariance_.round(6).tolist()
    [[1.0, 2.0], [2.0, 4.0]]
    """
    if not type(fitted).__module__.startswith("covtide."):
        raise TypeError(f"save takes a covtide estimator and then a path; got {type(fitted).__name__} first.")
    path = Path(path).expanduser().resolve()
    if path.exists() and not _is_saved_fit(path):
        raise FileExistsError(f"{path} exists and is not a saved covtide fit, so it is kept. Choose another name.")
    encoder = Encoder()
    contents = {"format": FORMAT, "covtide": version("covtide"), "object": encoder(fitted)}
    with staging(path.parent) as scratch:
        with zipfile.ZipFile(scratch / path.name, "w") as archive:
            # Entries carry no date, so that the same fit gives the same bytes.
            archive.writestr(zipfile.ZipInfo(_CONTENTS), json.dumps(contents, allow_nan=False), zipfile.ZIP_DEFLATED)
            for number, array in enumerate(encoder.arrays):
                with archive.open(zipfile.ZipInfo(f"arrays/{number}.npy"), "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, array, allow_pickle=False)
        (scratch / path.name).replace(path)


def _is_saved_fit(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _CONTENTS in archive.namelist()
    except (zipfile.BadZipFile, OSError):
        return False


class _NewerFormatError(Exception):
    pass


def load(path: str | os.PathLike[str]) -> Any:
    """Load a fit that `save` or a command wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like
        The saved file, from this or any earlier version of covtide.

    Returns
    -------
    estimator
        The object that was saved, with its parameters and fitted attributes.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved fit, or needs a newer covtide.

    See Also
    --------
    save : Write such a file.

    Examples
    --------
    >>> import tempfile
    >>> import covtide as ct
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ct.save(ct.GraphicalLasso(0.1).fit([[0, 1], [2, 5], [1, 1]]), f"{folder}/fit.covtide")
    ...     ct.load(f"{folder}/fit.covtide").alpha_
    0.1
    """
    path = Path(path).expanduser()
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return _unpacked(archive)
        except _NewerFormatError as error:
            raise ValueError(
                f"{path.name} was saved in {error}, which is newer than this one. Upgrade covtide."
            ) from None
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{path.name} is damaged, or is not a saved covtide fit ({error}).") from error


def _unpacked(archive: zipfile.ZipFile) -> Any:
    require(sum(entry.file_size for entry in archive.infolist()), "This saved fit", "Load it where there is more.")
    contents = json.loads(archive.read(_CONTENTS))
    if contents["format"] > FORMAT:
        raise _NewerFormatError(f"format {contents['format']} by covtide {contents.get('covtide')}")
    check_names(contents, ["format", "covtide", "object"], "the file")
    if contents["format"] not in range(1, FORMAT + 1):
        raise ValueError(f"there is no format {contents['format']}")
    document = format1.migrate(contents["object"]) if contents["format"] == 1 else contents["object"]

    @cache
    def array(number: int) -> Array:
        with archive.open(f"arrays/{number}.npy") as entry:
            values = np.lib.format.read_array(entry, allow_pickle=False)
            if entry.read(1):  # reaching the end also checks the entry's checksum
                raise ValueError(f"array {number} is longer than its header says")
            return values

    return Decoder(array)(document)
