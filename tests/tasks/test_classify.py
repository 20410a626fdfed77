import json

import torch

import transom
from tests.helpers import TINY, class_folders, needs_torchrun, run, train_command, weights


@needs_torchrun
def test_a_new_head_starts_fitted_on_every_rank_and_in_the_average(tmp_path):
    data, source = class_folders(tmp_path / "data"), tmp_path / "source"
    size = {key: TINY[key] for key in ("embed_dim", "depths")}
    transom.save_model(transom.create_model("win_tiny", num_classes=2, **size), source, classes=["a", "b"])
    idle = {"steps": 1, "lr": 1.0e-9, "ema": 0.9, "image_size": 32, "probe_precision": "fp32"}
    assert transom.train(data, tmp_path / "one", model=source, set=idle)["top1"] == 100
    assert transom.train(data, tmp_path / "off", model=source, set=idle | {"probe_images": 0, "steps": 0})["top1"] < 70
    command = train_command(data, tmp_path / "two", 2, from_scratch=False, model=str(source), **idle)
    assert json.loads(run(command).stdout)["top1"] == 100
    torch.testing.assert_close(weights(tmp_path / "one/last"), weights(tmp_path / "two/last"), atol=1e-4, rtol=0)
