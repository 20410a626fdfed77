import pytest

from tests.label.working import labelling


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels"


@pytest.fixture
def photos(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def session(photos, out, trained):
    """`session(task)` serves `photos`, starting from the tiny model that was trained for the task `model`."""
    return lambda task="classify", model="classify", **options: labelling(
        photos, out, trained(model)[1], task, **options
    )
