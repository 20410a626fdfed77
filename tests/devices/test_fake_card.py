"""Each task's whole path on a fake card, which catches a tensor on the wrong device."""

import pytest
import torch

import transom
from tests.devices.fake_card import fake_card
from tests.devices.verbs import ON_CARD, ON_CPU, compare_shrink_and_explain, track
from tests.helpers import class_folders, coco_set, mask_folders, noise, striped_set
from tests.inspection.parts import mvtec

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="tests/test_gpu.py uses the real card")

HEAD = {"head_width": 16, "probe_steps": 2}
CASES = {
    "classify": (class_folders, {"mixup": 1}),
    "tag": (striped_set, {"task": "tag"}),
    "segment": (mask_folders, HEAD),
    "upernet": (mask_folders, HEAD | {"head_kind": "upernet"}),
    "instances": (coco_set, HEAD | {"regions": 8, "frozen_stages": 3, "cached_epochs": 1}),
    "retinanet": (coco_set, HEAD | {"task": "detect", "head_kind": "anchors"}),
    "mask_rcnn": (coco_set, HEAD | {"head_kind": "anchors", "regions": 8, "proposals": 20}),
}


def test_the_fake_card_refuses_what_a_real_one_does():
    with fake_card():
        x = torch.ones(3, device="cuda")
        assert (x * 2)[torch.tensor([0])].is_cuda and x.cpu().numpy().sum() == 3 and x.is_cuda
        for mistake in (lambda: x + torch.ones(3), lambda: torch.ones(3)[x.long()], x.numpy):
            with pytest.raises((RuntimeError, TypeError), match="card"):
                mistake()


@pytest.mark.parametrize("case", CASES)
def test_training_and_prediction_keep_their_tensors_on_the_card(case, small_backbone, tmp_path):
    (make, values), run = CASES[case], tmp_path / "run"
    data, values = make(tmp_path / "data"), values | ON_CARD | {"steps": 1, "image_size": 64, "workers": 0}
    with fake_card():
        result = transom.train(data, run, model=small_backbone, set=values)
        model = transom.load(run, **ON_CARD)
        assert next(model.network.parameters()).is_cuda
        embedded = model.embed([noise()])
        assert model.predict([noise()])[0]["width"] == 48
    assert transom.load(run, **ON_CPU).embed([noise()]) == pytest.approx(embedded, abs=1e-3)
    on_cpu = transom.evaluate(run, data, **ON_CPU)
    assert on_cpu[result["metric"]] == pytest.approx(result[result["metric"]], abs=1)


def test_an_anomaly_model_keeps_its_bank_on_the_card(small_backbone, tmp_path):
    data, run = mvtec(tmp_path / "data", good=12), tmp_path / "run"
    with fake_card():
        transom.train(data, run, model=small_backbone, set=ON_CARD | {"bank_size": 64, "image_size": 64, "workers": 0})
        on_card = transom.evaluate(run, data, **ON_CARD)
    assert on_card["auroc"] == pytest.approx(transom.evaluate(run, data, **ON_CPU)["auroc"], abs=2)


@pytest.mark.parametrize("task", ["classify", "segment", "instances"])
def test_the_verbs_that_follow_training_keep_their_tensors_on_the_card(task, trained, tmp_path):
    data, run, _ = trained(task)
    with fake_card():
        compare_shrink_and_explain(data, run, tmp_path)
        if task == "instances":
            track(run, tmp_path)
