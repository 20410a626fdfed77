import json

import numpy as np
import torch

import transom
from tests.helpers import TINY, class_folders, run, train_command, weights
from transom.tasks.classify.probe import fit_linear


def test_the_probe_equals_least_squares_with_a_penalty_on_the_weights_alone():
    features, labels, layer = torch.randn(20, 32) + 3, torch.arange(20) % 3, torch.nn.Linear(32, 4)
    fit_linear(layer, features, torch.eye(4)[labels])
    rows = np.block([[features.numpy(), np.ones((20, 1))], [np.eye(32) * (0.25 * 20) ** 0.5, np.zeros((32, 1))]])
    expected = np.linalg.lstsq(rows, np.vstack([5 * np.eye(4)[labels], np.zeros((32, 4))]), rcond=None)[0]
    np.testing.assert_allclose(torch.vstack([layer.weight.T, layer.bias]).detach(), expected, atol=1e-5)


def test_a_new_head_starts_fitted_on_every_rank_and_in_the_average(tmp_path):
    data, source = class_folders(tmp_path / "data"), tmp_path / "source"
    size = {key: TINY[key] for key in ("embed_dim", "depths")}
    transom.save_model(transom.create_model("win_tiny", num_classes=2, **size), source, classes=["a", "b"])
    idle = {"steps": 1, "lr": 1.0e-9, "ema": 0.9, "image_size": 32}
    assert transom.train(data, tmp_path / "one", model=source, set=idle)["top1"] == 100
    assert transom.train(data, tmp_path / "off", model=source, set=idle | {"probe_images": 0})["top1"] < 70
    command = train_command(data, tmp_path / "two", 2, from_scratch=False, model=str(source), **idle)
    assert json.loads(run(command).stdout)["top1"] == 100
    torch.testing.assert_close(weights(tmp_path / "one/last"), weights(tmp_path / "two/last"), atol=1e-4, rtol=0)
