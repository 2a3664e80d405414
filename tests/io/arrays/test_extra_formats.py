"""Files written by each field's own library."""

import json
import sys
from functools import partial

import anndata
import mne
import nibabel
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from scipy import sparse

import covtide as ct
from covtide.cli import main

AFFINE = np.array([[-2.0, 0, 0, 30], [0, 2, 0, -40], [0, 0, 3, 5], [0, 0, 0, 1]])


def run(command, path, *options):
    out = path.parent / command
    main([command, str(path), "--out", str(out), "--no-report", *options])
    return out


def sample_covariance(path, *options):
    return pd.read_csv(run("fit", path, "--method", "sample", *options) / "covariance.csv", index_col=0)


def assert_leading_mode(found, rows):
    expected = np.linalg.eigh(np.cov(rows.T))[1][:, -1]
    assert abs(found @ expected) / np.linalg.norm(found) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("name", ["bold.nii", "bold.nii.gz"])
def test_nifti_has_a_mask_and_gets_images_back(name, rng, tmp_path):
    brain = rng.random((4, 3, 5)) < 0.5
    rows = np.round(500 + 20 * rng.normal(size=(60, 1)) * rng.normal(size=brain.sum()) + rng.normal(size=(60, 1)))
    rows += rng.integers(-5, 5, rows.shape)
    volumes = np.zeros((*brain.shape, 60), np.int16)
    volumes[brain] = rows.T
    image = nibabel.Nifti1Image(volumes, AFFINE)
    image.header.set_zooms((2, 2, 3, 800))
    image.header.set_xyzt_units("mm", "msec")
    image.to_filename(path := tmp_path / name)
    assert ct.read(path)["time"][10] == pytest.approx(8)
    np.testing.assert_allclose(sample_covariance(path), np.cov(rows.T, bias=True), atol=1e-6)
    maps = nibabel.load(run("eof", path, "--modes", "2") / "patterns.nii.gz")
    np.testing.assert_array_equal(maps.affine, AFFINE)
    assert maps.shape == (4, 3, 5, 2)
    assert not maps.get_fdata()[~brain].any()
    assert_leading_mode(maps.get_fdata()[brain][:, 0], rows)


@pytest.mark.parametrize("kind", ["d", "p"])
def test_cifti_names_its_places_and_gets_maps_back(kind, rng, tmp_path):
    places = cifti2.BrainModelAxis.from_surface([2, 5, 7], 10, "CortexLeft")
    places += cifti2.BrainModelAxis.from_mask(np.eye(2)[None], "ThalamusLeft", AFFINE)
    names = ["CORTEX_LEFT 2", "CORTEX_LEFT 5", "CORTEX_LEFT 7", "THALAMUS_LEFT 0 0 0", "THALAMUS_LEFT 0 1 1"]
    if kind == "p":
        names = list("edcba")
        places = cifti2.ParcelsAxis.from_brain_models([(name, places[k : k + 1]) for k, name in enumerate(names)])
    rows = rng.normal(size=(50, 5)) @ rng.normal(size=(5, 5))
    path = tmp_path / f"rest.{kind}tseries.nii"
    cifti2.Cifti2Image(rows, (cifti2.SeriesAxis(0, 0.72, 50), places)).to_filename(path)
    pd.testing.assert_frame_equal(ct.read(path), pd.DataFrame(rows, pd.Index(0.72 * np.arange(50), name="time"), names))
    maps = nibabel.load(run("eof", path, "--modes", "2") / f"patterns.{kind}scalar.nii")
    assert maps.header.get_axis(1) == places
    assert_leading_mode(maps.get_fdata()[0], rows)


def test_a_single_volume_is_refused(tmp_path):
    nibabel.Nifti1Image(np.ones((3, 3, 3)), AFFINE).to_filename(tmp_path / "anatomy.nii")
    with pytest.raises(ValueError, match="series of volumes"):
        ct.read(tmp_path / "anatomy.nii")


