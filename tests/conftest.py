import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which is not part of the project."""
    folder = os.environ.get("COVTIDE_TEST_DATA")
    if not folder:
        pytest.skip("COVTIDE_TEST_DATA is not set")
    return Path(folder)
