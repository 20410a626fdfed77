import pytest
import torch

from tests.predict.scripted import scripted


@pytest.fixture
def by_task_name(monkeypatch):
    """Lets `predict` take a task's name as its model."""
    monkeypatch.setattr("transom.api.predicting.predict.load", scripted)


@pytest.fixture
def three_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)
