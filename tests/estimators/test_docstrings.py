"""Each estimator's docstring stands alone, so the text that they repeat must be kept in step."""

import inspect
import re

import pytest

import covtide as ct
from covtide.estimators.base import FamilyEstimator, SeriesEstimator

ESTIMATORS = [
    value
    for value in (getattr(ct, name) for name in ct.__all__)
    if isinstance(value, type) and issubclass(value, SeriesEstimator) and ".estimators." in value.__module__
]


def section(documented, title):
    """Return the description of each name in a numpydoc section."""
    found = re.search(rf"^{title}\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(documented), re.M | re.S)
    entries = re.findall(r"^(\w+).*\n((?: +.*\n?)+)", found[1] if found else "", re.M)
    return {name: " ".join(text.split()) for name, text in entries}


@pytest.mark.parametrize("name", inspect.signature(FamilyEstimator).parameters)
def test_a_shared_parameter_has_one_description(name):
    assert len({section(estimator, "Parameters").get(name) for estimator in ESTIMATORS} - {None}) == 1


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_parameter_is_documented_in_order(estimator):
    assert list(section(estimator, "Parameters")) == list(inspect.signature(estimator).parameters)
    for name, method in inspect.getmembers(estimator, inspect.isfunction):
        if not name.startswith("_") and method.__module__.startswith("covtide."):
            assert list(section(method, "Parameters")) == list(inspect.signature(method).parameters)[1:], name
            assert section(method, "Returns"), name


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_fitted_attribute_is_documented(estimator):
    fitted = estimator().fit(ct.simulate.series(ct.simulate.design("chain", 5), 60, random_state=0))
    present = {name for name in dir(fitted) if re.fullmatch(r"[a-z]\w*_", name) and hasattr(fitted, name)}
    assert "settings_" in present and present <= section(estimator, "Attributes").keys()
