import os

import pytest

from bootstrap.errors import KbsError
from bootstrap.lab import requirements
from tests.lab.rig import Rig


def pytest_addoption(parser):
    parser.addoption("--campaign", action="store_true", help="run the long tests too")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("campaign", default=False):
        long = [item for item in items if item.get_closest_marker("campaign")]
        config.hook.pytest_deselected(items=long)
        items[:] = [item for item in items if item not in long]


@pytest.fixture(scope="session", autouse=True)
def labs_can_run():
    try:
        requirements.check()
    except KbsError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture
def blank():
    """Starts blank hosts for one test."""
    rig = Rig()
    yield rig.start
    rig.stop()
