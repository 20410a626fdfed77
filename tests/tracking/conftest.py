import pytest

from tests.tracking.clips import squares


@pytest.fixture
def by_task_name(monkeypatch):
    """Lets `predict` and `eval` take "detect" or "instances" as their model."""
    for verb in ("predicting.predict", "scoring.evaluate"):
        monkeypatch.setattr(f"transom.api.{verb}.load", squares)
