from pathlib import Path

import numpy as np
import pytest

from countfactor.backends.array.cuda import require_card


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data beside the checkout, which may not be redistributed."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the folder of third-party data sets is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def reference():
    """Load a simulated study, with the values that other packages reach on it, by name."""
    return lambda name: dict(np.load(Path(__file__).parent / "reference" / f"{name}.npz"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            require_card()
        except ValueError as error:
            pytest.skip(str(error))
