"""The schema of saved fits lists all that a fit holds, and a file holds nothing else."""

import copy
import dataclasses
import inspect
import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import covtide as ct
from covtide.families.base import Family
from covtide.families.tapering.geometry import Geometry
from covtide.io.saved import format1, schema
from covtide.io.saved.document import Decoder, Encoder
from covtide.io.saved.fields import Record, SchemaError, check_constructor, stored_names
from covtide.matrices import explicit
from covtide.matrices.base import Matrix

from .frozen_samples import FOLDER, FRAME, SAMPLES, contents, plain


def records(fields):
    for record in (field for field in fields if isinstance(field, Record)):
        yield record
        yield from records(record.fields.values())


def subclasses(kind):
    return {each for child in kind.__subclasses__() for each in (child, *subclasses(child))}


RECORDS = list(records([*schema.MATRICES.values(), *schema.METHODS.values(), *schema.RECORDS.values()]))


@pytest.mark.filterwarnings("error:The attributes")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_fit_holds_only_what_the_schema_lists_and_comes_back_the_same(name, tmp_path):
    """If saving fails here, a class has gained or lost state: bring covtide/io/saved/schema.py up to date."""
    sample = SAMPLES[name]
    ct.save(fitted := sample.make(), tmp_path / "first")
    ct.save(loaded := ct.load(tmp_path / "first"), tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert plain(loaded) == plain(fitted)
    assert plain(sample.use(loaded)) == plain(sample.use(fitted))
    if hasattr(fitted, "tracker_"):
        assert plain(loaded.at(-1)) == plain(fitted.at(-1))
    ct.save(fitted, tmp_path / "used")


def test_the_schema_has_every_public_class_matrix_and_method():
    classes = {name for name in ct.__all__ if inspect.isclass(getattr(ct, name))}
    assert set(schema.ESTIMATORS) == {name for name in classes if not issubclass(getattr(ct, name), Warning)}
    kinds = subclasses(Matrix) | subclasses(Family) | subclasses(Geometry)
    ours = {kind for kind in kinds if kind.__module__.startswith("covtide.") and not inspect.isabstract(kind)}
    assert not ours - {record.kind for record in RECORDS}


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.home)
def test_a_record_lists_every_field_of_its_class(record):
    check_constructor(record.kind, record.fields)


def test_stored_names_are_public_and_distinct():
    for fields in [record.fields for record in RECORDS] + [each.results for each in schema.ESTIMATORS.values()]:
        names = [*stored_names(fields), "type"]
        assert len(set(names)) == len(names) and all(name == name.strip("_") for name in names)


def test_unlisted_state_is_refused_on_saving(tmp_path):
    fitted = ct.SampleCovariance().fit(FRAME)
    fitted.extra_ = 1
    with pytest.raises(TypeError, match=r"unknown fields \['extra_'\]"):
        ct.save(fitted, tmp_path / "fit")
    del fitted.extra_, fitted.location_
    with pytest.raises(TypeError, match=r"missing fields \['location_'\]"):
        ct.save(fitted, tmp_path / "fit")
    assert not list(tmp_path.iterdir())


def test_a_users_attribute_is_left_out_with_a_warning(tmp_path):
    fitted = ct.SampleCovariance().fit(FRAME)
    fitted.note = "mine"
    with pytest.warns(UserWarning, match="'note'"):
        ct.save(fitted, tmp_path / "fit")
    old = contents(FOLDER / "glasso-1.covtide")["object"]
    expected = format1.migrate(old)
    old["state"]["note"] = "mine"
    with pytest.warns(UserWarning, match="'note'"):
        assert format1.migrate(old) == expected


@pytest.fixture(params=["format 1", "current format"])
def glasso_file(request, tmp_path):
    if request.param == "format 1":
        return FOLDER / "glasso-1.covtide"
    ct.save(ct.load(FOLDER / "glasso-1.covtide"), tmp_path / "glasso")
    return tmp_path / "glasso"