@pytest.mark.parametrize("name", ["rest.edf", "rest.bdf", "rest_raw.fif", "rest_raw.fif.gz"])
def test_recordings_are_in_volts_with_bad_spans_as_gaps(name, rng, tmp_path):
    volts = 1e-5 * rng.normal(size=(4, 500))
    info = mne.create_info(["Fz", "Cz", "Pz", "heart"], 100.0, ["eeg", "eeg", "eeg", "ecg"])
    raw = mne.io.RawArray(volts, info, verbose="error").set_annotations(mne.Annotations([1], [0.5], ["BAD_blink"]))
    if ".fif" in name:
        raw.save(tmp_path / name, verbose="error")
    else:
        raw.export(tmp_path / name, add_ch_type=True, verbose="error")
    frame = ct.read(tmp_path / name, drop="Cz")
    volts[:, 100:150] = np.nan
    assert list(frame) == ["Fz", "Pz"]
    np.testing.assert_allclose(frame, volts[[0, 2]].T, atol=2e-9)
    assert "'heart'" in frame.attrs["notes"][0]


def test_epochs_in_a_file_are_runs(rng, tmp_path):
    volts = 1e-5 * (rng.normal(size=(6, 3, 40)) + 5 * rng.normal(size=(6, 3, 1)))
    epochs = mne.EpochsArray(volts, mne.create_info(3, 100.0, "eeg"), verbose="error")
    epochs.save(path := tmp_path / "task-epo.fif", fmt="double", verbose="error")
    within = np.hstack(volts - volts.mean(axis=2, keepdims=True))
    np.testing.assert_allclose(sample_covariance(path), within @ within.T / 240, rtol=0.03)


def test_fit_runs_on_a_real_eeglab_file(data, tmp_path):
    main(["fit", str(data / "eeglab_data.set"), "--out", str(tmp_path), "--no-report", "--method", "sample"])
    microvolts = np.fromfile(data / "eeglab_data.fdt", "<f4").reshape(-1, 32).astype(float)
    found = pd.read_csv(tmp_path / "covariance.csv", index_col=0)
    np.testing.assert_allclose(1e12 * found, np.cov(microvolts.T, bias=True), atol=1e-4)


def write_grib(path, fields, starts, steps, edition=2):
    """Each field has the shape (starts, steps, 3 latitudes, 4 longitudes), with NaN where it has no value."""
    import eccodes

    grid = {"Ni": 4, "Nj": 3, "iDirectionIncrementInDegrees": 10, "jDirectionIncrementInDegrees": 30}
    grid |= {"latitudeOfFirstGridPointInDegrees": 60, "latitudeOfLastGridPointInDegrees": 0}
    grid |= {"longitudeOfFirstGridPointInDegrees": 0, "longitudeOfLastGridPointInDegrees": 30}
    with path.open("wb") as stream:
        for name, values in fields.items():
            for row, column in np.ndindex(values.shape[:2]):
                message = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
                keys = {"shortName": name, "dataDate": int(f"{starts[row]:%Y%m%d}"), "dataTime": 0}
                for key, value in (
                    grid | keys | {"step": steps[column], "bitsPerValue": 24, "bitmapPresent": 1}
                ).items():
                    eccodes.codes_set(message, key, value)
                eccodes.codes_set_values(message, np.nan_to_num(values[row, column].ravel(), nan=9999))
                eccodes.codes_write(message, stream)
                eccodes.codes_release(message)


@pytest.mark.parametrize(("edition", "steps"), [(1, [0]), (2, [0, 12])])
def test_grib_runs_along_valid_times(edition, steps, rng, tmp_path):
    values = rng.normal(size=(20, len(steps), 3, 4))
    values[..., 0, 0] = np.nan
    write_grib(path := tmp_path / "era.grib", {"2t": values}, pd.date_range("2020", periods=20), steps, edition)
    field = ct.read(path)
    assert list(tmp_path.iterdir()) == [path]
    assert list(field.indexes["time"]) == list(pd.date_range("2020", periods=len(field), freq=f"{24 // len(steps)}h"))
    assert field["latitude"].values.tolist() == [60, 30, 0]
    np.testing.assert_allclose(sample_covariance(path), np.cov(values.reshape(-1, 12)[:, 1:].T, bias=True), atol=1e-5)
    assert (run("eof", path, "--modes", "2") / "patterns.nc").exists()