def test_a_renamed_field_fails_loudly_until_the_schema_follows_it(glasso_file, monkeypatch):
    """With `side` at its default, the precision would pass for the covariance."""
    before = ct.load(glasso_file)
    source = re.sub(r"(?<=self\.)side\b|(?<=\n    )side(?=:)", "held", inspect.getsource(explicit))
    renamed = {"__name__": explicit.__name__}
    exec(source, renamed)
    monkeypatch.setattr(explicit, "Explicit", renamed["Explicit"])
    with pytest.raises(SchemaError, match=r"unknown fields \['held'\] and missing fields \['side'\]"):
        ct.load(glasso_file)

    record = schema.MATRICES["sparse"]
    fields = {"held" if name == "side" else name: stored for name, stored in record.fields.items()}
    monkeypatch.setitem(schema.MATRICES, "sparse", Record(record.home, fields))
    after = ct.load(glasso_file)
    assert type(after.matrix_) is renamed["Explicit"]
    np.testing.assert_array_equal(after.covariance_, before.covariance_)


def test_a_moved_class_is_not_blamed_on_the_file(glasso_file, monkeypatch):
    monkeypatch.setitem(
        schema.RECORDS, "layout", dataclasses.replace(schema.RECORDS["layout"], home="covtide.x.Layout")
    )
    with pytest.raises(SchemaError, match="cannot be imported"):
        ct.load(glasso_file)


def mappings(node):
    if isinstance(node, dict):
        yield node
    for part in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from mappings(part)


@pytest.mark.parametrize("name", ["factor-glasso", "track-stream", "track-taper", "kalman", "eof-fields"])
def test_any_unknown_or_missing_field_is_refused(name):
    encoder = Encoder()
    document = encoder(ct.load(FOLDER / f"{name}-1.covtide"))
    decode = Decoder(encoder.arrays.__getitem__)
    for node in {tuple(node): node for node in mappings(document)}.values():
        whole = copy.copy(node)
        node["surplus"] = 1
        with pytest.raises(ValueError, match=r"unknown fields \['surplus'\]"):
            decode(document)
        del node["surplus"]
        for key in whole:
            del node[key]
            with pytest.raises(ValueError, match=rf"missing fields \['{key}'\]|None is not a {key}"):
                decode(document)
            node[key] = whole[key]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"side": "precision"', '"held": "precision"', r"unknown fields \['held'\] and missing fields \['side'\]"),
        ('"side": "precision"', '"side": "inverse"', "values of another kind"),
        ('"side": "precision"', '"side": {"type": "absent"}', "'side' has no value"),
        ('"refit": "auto", ', "", r"missing fields \['refit'\]"),
        ('"object": {', '"surplus": 1, "object": {', r"unknown fields \['surplus'\]"),
    ],
)
def test_an_altered_file_is_refused_by_name(glasso_file, tmp_path, old, new, message):
    with zipfile.ZipFile(glasso_file) as source, zipfile.ZipFile(tmp_path / "altered", "w") as altered:
        for name in source.namelist():
            altered.writestr(name, source.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(ValueError, match=message):
        ct.load(tmp_path / "altered")


def test_a_migrated_file_names_no_internal_class_or_private_field():
    for path in FOLDER.glob("*-1.covtide"):
        for node in mappings(format1.migrate(contents(path)["object"])):
            assert node.get("class", "EOF") in ct.__all__ and all(key == key.strip("_") for key in node)


def test_the_migration_needs_none_of_todays_classes():
    path = FOLDER / "track-best-1.covtide"
    script = (
        "import json, sys; from covtide.io.saved.format1 import migrate; tree = migrate(json.load(sys.stdin));"
        "print(json.dumps([tree, [name for name in sys.modules if name.startswith('covtide.')]]))"
    )
    old = contents(path)["object"]
    ran = subprocess.run([sys.executable, "-c", script], input=json.dumps(old), capture_output=True, text=True)
    tree, modules = json.loads(ran.stdout)
    assert tree == format1.migrate(old)
    assert set(modules) == {"covtide.io", "covtide.io.saved", "covtide.io.saved.fields", "covtide.io.saved.format1"}