def test_grib_with_several_fields_and_overlapping_forecasts(rng, tmp_path):
    fields = {name: rng.normal(size=(5, 2, 3, 4)) for name in ("2t", "msl")}
    write_grib(path := tmp_path / "runs.grb2", fields, pd.date_range("2020", periods=5), [0, 24])
    with pytest.raises(ValueError, match=r"--variable with one of .*'t2m'"):
        ct.read(path)
    np.testing.assert_allclose(ct.read(path, variable="msl"), fields["msl"], atol=1e-5)
    np.testing.assert_allclose(ct.read(path, variable=["t2m", "msl"]), np.stack([*fields.values()], 1), atol=1e-5)


def test_h5ad_layers_and_groups(rng, tmp_path):
    counts = rng.poisson(1, (40, 3))
    text = partial(pd.Index, dtype=object)  # the only kind that every release of anndata writes
    obs = pd.DataFrame(
        {"donor": pd.Categorical.from_codes([0, 1] * 20, text(["a", "b"]))}, text([f"cell{k}" for k in range(40)])
    )
    cells = anndata.AnnData(np.log1p(counts), obs, pd.DataFrame(index=text(["CD4", "CD8", "MS4"])))
    cells.layers["counts"] = sparse.csr_matrix(counts)
    cells.write_h5ad(path := tmp_path / "blood.h5ad", convert_strings_to_categoricals=False)
    np.testing.assert_array_equal(ct.read(path), np.log1p(counts))
    frame = ct.read(path, variable="counts", groups="donor", missing=0)
    np.testing.assert_array_equal(frame.loc["b"], np.where(counts, counts, np.nan)[1::2])
    found = sample_covariance(path, "--variable", "counts", "--independent")
    assert list(found) == ["CD4", "CD8", "MS4"]
    np.testing.assert_allclose(found, np.cov(counts.T, bias=True))
    assert json.loads((tmp_path / "fit" / "summary.json").read_text())["n_rows"] == 40


@pytest.mark.parametrize(
    ("name", "kind", "extra"),
    [
        ("a.nii.gz", "NIfTI", "nibabel"),
        ("a.dtseries.nii", "CIFTI", "nibabel"),
        ("a.EDF", "EDF", "mne"),
        ("a.fif", "FIF", "mne"),
        ("a.set", "EEGLAB", "mne"),
        ("a.grib2", "GRIB", "cfgrib"),
        ("a.h5ad", "h5ad", "anndata"),
    ],
)
def test_messages_name_the_format(name, kind, extra, tmp_path, monkeypatch):
    (path := tmp_path / name).write_bytes(b"something else\n" * 40)
    with pytest.raises(ValueError, match=f"Cannot read it as .*{kind}"):
        ct.read(path)
    with pytest.raises(ValueError, match=f"--sheet does not apply to .*{kind}"):
        ct.read(path, sheet="first")
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ImportError, match=rf"{kind}.*\[{extra}\]"):
        ct.read(path)


def test_the_background_of_scaled_integers_is_a_mask(rng, tmp_path):
    brain = rng.random((4, 3, 5)) < 0.5
    volumes = rng.normal(size=(*brain.shape, 30)) * brain[..., None]
    nibabel.Nifti1Image(volumes, AFFINE, dtype=np.int16).to_filename(path := tmp_path / "cleaned.nii")
    assert (nibabel.load(path).get_fdata()[~brain] != 0).all()
    np.testing.assert_array_equal(ct.read(path).notnull().any("time"), brain)
